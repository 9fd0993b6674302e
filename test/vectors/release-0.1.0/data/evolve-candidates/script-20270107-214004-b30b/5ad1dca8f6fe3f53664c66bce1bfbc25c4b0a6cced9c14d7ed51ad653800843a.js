export function value() {
  return 8.2;
}
