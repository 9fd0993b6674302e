export function value() {
  return 9.875;
}
