import type { RunConfig, ScoringConfig } from "../config/run-config.js";
import type { Settings } from "../config/settings.js";
import type { ParsedRequest } from "../contract/parse-request.js";
import type { RunRequest } from "../contract/request.js";
import type { RunMetadata } from "../contract/summary.js";
import { InvalidFieldError } from "../contract/validate.js";
import type { Domain } from "../core/domain.js";
import { createFingerprint, findChangedKeys, getKeyLabel, omitFileKeys } from "../core/fingerprint.js";
import { listObjectives } from "../domains/scorecard.js";
import type { Run } from "../search/run.js";
import { leaseBundle } from "../storage/bundles.js";
import { JOURNAL_FORMAT, type RunRecord } from "../storage/records.js";
import type { RunDirectory } from "../storage/run-directory.js";
import { FatalRunError, Refusal } from "../util/errors.js";
import { getMaxSentSequence, inspectLostRecords, recordLoss } from "./recovery.js";
import { compareSavedInputs, describeChangedTaskFiles, replaceInputDirectory } from "./saved-run.js";
import { getInputDirectory } from "./scoring.js";

/** Executes the rest of a run. It never rejects. */
export type RunContinuation = () => Promise<void>;

export type DomainOpener = (scoring: ScoringConfig) => Promise<Domain>;

export function beginNewRun(
  run: Run,
  searchId: string,
  parsed: ParsedRequest,
  directory: RunDirectory,
  openDomain: DomainOpener,
): RunContinuation {
  const { config } = run;
  const { reportedEngine: engine, language, scorecardHash } = config;
  const { expansions } = config.loop;
  const numberedFrom = config.stream.resumeFromSequence;
  // A journal whose first line is damaged has no state to resume from, so its run starts again.
  const lost = run.journal.damage && inspectLostRecords(run);
  const started: RunRecord = {
    type: "started",
    format: JOURNAL_FORMAT,
    ...{ searchId, engine, language, scorecardHash, expansions, numberedFrom },
    metadata: getRunMetadata(parsed.request, config),
    suffix: config.candidateSuffix,
    axes: config.engine.metrics,
  };
  if (numberedFrom > 0 && engine !== "stub" && !lost) {
    // The journal stays closed, so that a retry fails in the same way.
    run.recordOrBuffer(started);
    const message = `There is no run ${searchId} to resume from sequence ${numberedFrom}. Check the data directory, or start a new run with resume_from_sequence 0.`;
    return () => run.execute(() => Promise.reject(new FatalRunError(message)));
  }
  const setAsidePath = run.journal.open();
  run.recordOrBuffer(started);
  if (lost) recordLoss(run, lost, setAsidePath);
  for (const notice of parsed.notices) run.recordOrBuffer({ type: "log", ...notice });
  return () => run.execute(async () => saveInputs(run, directory, await openDomain(config.scoring)));
}

/** Stores the workspace or the dataset of `domain` with the run, and returns `domain`. */
async function saveInputs(
  { config, cancellation }: Run,
  directory: RunDirectory,
  domain: Domain,
): Promise<Domain> {
  if (getInputDirectory(config.scoring))
    await directory.savedInputs.save(domain.files, cancellation.evaluationSignal);
  else await directory.savedInputs.remove();
  return domain;
}

