// Fails if an import in src/ targets a higher layer, or another module of the same layer. Biome finds cycles within a directory.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { PACKAGE_ROOT } from "../src/util/paths.js";

/** From the bottom. A directory or file may import its own files, and what is on a lower line. */
const LAYERS = [
  "util",
  "languages engines",
  "models/providers",
  "models/catalog",
  "contract",
  "core",
  "config",
  "storage models client",
  "sandbox",
  "domains",
  "proposers",
  "genes search",
  "releases tasks",
  "service",
  "http dashboard mcp",
  "cli index",
].map((line) => line.split(" "));

/** Any layer may import these, because they import only types. The schemas in contract/ depend on them. */
const LEAF_FILES = /^(config\/defaults|core\/(engine|model|node))\.[jt]s$/;

/** The CLI and the MCP server reach these only through `EvolveService`, except in the commands that manage this machine. */
const SERVICE_INTERNALS =
  /^(storage|sandbox|domains|proposers|genes|search|service\/(run-(?!results)|begin|scoring))/;
const SERVICE_CLIENTS = /^(mcp\/|cli\/(?!setup\/|genes\/))/;

const SOURCE_DIRECTORY = join(PACKAGE_ROOT, "src");
const getModuleName = (path: string): string =>
  LAYERS.flat().find((name) => name.includes("/") && RegExp(`^${name}[/.]`).test(path)) ??
  path.split(/[/.]/)[0]!;
const getLayerIndex = (path: string): number =>
  LAYERS.findIndex((parts) => parts.includes(getModuleName(path)));

for (const file of readdirSync(SOURCE_DIRECTORY, { recursive: true, encoding: "utf8" })) {
  if (!/\.tsx?$/.test(file)) continue;
  if (getLayerIndex(file) < 0) reportViolation(`src/${file} is in no layer: add it to scripts/layers.ts`);
  const source = readFileSync(join(SOURCE_DIRECTORY, file), "utf8");
  if (LEAF_FILES.test(file) && /^import (?!type )/m.test(source))
    reportViolation(`src/${file} may import only types`);
  const imports = source.matchAll(/(?:from |import\()"(\.[^"$]+\.js)"/g);
  for (const [, specifier] of imports) {
    const target = join(dirname(file), specifier!);
    if (LEAF_FILES.test(target)) continue;
    if (SERVICE_CLIENTS.test(file) && SERVICE_INTERNALS.test(target))
      reportViolation(`src/${file} imports src/${target}; use EvolveService instead`);
    if (getModuleName(target) !== getModuleName(file) && getLayerIndex(target) >= getLayerIndex(file))
      reportViolation(`src/${file} imports src/${target}, which is not below it`);
  }
}

function reportViolation(message: string): void {
  console.error(message);
  process.exitCode = 1;
}
