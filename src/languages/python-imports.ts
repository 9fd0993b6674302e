const IMPORT =
  /(?:^|[;:])[ \t]{0,200}(?:from[ \t]+([\w.]+)[ \t]+import[ \t(]+([\w, \t]*)|import[ \t]+([\w., \t]+))/gm;
/** Packages whose `from x import y` names a module that is slow to load. */
const PACKAGES_WITH_SLOW_SUBMODULES = ["scipy", "sklearn"];

/** The modules that `source` imports. It matches text only, so string literals can add false positives. */
export function findPythonImports(source: string): string[] {
  if (!source.includes("import")) return [];
  const parseNames = (list: string): string[] => list.split(",").map((item) => item.trim().split(/\s/)[0]!);
  const names = [...source.matchAll(IMPORT)].flatMap(([, from, members, modules]) => {
    if (!from) return parseNames(modules!);
    return [
      from,
      ...(PACKAGES_WITH_SLOW_SUBMODULES.includes(from)
        ? parseNames(members!).map((name) => `${from}.${name}`)
        : []),
    ];
  });
  return [...new Set(names)].filter((name) => /^[A-Za-z_]\w*(\.\w+)*$/.test(name) && !name.includes("__"));
}

export function getTopLevelModule(module: string): string {
  return module.split(".")[0]!;
}

/** The form in which PyPI compares names. */
export function normalizePackageName(name: string): string {
  return name.toLowerCase().replace(/[._]/g, "-");
}
