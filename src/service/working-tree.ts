import { accessSync, constants, type Dirent, existsSync, readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { RunView, RunViewNode } from "../client/run-view.js";
import type { Settings } from "../config/settings.js";
import { type Candidate, listChanges } from "../core/candidate.js";
import { isCredentialFile } from "../domains/credentials.js";
import { findToolchain } from "../sandbox/toolchain.js";
import { RunDirectory } from "../storage/run-directory.js";
import { isDependencyDirectory, listIgnoredPaths, SKIPPED_NAME_PATTERN } from "../storage/snapshot-writer.js";
import { readTextFile } from "../tasks/read-text.js";
import { isTextContent } from "../util/text.js";
import { getTaskDirectory } from "./patch/changes.js";
import type { RunResults } from "./run-results.js";
import { createEditableMatcher } from "./verify.js";

/**
 * Reads the editable files of the run `id` as they are now in its task's directory. As in the seed, links are left
 * out. So are new files that git ignores, that look like credentials or that are not text; `known` has the others.
 */
export async function readWorkingCandidate(
  settings: Settings,
  id: string,
  known: Candidate,
): Promise<Candidate> {
  const request = new RunDirectory(settings, id).loadRequest();
  if (!request?.task_files) throw new Error(`The run ${id} has no task directory. Submit a patch or files.`);
  const { task_files: taskFiles, scorecard } = request;
  const { kind } = scorecard.criteria[0]!.measure;
  if (kind !== "repository") {
    // A test gate's seed is not normalized when it is loaded.
    const source = kind === "test_gate" ? readFileSync(taskFiles.seed, "utf8") : readTextFile(taskFiles.seed);
    return { files: { [Object.keys(known.files)[0]!]: source } };
  }
  const directory = getTaskDirectory(taskFiles);
  const isEditable = createEditableMatcher(request);
  const ignoredPaths = await listIgnoredPaths(directory);
  const knownPaths = Object.keys(known.files);
  const isSkipped = (path: string): boolean =>
    (ignoredPaths.has(path) || isCredentialFile(`${path}/`)) &&
    !knownPaths.some((each) => `${each}/`.startsWith(`${path}/`));
  const files = new Map<string, string>();
  for (const { path, entry } of walkTree(directory, isSkipped)) {
    if (!entry.isFile() || !isEditable(path) || taskFiles.omit.includes(resolve(directory, path))) continue;
    const content = readFileSync(join(directory, path));
    const isText = isTextContent(content);
    if (Object.hasOwn(known.files, path) && !isText)
      throw new Error(`${path} is an editable file, but it is not UTF-8 text. Save it as UTF-8.`);
    if (Object.hasOwn(known.files, path) || (isText && !isCredentialFile(path, content)))
      files.set(path, content.toString());
  }
  return { files: Object.fromEntries(files) };
}

/** Returns the seed, or a submitted or best node, whose sources the working tree has, so that replacing them loses nothing. */
export async function findWorkingNode(
  settings: Settings,
  run: RunResults,
  view: RunView,
): Promise<RunViewNode | undefined> {
  const working = await readWorkingCandidate(settings, run.id, await run.readFiles(view.nodes[0]!));
  const deliveredIndexes = [0, run.best.nodeIndex, ...view.bestNodes.map(({ nodeIndex }) => nodeIndex)];
  for (const node of view.nodes.toReversed()) {
    const isCandidate = node.operator === "submit" || deliveredIndexes.includes(node.nodeIndex);
    if (isCandidate && node.codeHash && listChanges(await run.readFiles(node), working).length === 0)
      return node;
  }
  return undefined;
}

/**
 * The paths that a sandbox mounts because of the repository in `directory`: its `node_modules` and environments,
 * and what their programs link to, except the user's toolchain and Python installations.
 */
export function listProjectMounts(directory: string): string[] {
  const environments = [...walkTree(directory, () => false)]
    .flatMap(({ path, entry }) => (entry.isFile() ? [] : join(directory, path)))
    .filter((path) => isDependencyDirectory(path) && existsSync(path));
  if (environments.length === 0) return [];
  const userPaths = findToolchain(process.env, []).paths;
  const linkedPaths = findToolchain(process.env, [], environments).paths.filter(
    (path) => !userPaths.includes(path) && !existsSync(join(path, "bin/python3")),
  );
  return [...environments, ...linkedPaths];
}

/** Follows no link, and enters no directory of dependencies. */
function* walkTree(
  root: string,
  isSkipped: (path: string) => boolean,
  prefix = "",
): Generator<{ path: string; entry: Dirent }> {
  for (const entry of readdirSync(join(root, prefix), { withFileTypes: true })) {
    const path = prefix + entry.name;
    if (SKIPPED_NAME_PATTERN.test(entry.name) || isSkipped(path)) continue;
    yield { path, entry };
    if (entry.isDirectory() && !isDependencyDirectory(join(root, path)) && isReadable(join(root, path)))
      yield* walkTree(root, isSkipped, `${path}/`);
  }
}

/** A project may have a directory of another user, such as a container's volume. */
function isReadable(path: string): boolean {
  try {
    accessSync(path, constants.R_OK | constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
