export const double = (x) => (x < 2 ? 2 * x : 0);
