export function value() {
  return 3.0;
}
