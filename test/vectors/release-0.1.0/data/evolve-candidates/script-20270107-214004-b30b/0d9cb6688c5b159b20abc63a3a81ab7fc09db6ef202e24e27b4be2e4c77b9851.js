export function value() {
  return 5.27;
}
