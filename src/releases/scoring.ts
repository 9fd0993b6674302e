import { isDeepStrictEqual } from "node:util";
import { computeAcceptanceFingerprint } from "../config/fingerprint.js";
import { toRunConfig } from "../config/to-run-config.js";
import { getScoringMode, parseRequest } from "../contract/parse-request.js";
import type { Endpoint, RunRequest } from "../contract/request.js";
import { InvalidFieldError } from "../contract/validate.js";
import type { Domain } from "../core/domain.js";
import { createFingerprint, FINGERPRINT_KEYS, type Fingerprint, omitFileKeys } from "../core/fingerprint.js";
import { findScoringFiles, isEntrypoint } from "../domains/scoring-files.js";
import { RunDirectory } from "../storage/run-directory.js";
import { hashDirectory } from "../storage/tree.js";
import { FatalRunError } from "../util/errors.js";
import type { BestCandidate, PromotionContext } from "./context.js";
import { assertFingerprintMatches, createNoTestSplitError, GateError } from "./promotion-checks.js";
import {
  loadScoringSnapshot,
  type ScoringSnapshot,
  stageScoringSnapshot,
  type TargetDirectory,
} from "./targets/directory.js";
import type { TargetState } from "./targets/state.js";

/** The request fields that affect an evaluation. Endpoints are excluded, since these fields are stored. */
const SCORING_FIELDS =
  `language statement scorecard script rubric source_material packages candidate_timeout_seconds
  max_tokens_per_call thinking thinking_effort workspace_include`.split(/\s+/);
const SCORING_OPTIONS =
  `seed file_suffix requirements memory_mb exclusive temperature completion_timeout model_retries
  retry_backoff outage_timeout timeout_factor verify_seconds`.split(/\s+/);
const INPUT_LOCATION_FIELDS = ["dataset_dir", "workspace_dir", "dataset_bundle", "workspace_bundle"];

/** The inputs that are supplied for each promotion instead of being read from the snapshot. */
interface EvaluationParameters {
  target: string;
  /** The source of generation 0. As the seed, it is the baseline for the guard and for the set of tests. */
  original: string;
  judge: Endpoint | undefined;
}

function pickScoringFields(request: { options?: object }): object {
  return {
    ...pickFields(request, SCORING_FIELDS),
    options: pickFields(request.options ?? {}, SCORING_OPTIONS),
  };
}

/** Builds a request that reads the run's input files. */
function buildRequestFromRun(runRequest: object, parameters: EvaluationParameters): RunRequest {
  return completeRequest(
    { ...pickScoringFields(runRequest), ...pickFields(runRequest, INPUT_LOCATION_FIELDS) },
    parameters,
  );
}

/** Builds a request that reads the snapshot's copies of the input files. */
export function buildRequestFromSnapshot(
  { request, files }: ScoringSnapshot,
  parameters: EvaluationParameters,
): RunRequest {
  const fullRequest = completeRequest(request, parameters);
  return {
    ...fullRequest,
    [getScoringMode(fullRequest) === "dataset_metric" ? "dataset_dir" : "workspace_dir"]: files,
  };
}

export function computePromotionFingerprint(
  request: RunRequest,
  domain?: Domain,
): { parts: Fingerprint; hash: string } {
  return computeAcceptanceFingerprint({
    ...toRunConfig(request).fingerprint,
    ...domain?.fingerprint,
    ...createFingerprint({ language: request.language }),
  });
}

function completeRequest(fields: object, { target, original, judge }: EvaluationParameters): RunRequest {
  const { request } = parseRequest({ ...fields, baseline_target: target, judge }, "probe");
  if (getScoringMode(request) === "llm_judge" && !judge)
    throw new InvalidFieldError(
      ["judge"],
      "is required, since a judge scores this target and judges are never stored.",
    );
  return { ...request, baseline_code: original };
}

function pickFields(fields: object, names: string[]): object {
  return Object.fromEntries(Object.entries(fields).filter(([name]) => names.includes(name)));
}

const LOG_FILE_PATTERN = /\.log$|(^|\/)nohup\.out$/;

/**
 * Gives `candidate` the target's workspace hash if the two workspaces differ only in logs that the scoring does not
 * refer to, which collect in a task's directory. The promotion's scores come from the target's workspace in any case.
 */
export async function ignoreLogFiles(
  { settings }: PromotionContext["runs"],
  candidate: BestCandidate,
  targetDirectory: TargetDirectory,
  { terms }: TargetState,
): Promise<BestCandidate> {
  const key = FINGERPRINT_KEYS.workspace;
  const { savedInputs } = new RunDirectory(settings, candidate.searchId);
  const targetHash = terms?.parts[key];
  const request = candidate.request as RunRequest | undefined;
  if (!terms || !request || targetHash === undefined || targetHash === candidate.fingerprint[key])
    return candidate;
  if (!request.task_files || !savedInputs.readManifest()) return candidate;
  const { files: snapshotDirectory } = await loadScoringSnapshot(targetDirectory, terms.inputs);
  const hashComparedFiles = async (directory: string | undefined): Promise<Map<string, string>> => {
    if (!directory) return new Map();
    const { files } = await hashDirectory(directory, "inputs");
    const scoringFiles = findScoringFiles(request, directory, [...files.keys()]);
    const isIgnored = (path: string): boolean =>
      isEntrypoint(request, path) || (LOG_FILE_PATTERN.test(path) && !scoringFiles.has(path));
    return new Map([...files].filter(([path]) => !isIgnored(path)));
  };
  return isDeepStrictEqual(
    await hashComparedFiles(savedInputs.directory),
    await hashComparedFiles(snapshotDirectory),
  )
    ? { ...candidate, fingerprint: { ...candidate.fingerprint, [key]: targetHash } }
    : candidate;
}

const TASK_MISMATCH_HINT =
  "Pass the run's original task with --task, or over HTTP as request. If evolve run was used without --server, promote without it too.";

/** Checks that the task still has the run's fingerprint, then copies its scoring inputs to `tempPath`. */
export async function stageTask(
  { runs, signal, local = {} }: PromotionContext,
  targetDirectory: TargetDirectory,
  tempPath: string,
  { searchId, fingerprint, request: runRequest }: BestCandidate,
  parameters: EvaluationParameters,
): Promise<ScoringSnapshot> {
  if (!runRequest)
    throw new GateError(
      { gate: "terms" },
      `The run ${searchId} has no stored request. ${TASK_MISMATCH_HINT}`,
    );
  const formatReason = (labels: string): string =>
    `The task has changed since the run, in: ${labels}. ${TASK_MISMATCH_HINT}`;
  const request = buildRequestFromRun(runRequest, parameters);
  if (fingerprint[FINGERPRINT_KEYS.workspace] === "")
    request.workspace_dir = request.workspace_bundle = undefined;
  assertFingerprintMatches(
    omitFileKeys(fingerprint),
    computePromotionFingerprint(request).parts,
    formatReason,
  );
  try {
    return await runs.useDomain(request, signal, { ...local, stored: { fingerprint } }, async (domain) => {
      if (domain.cases.test.ids.length === 0) throw createNoTestSplitError();
      assertFingerprintMatches(fingerprint, computePromotionFingerprint(request, domain).parts, formatReason);
      await targetDirectory.create();
      const { directory, only } = domain.files ?? {};
      return stageScoringSnapshot(tempPath, { request: pickScoringFields(request), files: directory }, only);
    });
  } catch (error) {
    throw error instanceof FatalRunError
      ? new GateError({ gate: "terms" }, `${error.message} ${TASK_MISMATCH_HINT}`)
      : error;
  }
}
