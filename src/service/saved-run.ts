import { statSync } from "node:fs";
import { basename, join } from "node:path";
import type { ScoringConfig } from "../config/run-config.js";
import type { ParsedRequest } from "../contract/parse-request.js";
import type { RunRequest, SearchRequest, TaskFiles } from "../contract/request.js";
import { findScoringFiles, isEntrypoint } from "../domains/scoring-files.js";
import type { SavedInputs } from "../storage/saved-inputs.js";
import { tryHashFile } from "../util/hash.js";
import { formatTruncatedList } from "../util/text.js";
import { getInputDirectory } from "./scoring.js";

// How a resume uses the inputs and the settings that its run has stored.

const GENE_OPTIONS = ["strategy", "genes", "capsules", "gene_library"] as const;

/** Gives `parsed` each gene option of `stored` that the request's `body` omits. */
export function inheritGeneOptions(
  parsed: ParsedRequest,
  body: unknown,
  stored: RunRequest | undefined,
): ParsedRequest {
  const givenOptions = (body as SearchRequest).options;
  const omittedNames = GENE_OPTIONS.filter((name) => givenOptions?.[name] === undefined);
  return stored ? { ...parsed, request: copyOptions(stored, parsed.request, omittedNames) } : parsed;
}

/** A promotion reads the other fields of `stored`, which therefore stay as in the first execution. */
export function updateGeneOptions(stored: RunRequest, request: RunRequest): RunRequest {
  return copyOptions(request, stored, GENE_OPTIONS);
}

function copyOptions(
  from: RunRequest,
  to: RunRequest,
  names: readonly (typeof GENE_OPTIONS)[number][],
): RunRequest {
  const entries = names.map((name) => [name, from.options[name]]);
  return { ...to, options: { ...to.options, ...Object.fromEntries(entries) } };
}

export interface InputComparison {
  /** Why the run must not be resumed, if so. */
  mismatch?: string;
  warning?: string;
}

/** Compares a run's saved inputs with the directory that its resume names. New and removed files are ignored. */
export async function compareSavedInputs(
  saved: SavedInputs,
  request: RunRequest,
  scoring: ScoringConfig,
): Promise<InputComparison> {
  const directory = getInputDirectory(scoring);
  const corruptedPaths = await saved.repair(directory);
  if (corruptedPaths.length > 0)
    return {
      mismatch: `its stored copy of ${formatTruncatedList(corruptedPaths)} is corrupted, and the original has changed or is missing. Restore the original`,
    };
  // Its saved inputs are a snapshot, and the working tree is expected to change: `evolve apply` changes it.
  if (scoring.mode === "repository") return {};
  const manifest = saved.readManifest()!;
  const changedPaths: string[] = [];
  for (const [path, { hash, mode }] of directory ? manifest : []) {
    const currentPath = join(directory!, path);
    const currentHash = await tryHashFile(currentPath);
    if (!currentHash) continue;
    const hasOtherMode = scoring.mode !== "dataset_metric" && (statSync(currentPath).mode ^ mode) & 0o100;
    if (currentHash !== hash || hasOtherMode) changedPaths.push(path);
  }
  if (changedPaths.length === 0) return {};
  if (scoring.mode === "dataset_metric") {
    // The names of the files that a task's CSV file is staged into would mean nothing to its user.
    const location = request.task_files ? "" : `, in ${formatTruncatedList(changedPaths)}`;
    return { mismatch: `its data changed after it started${location}. Restore the original files` };
  }
  const scoringFiles = findScoringFiles(request, saved.directory, [...manifest.keys()]);
  if (scoring.mode === "test_gate" && scoring.targetCode !== undefined)
    for (const path of scoringFiles) if (isEntrypoint(request, path)) scoringFiles.delete(path);
  const rejectedPaths = changedPaths.filter((path) => scoringFiles.has(path));
  if (rejectedPaths.length === 0)
    return {
      warning: `The run uses its stored copy of ${formatTruncatedList(changedPaths)}, without the later changes.`,
    };
  const part = scoring.mode === "test_gate" ? "frozen files, entrypoint or workspace" : "workspace";
  return {
    mismatch: `its ${part} changed after it started, in ${formatTruncatedList(rejectedPaths)}. Restore the original files from ${saved.directory}`,
  };
}

/** Returns `scoring` with `directory` as its workspace or dataset. */
export function replaceInputDirectory(scoring: ScoringConfig, directory: string): ScoringConfig {
  if (scoring.mode === "dataset_metric") return { ...scoring, datasetDirectory: directory };
  return "workspaceDirectory" in scoring ? { ...scoring, workspaceDirectory: directory } : scoring;
}

/** Names the task's files whose hashes differ. They are matched by base name, since the task may have moved. */
export function describeChangedTaskFiles(
  stored: TaskFiles | undefined,
  current: TaskFiles | undefined,
): string {
  const storedEntries = Object.entries(stored?.hashes ?? {});
  const changedNames = Object.entries(current?.hashes ?? {}).flatMap(([path, hash]) => {
    const matches = storedEntries.filter(([storedPath]) => basename(storedPath) === basename(path));
    return matches.length > 0 && matches.every((entry) => entry[1] !== hash) ? basename(path) : [];
  });
  return changedNames.length > 0 ? ` Changed files: ${formatTruncatedList(changedNames)}.` : "";
}
