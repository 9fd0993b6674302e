import type { SubmitRequest } from "../../contract/steering.js";
import {
  type Candidate,
  createCandidate,
  findPathError,
  hasOnlyMainFile,
  MAIN_FILE,
  withChanges,
} from "../../core/candidate.js";
import type { PromptContext } from "../../core/domain.js";
import { applyUnifiedDiff } from "../../core/unified-diff.js";
import { getProtectedSegments } from "../../proposers/model/regions.js";
import { Refusal } from "../../util/errors.js";

/** Applies `request` to `parent`. Throws a `Refusal` for a change that a model's response could not make either. */
export function buildSubmittedCandidate(
  request: SubmitRequest,
  parent: Candidate,
  { repository }: PromptContext,
): Candidate {
  const candidate = applyRequest(request, parent);
  assertEditable(candidate, parent, repository);
  return candidate;
}

/** Throws a `Refusal` if `candidate` differs from `parent` where the task allows no change. */
export function assertEditable(
  candidate: Candidate,
  parent: Candidate,
  repository: PromptContext["repository"],
): void {
  const pathError = findPathError(candidate);
  if (pathError) throw new Refusal("invalid_request", pathError);
  const [before, after] = [new Map(Object.entries(parent.files)), new Map(Object.entries(candidate.files))];
  for (const path of after.keys()) {
    if (before.has(path) || repository?.isSource(path)) continue;
    const editable = (repository?.sources ?? [...before.keys()]).join(", ");
    throw new Refusal("invalid_request", `${path} is not editable. The task's sources are: ${editable}.`);
  }
  for (const [path, source] of before) {
    const segments = getProtectedSegments(source);
    if (segments.length === 1 || haveSameSegments(segments, getProtectedSegments(after.get(path) ?? "")))
      continue;
    throw new Refusal(
      "invalid_request",
      `The candidate changes ${path === MAIN_FILE ? "text" : path} outside the EVOLVE-BLOCK markers. Change only the lines between them.`,
    );
  }
}

/** `shouldApply` selects the files of a patch. */
export function applyRequest(
  { code, files, patch }: SubmitRequest,
  parent: Candidate,
  shouldApply?: (paths: string[]) => boolean,
): Candidate {
  if ([code, files, patch].filter((field) => field !== undefined).length !== 1)
    throw new Refusal("invalid_request", "A candidate needs exactly one of code, files and patch.");
  if (patch !== undefined) return applyUnifiedDiff(parent, patch, shouldApply);
  const paths = Object.keys(parent.files);
  if (code !== undefined) {
    if (paths.length === 1) return { files: { [paths[0]!]: code } };
    throw new Refusal(
      "invalid_request",
      `The task has ${paths.length} editable files, so submit files or a patch.`,
    );
  }
  const sources = Object.values(files!);
  if (hasOnlyMainFile(parent)) {
    if (sources.length === 1 && sources[0] !== null) return createCandidate(sources[0]!);
    throw new Refusal("invalid_request", "The task has one editable file, so files must have one source.");
  }
  const unknownPath = Object.keys(files!).find((path) => files![path] === null && !paths.includes(path));
  if (unknownPath !== undefined)
    throw new Refusal(
      "invalid_request",
      `${unknownPath} can't be deleted, since it is not an editable file.`,
    );
  return withChanges(parent, Object.entries(files!));
}

/** Ignores the file's trailing whitespace, which an editor may add or remove. */
function haveSameSegments(a: string[], b: string[]): boolean {
  return a.join("\0").trimEnd() === b.join("\0").trimEnd();
}
