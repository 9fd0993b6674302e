import type { RunRequest } from "../contract/request.js";
import { type Candidate, createCandidate, getSource } from "../core/candidate.js";
import type { Domain } from "../core/domain.js";
import { parseFileSet, serializeFileSet } from "../core/file-set.js";

// A target stores each program as one text: its source or, for a repository task, its serialized file set.

export function toProgramText(candidate: Candidate, request: RunRequest | undefined): string {
  return isRepositoryRequest(request) ? serializeFileSet(candidate) : getSource(candidate);
}

export function parseProgramText(text: string, { promptContext }: Domain): Candidate {
  return promptContext.repository ? parseFileSet(text)! : createCandidate(text);
}

export function isRepositoryRequest(request: RunRequest | undefined): boolean {
  return request?.scorecard.criteria[0]?.measure.kind === "repository";
}
