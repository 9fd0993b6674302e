import { realpathSync } from "node:fs";
import type { RepositoryScoringConfig } from "../../config/run-config.js";
import { restoreSnapshot, type Snapshot } from "../../storage/snapshot.js";
import { createSnapshot } from "../../storage/snapshot-writer.js";
import { FatalRunError } from "../../util/errors.js";
import { isDirectory, resolveLinks } from "../../util/paths.js";
import { formatCredentialReport, isCredentialFile } from "../credentials.js";
import type { DomainServices } from "../open.js";
import type { PathMatcher } from "./sources.js";

/** Where the commands of an uploaded repository run. */
const UPLOAD_DIRECTORY = "/workspace";

/** Copies the working tree, or restores the copy that a run or a target has saved. */
export async function openSnapshot(
  { workspaceDirectory, workspaceInclude = [], isUpload }: RepositoryScoringConfig,
  isSource: PathMatcher,
  { inputs, omit, hasSavedInputs, onCredentials, sharedSnapshot, workingTree }: DomainServices,
  signal: AbortSignal,
): Promise<Snapshot> {
  if (!workspaceDirectory)
    throw new FatalRunError("repository scoring needs workspace_dir: set it to the project's directory.");
  if (hasSavedInputs) return restoreSnapshot(workspaceDirectory, inputs, signal);
  if (!isDirectory(workspaceDirectory))
    throw new FatalRunError(`workspace_dir is ${workspaceDirectory}, which is not a directory.`);
  const directory = realpathSync(workspaceDirectory);
  const shared = sharedSnapshot ?? { inputs };
  shared.snapshot ??= await createSnapshot(
    directory,
    {
      mountPoint: isUpload ? UPLOAD_DIRECTORY : (workingTree ?? directory),
      workingTree,
      excludedPaths: omit.map(resolveLinks),
      include: workspaceInclude,
      isCredential: isCredentialFile,
      isSource,
    },
    shared.inputs,
    signal,
  );
  const { snapshot } = shared;
  const { credentials } = snapshot.manifest.omitted;
  if (credentials.length > 0)
    onCredentials?.(formatCredentialReport({ excluded: credentials, included: [] }));
  return snapshot;
}
