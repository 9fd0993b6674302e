export function value() {
  return 9.75;
}
export const download = (url) => fetch(url);
