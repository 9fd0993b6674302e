import { readFileSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import type { RunSummary } from "../../contract/summary.js";
import type { SearchRequest } from "../../contract/types.js";
import { getRunDirectoryPath, listWorkspaceFiles } from "../../service/directories.js";
import { sha256 } from "../../util/hash.js";
import { isWithin } from "../../util/paths.js";
import { assertNotTaskFile, writeOutputFile } from "../files.js";
import { toDisplayPath } from "../shell.js";
import type { RunFlags, TaskSession } from "./task-session.js";

/** Throws if `path` is a file of the task: a source, or a file of the workspace that is not an earlier result. */
export async function assertWritableResult(
  { service, task }: TaskSession,
  path: string,
  flags: RunFlags,
): Promise<void> {
  assertNotTaskFile([...task.sources, ...(flags.genes ?? [])], path);
  const workspace = task.request.workspace_dir;
  if (typeof workspace !== "string" || !isRegularFile(path)) return;
  const runs = await service.list();
  const isResult =
    runs.some(({ taskFiles }) => taskFiles?.outputs.includes(path)) || findResultRun(runs, path);
  if (isResult) return;
  // A file that the workspace excludes, such as a credential file, still belongs to the task.
  const taskPaths = isWithin(path, workspace)
    ? [path]
    : await listWorkspaceFiles(service.settings, workspace);
  assertNotTaskFile(taskPaths, path);
}

/**
 * Writes the best program to `path`, unless that file holds a better one. Content that is not one of the run's
 * `earlierBestHashes` is first copied to the run's directory. Returns the lines to print.
 */
export async function writeBestFile(
  session: TaskSession,
  request: SearchRequest,
  best: NonNullable<RunSummary["best"]>,
  earlierBestHashes: Set<string>,
  path: string,
): Promise<string> {
  const { service, task } = session;
  const id = request.search_id!;
  const source = await service.candidate(id, best.codeHash);
  const runPath = getRunDirectoryPath(service.settings, id);
  const content = isRegularFile(path) ? readFileSync(path) : Buffer.of();
  const hash = sha256(content);
  const defaultPath = join(runPath, `best${task.extension}`);
  if (content.length === 0 || earlierBestHashes.has(`sha256:${hash}`)) {
    writeOutputFile(path, source);
    return `Best program: ${toDisplayPath(path)}`;
  }
  const isDefaultPath = path === defaultPath;
  if (!isDefaultPath && best.nodeIndex === 0)
    return `Nothing beat the seed, so ${toDisplayPath(path)} is unchanged.`;
  if (!isDefaultPath && (await scoreExistingFile(session, request, path)) > best.score) {
    writeOutputFile(defaultPath, source);
    return `${toDisplayPath(path)} is unchanged, since this run is not known to beat it.\nBest program: ${toDisplayPath(defaultPath)}`;
  }
  const backupNote = backUpFile(path, content, runPath);
  writeOutputFile(path, source);
  return `${backupNote}Best program: ${toDisplayPath(path)}`;
}

/** Writes a repository task's result as a patch. Other content of `path` is first copied to the run's directory. */
export async function writeBestPatch(
  { service }: TaskSession,
  id: string,
  seedHash: string,
  resultHash: string,
  path: string,
): Promise<string> {
  if (resultHash === seedHash) return "Nothing beat the seed, so there is no patch.";
  const { formatTaskPatch } = await import("../../service/patch/format.js");
  const [seed, result] = await Promise.all(
    [seedHash, resultHash].map((hash) => service.getCandidateFiles(id, hash)),
  );
  const patch = formatTaskPatch(seed!, result!, (await service.get(id)).taskFiles);
  const runPath = getRunDirectoryPath(service.settings, id);
  const content = isRegularFile(path) && !isWithin(path, runPath) ? readFileSync(path) : Buffer.of();
  const backupNote =
    content.length > 0 && content.toString() !== patch ? backUpFile(path, content, runPath) : "";
  writeOutputFile(path, patch);
  return `${backupNote}Patch: ${toDisplayPath(path)}`;
}

/** Returns the line to print. */
function backUpFile(path: string, content: Buffer, runPath: string): string {
  const backupPath = join(runPath, `replaced-${sha256(content).slice(0, 8)}-${basename(path)}`);
  writeOutputFile(backupPath, content);
  return `The previous ${basename(path)} is in ${toDisplayPath(backupPath)}\n`;
}

/** Scores the file as a seed if that is possible and free, and otherwise takes the score of the run that found it. */
async function scoreExistingFile(
  { service, task, interruptSignal: signal }: TaskSession,
  request: SearchRequest,
  path: string,
): Promise<number> {
  const isRelative =
    request.scorecard!.aggregate === "pareto" ||
    request.scorecard!.criteria.some(({ normalize }) => normalize.kind === "relative_to_baseline");
  // A test gate's seed is a workspace file, so its task has no `baseline_code`.
  if (!request.judge && !isRelative && task.request.baseline_code !== undefined && !signal.aborted) {
    const probeRequest = {
      ...request,
      baseline_code: readFileSync(path, "utf8"),
      baseline_target: undefined,
    };
    const result = await service.probe(probeRequest, { signal }).catch(() => undefined);
    if (result) return result.baseline;
  }
  return findResultRun(await service.list(), path)?.best?.score ?? (signal.aborted ? Infinity : -Infinity);
}

function findResultRun(runs: RunSummary[], path: string): RunSummary | undefined {
  const codeHash = `sha256:${sha256(readFileSync(path))}`;
  return runs.find(({ best, resultNode }) =>
    [best, resultNode].some((node) => node?.codeHash === codeHash && node.nodeIndex > 0),
  );
}

function isRegularFile(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false })?.isFile() ?? false;
}
