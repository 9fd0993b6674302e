export function value() {
  return 0.6;
}
