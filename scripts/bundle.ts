// Writes the model catalog, and bundles the dashboard, the command and its threads, after tsc, each with the licenses of the libraries in it.
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type BuildOptions, build } from "esbuild";
import { PACKAGE_ROOT } from "../src/util/paths.js";
import { writeModelCatalog } from "./model-catalog.js";

const DIST = join(PACKAGE_ROOT, "dist");

writeModelCatalog();
writeFileSync(join(DIST, "model-catalog-license.txt"), readLicense("node_modules/@earendil-works/pi-ai"));

await buildBundle("dashboard/licenses.txt", {
  entryPoints: { "dashboard/dashboard": "src/dashboard/main.tsx" },
  target: "es2024",
  minify: true,
});

// Loading hundreds of modules one by one is a third of the command's startup time, and most of a thread's.
// The library stays as tsc wrote it.
rmSync(join(DIST, "chunks"), { recursive: true, force: true });
await buildBundle("cli/licenses.txt", {
  entryPoints: {
    "cli/main": "src/cli/main.ts",
    "threads/dataset-staging": "src/tasks/dataset-thread.ts",
    "threads/dataset-scoring": "src/domains/dataset/worker.ts",
  },
  platform: "node",
  target: "node26",
  format: "esm",
  splitting: true,
  // As deep as util/paths.js, so that they find the package's root in the same way.
  chunkNames: "chunks/[hash]",
  // Only some commands load these, and the first two read files of their own.
  external: ["piscina", "bullmq", "ioredis"],
  banner: { js: 'const require = process.getBuiltinModule("module").createRequire(import.meta.url);' },
});

async function buildBundle(licensePath: string, options: BuildOptions): Promise<void> {
  const common = { absWorkingDir: PACKAGE_ROOT, outdir: DIST, bundle: true };
  const { metafile } = await build({ ...common, ...options, metafile: true });
  const libraries = Object.keys(metafile.inputs).flatMap(
    (path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? [],
  );
  writeFileSync(join(DIST, licensePath), [...new Set(libraries)].map(readLicense).join("\n\n"));
}

function readLicense(library: string): string {
  const directory = join(PACKAGE_ROOT, library);
  const readText = (name: string): string => readFileSync(join(directory, name), "utf8").trim();
  const { name, license } = JSON.parse(readText("package.json"));
  const file = readdirSync(directory).find((each) => /^licen[cs]e/i.test(each));
  return `${name}\n\n${file ? readText(file) : license}\n`;
}
