import { isUtf8 } from "node:buffer";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import picomatch from "picomatch";
import type { TestGateScoringConfig } from "../../config/run-config.js";
import type { MeasureOf } from "../../contract/scorecard.js";
import { createFingerprint, type Fingerprint } from "../../core/fingerprint.js";
import type { PythonJob } from "../../core/sandbox.js";
import type { StoredTree } from "../../storage/tree.js";
import { FatalRunError } from "../../util/errors.js";
import { sha256 } from "../../util/hash.js";
import { escapesDirectory, listAncestorDirectories } from "../../util/paths.js";
import { normalizeWorkspacePath } from "../credentials.js";
import type { DomainServices } from "../open.js";
import { snapshotWorkspace } from "../workspace.js";

/** The limit on bind mounts per evaluation. */
const MAX_MOUNTS = 1000;
export const TEST_PATH = /(^|[/._-])(tests?|specs?|conftest)([/._-]|$)/i;
export const SOURCE_FILE = /\.(py|[cm]?[jt]sx?)$/;

/** A snapshot of a workspace at the start of the run. Paths are relative to its root. */
export interface TestProject {
  tree: StoredTree;
  entrypoint: string;
  seed: string;
  /** The files that the frozen globs cover or, if there are none, the source files with a test's path. */
  frozen: string[];
  isFrozenByDefault: boolean;
  mounts: NonNullable<PythonJob["project"]>;
  fingerprint: Fingerprint;
}

/** The seed is the entrypoint's content, unless the request has `baseline_target`. */
export async function openTestProject(
  { workspaceDirectory: directory, targetCode }: TestGateScoringConfig,
  measure: MeasureOf<"test_gate">,
  services: DomainServices,
  signal: AbortSignal,
): Promise<TestProject> {
  if (!directory)
    throw new FatalRunError(
      "test_gate scoring needs workspace_dir: set it to the project whose tests should run.",
    );
  const entrypoint = toWorkspacePath(measure.entrypoint[0]!, "entrypoint");
  const globs = measure.frozen.map((glob) => toWorkspacePath(glob, "frozen path"));
  const tree = await snapshotWorkspace(directory, services, signal);
  if (!tree.files.has(entrypoint)) {
    throw new FatalRunError(`The entrypoint ${entrypoint} is not a file of the workspace ${directory}.`);
  }
  const seed =
    targetCode !== undefined
      ? Buffer.from(targetCode)
      : await readFile(join(services.inputs.getPath(tree.hash), entrypoint));
  if (!isUtf8(seed)) throw new FatalRunError(`The entrypoint ${entrypoint} must be saved as UTF-8.`);

  const otherPaths = [...tree.files.keys()].filter((path) => path !== entrypoint);
  const mountByFile = findFrozenMounts(otherPaths, globs, entrypoint);
  const frozen = [...mountByFile.keys()];
  // The fingerprint, which stored runs must match, has only the files that the globs cover.
  const defaultFrozen = frozen.length > 0 ? [] : otherPaths.filter(isTestSource);
  const hashes = new Map(tree.files).set(entrypoint, sha256(seed));
  const hashFiles = (paths: string[]): string =>
    sha256(JSON.stringify(paths.map((path) => [path, hashes.get(path)])));
  return {
    tree,
    entrypoint,
    seed: seed.toString(),
    frozen: [...frozen, ...defaultFrozen],
    isFrozenByDefault: frozen.length === 0,
    mounts: createMounts([...new Set(mountByFile.values()), ...defaultFrozen]),
    fingerprint: createFingerprint({
      entrypoint: hashFiles([entrypoint]),
      frozenFiles: hashFiles(frozen),
      workspace: hashFiles(otherPaths.filter((path) => !mountByFile.has(path))),
    }),
  };
}

function isTestSource(path: string): boolean {
  return TEST_PATH.test(path) && SOURCE_FILE.test(path) && !path.includes("node_modules/");
}

function toWorkspacePath(inputPath: string, fieldName: string): string {
  const path = normalizeWorkspacePath(inputPath);
  if (escapesDirectory(path)) {
    throw new FatalRunError(
      `The ${fieldName} ${inputPath} leads outside the workspace: give it from the workspace's root.`,
    );
  }
  return path;
}

/** Maps each frozen file to its outermost frozen ancestor, or itself, that does not contain `entrypoint`. */
function findFrozenMounts(files: string[], globs: string[], entrypoint: string): Map<string, string> {
  const patterns = globs.map((glob) => (glob === "." ? "**" : glob));
  const matches = picomatch(patterns, { dot: true, nonegate: true });
  const mountByFile = new Map<string, string>();
  for (const file of files) {
    const pathChain = [...listAncestorDirectories(file), file];
    const frozenIndex = pathChain.findIndex((path) => matches(path));
    if (frozenIndex >= 0)
      mountByFile.set(file, pathChain.slice(frozenIndex).find((path) => !entrypoint.startsWith(`${path}/`))!);
  }
  return mountByFile;
}

function createMounts(readOnly: string[]): TestProject["mounts"] {
  const pinned = [".", ...new Set(readOnly.flatMap(listAncestorDirectories))];
  if (readOnly.length + pinned.length > MAX_MOUNTS) {
    throw new FatalRunError(
      `The frozen globs cover over ${MAX_MOUNTS} separate paths: freeze whole directories.`,
    );
  }
  return { readOnly, pinned };
}
