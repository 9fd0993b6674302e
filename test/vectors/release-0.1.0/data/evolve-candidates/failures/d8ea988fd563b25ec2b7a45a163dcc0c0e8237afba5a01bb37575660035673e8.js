export function value() {
  return 0.9;
}
export const size = 1;
