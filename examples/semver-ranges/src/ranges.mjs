export function satisfies(version, range) {
  return range === "*" || range === version;
}
