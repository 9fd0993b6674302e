export function value() {
  return 4.6;
}
