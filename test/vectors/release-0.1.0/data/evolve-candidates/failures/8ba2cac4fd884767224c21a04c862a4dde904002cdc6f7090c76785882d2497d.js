export function value() {
  return null.length;
}
