import { resolve } from "node:path";
import type { Settings } from "../config/settings.js";
import type { SearchRequest } from "../contract/types.js";
import { getGenesRoot } from "../genes/root.js";
import { getTargetsRoot } from "../releases/targets/root.js";
import { getBundleRoot } from "../storage/bundles.js";
import { InputStore } from "../storage/inputs.js";
import { RunDirectory } from "../storage/run-directory.js";
import { getSharedFileRoot } from "../storage/saved-inputs.js";
import { isWithin } from "../util/paths.js";

/** The directories that the service writes to. They are excluded from any workspace that contains them. */
export function listServiceDirectories(settings: Settings): string[] {
  const { dataDir, candidateDir, envDir } = settings;
  const roots = [RunDirectory.getRoot, getBundleRoot, getTargetsRoot, getGenesRoot].map((getRoot) =>
    getRoot(settings),
  );
  return [...roots, new InputStore(dataDir).baseDirectory, getSharedFileRoot(dataDir), candidateDir, envDir];
}

/** Whether `directory` belongs to a run or a target, so that only this service has written it. */
export function isSavedInputDirectory(settings: Settings, directory: string): boolean {
  return [RunDirectory.getRoot(settings), getTargetsRoot(settings)].some((root) =>
    isWithin(resolve(directory), root),
  );
}

export function getRunDirectoryPath(settings: Settings, id: string): string {
  return new RunDirectory(settings, id).path;
}

/** The paths that a request excludes from its `workspace_dir`. */
export function listOmittedPaths({ task_files: files, workspace_dir }: SearchRequest): string[] {
  return files && workspace_dir ? [...files.omit, ...files.outputs] : [];
}

/** The real paths of the files that a run would copy from the workspace `directory`. */
export async function listWorkspaceFiles(settings: Settings, directory: string): Promise<string[]> {
  const { withWorkspace } = await import("../domains/workspace.js");
  const { signal } = new AbortController();
  return withWorkspace(directory, { omit: listServiceDirectories(settings) }, signal, async (entries) =>
    [...entries.values()].flatMap((entry) => ("from" in entry ? entry.from : [])),
  );
}
