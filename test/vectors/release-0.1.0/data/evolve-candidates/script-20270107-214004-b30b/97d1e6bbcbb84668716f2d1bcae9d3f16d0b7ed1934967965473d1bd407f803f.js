export function value() {
  return 13.9;
}
