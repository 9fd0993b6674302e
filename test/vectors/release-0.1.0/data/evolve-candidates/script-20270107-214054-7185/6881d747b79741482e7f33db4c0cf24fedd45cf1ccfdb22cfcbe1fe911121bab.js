export function value() {
  return 2.5;
}
