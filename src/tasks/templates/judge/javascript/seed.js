export function f(a) {
  const b = [...a].sort((x, y) => x - y);
  return (b[Math.floor((b.length - 1) / 2)] + [...a].sort((x, y) => x - y)[Math.floor(b.length / 2)]) / 2;
}