/** Rejects a resume that would mix scores of different meaning, or leave a gap in the sequence numbers. */
export async function beginResumedRun(
  run: Run,
  request: RunRequest,
  directory: RunDirectory,
  openDomain: DomainOpener,
): Promise<RunContinuation> {
  const { config, state } = run;
  const { started, seeded } = state;
  const reject = (reason: string): never => {
    const changedTaskFiles = describeChangedTaskFiles(state.metadata.taskFiles, request.task_files);
    throw new Refusal(
      "resume_mismatch",
      `Cannot resume run "${started!.searchId}": ${reason}.${changedTaskFiles}`,
    );
  };
  const requestFingerprint = config.fingerprint;
  // A run without a seed node has no scores, so only its engine and language are fixed.
  const storedFingerprint = seeded?.fingerprint ?? requestFingerprint;
  const changed = findChangedKeys(
    {
      ...createFingerprint({ engine: started!.engine, language: started!.language }),
      ...omitFileKeys(storedFingerprint),
    },
    {
      ...createFingerprint({ engine: config.reportedEngine, language: config.language }),
      ...requestFingerprint,
    },
  ).map(getKeyLabel);
  if (changed.length > 0)
    reject(`it was started with another ${changed.join(", and another ")}. Restore the original value`);
  if (config.loop.expansions < state.dispatchedCount)
    reject(
      `expansions is ${config.loop.expansions}, below the ${state.dispatchedCount} already dispatched. Set expansions to at least ${state.dispatchedCount}`,
    );
  const unrecordedCount = config.stream.resumeFromSequence - state.sequence;
  if (config.stream.resumeFromSequence > getMaxSentSequence(run))
    reject(
      `resume_from_sequence is ${config.stream.resumeFromSequence}, past its last event. Set it to at most ${state.sequence}`,
    );

  const { savedInputs } = directory;
  const hasSavedInputs = seeded && savedInputs.readManifest();
  const { mismatch, warning } = hasSavedInputs
    ? await compareSavedInputs(savedInputs, request, config.scoring)
    : {};
  if (mismatch) reject(mismatch);
  const opening = openDomain(
    hasSavedInputs ? replaceInputDirectory(config.scoring, savedInputs.directory) : config.scoring,
  );
  // An input that fails to load is reported in the run's event stream.
  const domain = await opening.catch(() => undefined);
  const changedFiles =
    seeded && domain
      ? findChangedKeys(seeded.fingerprint, { ...requestFingerprint, ...domain.fingerprint }).map(getKeyLabel)
      : [];
  if (changedFiles.length > 0)
    reject(`its ${changedFiles.join(" and ")} changed after it started. Restore the original files`);

  const isComplete =
    !run.journal.damage && state.result?.status === "succeeded" && state.result.stopReason === "max_iters";
  const metadata = getRunMetadata(request, config);
  const previousOutputs =
    (state.metadata.taskFiles ?? directory.loadLegacyMetadata().taskFiles)?.outputs ?? [];
  // A new output path must be recorded, so that later executions exclude it from the workspace.
  const hasNewOutput = metadata.taskFiles?.outputs.some((path) => !previousOutputs.includes(path));
  if (isComplete && !hasNewOutput && config.loop.expansions === state.dispatchedCount && unrecordedCount < 0)
    return async () => {};
  const lost = inspectLostRecords(run);
  const setAsidePath = run.journal.open();
  run.record({ type: "resumed", format: JOURNAL_FORMAT, expansions: config.loop.expansions, metadata });
  recordLoss(run, lost, setAsidePath);
  if (warning) run.record({ type: "log", level: "warn", message: warning });
  return () => run.execute(async () => (seeded ? opening : saveInputs(run, directory, await opening)));
}

function getRunMetadata(
  { score_metric: metric, task_files: taskFiles, scorecard }: RunRequest,
  { proposer }: RunConfig,
): RunMetadata {
  const models = proposer.kind === "model" ? proposer.endpoints.map(({ model }) => model) : [];
  const objectives = listObjectives(scorecard);
  return {
    ...(metric && { metric }),
    ...(objectives && { objectives }),
    ...(taskFiles && { taskFiles }),
    ...(models.every((model) => model !== undefined) && { models }),
  };
}

/** Replaces each bundle hash with its directory, which is not garbage collected until `leases` is disposed. */
export function resolveBundles(request: RunRequest, settings: Settings, leases: DisposableStack): RunRequest {
  const { dataset_bundle: dataset, workspace_bundle: workspace } = request;
  return {
    ...request,
    ...(dataset && { dataset_dir: leaseBundle(settings, dataset, leases) }),
    ...(workspace && { workspace_dir: leaseBundle(settings, workspace, leases) }),
  };
}

/** Sets `baseline_code` to the current program of `baseline_target`. A resume keeps the seed of `storedRequest`. */
export async function resolveTargetSeed(
  parsed: ParsedRequest,
  settings: Settings,
  storedRequest?: RunRequest,
): Promise<ParsedRequest> {
  const { request, notices } = parsed;
  const name = request.baseline_target;
  if (!name) return parsed;
  if (storedRequest?.baseline_target === name)
    return { request: { ...request, baseline_code: storedRequest.baseline_code }, notices };
  const { TargetStore } = await import("../releases/targets/target-store.js");
  const { code, language, generation } = await new TargetStore(settings).getCurrentProgram(name);
  if (language !== request.language)
    throw new InvalidFieldError(
      ["language"],
      `is ${request.language}, but the target ${name} holds ${language}.`,
    );
  const message = `The seed is generation ${generation} of the target ${name}.`;
  return { request: { ...request, baseline_code: code }, notices: [...notices, { level: "info", message }] };
}
