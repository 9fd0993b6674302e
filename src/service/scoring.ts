import type { EventEmitter } from "node:events";
import type { ScoringConfig } from "../config/run-config.js";
import type { Settings } from "../config/settings.js";
import type { Domain } from "../core/domain.js";
import type { Job, JobOutcome, Sandbox } from "../core/sandbox.js";
import { getCredentialPolicy } from "../domains/credentials.js";
import { restrictToEditableKeys } from "../domains/editable-keys.js";
import { rejectPlaceholderMetrics } from "../domains/imported-metrics.js";
import { openDomain } from "../domains/open.js";
import { withDefaultPackageRetry } from "../domains/python-environment.js";
import { LANGUAGE_DEFINITIONS } from "../languages/registry.js";
import { ModelSession } from "../models/session.js";
import type { SandboxPool } from "../sandbox/pool.js";
import { redactBundlePaths } from "../storage/bundles.js";
import type { InputStore } from "../storage/inputs.js";
import type { RunRecord } from "../storage/records.js";
import type { SharedSnapshot } from "../storage/snapshot.js";
import { FatalRunError, Refusal } from "../util/errors.js";
import { isSavedInputDirectory, listServiceDirectories } from "./directories.js";
import type { RunFunctions } from "./functions.js";
import { adoptLegacyFingerprint, type StoredScoring } from "./legacy-credentials.js";

/** How long a probe or a promotion waits for its judge. Its caller is waiting, and can repeat it. */
const MAX_REQUEST_OUTAGE_SECONDS = 120;

/** The other modes use their language's runtime. */
const RUNTIME_BY_MODE: Partial<Record<ScoringConfig["mode"], Job["runtime"]>> = {
  test_gate: "python",
  repository: "command",
};

/** Feeds the log and the metrics. */
export type ActivityEmitter = EventEmitter<{
  record: [runId: string, record: RunRecord];
  /** Any error of a run other than a `FatalRunError`. */
  internalError: [runId: string, error: unknown];
  job: [runtime: Job["runtime"], outcome: JobOutcome];
}>;

/** The resources that all runs share. */
interface ScoringServices {
  settings: Settings;
  inputs: InputStore;
  sandboxes: SandboxPool;
  activity: ActivityEmitter;
}

export interface ScoringOptions extends Pick<RunFunctions, "evaluator"> {
  /** Paths to exclude from the workspace. */
  omit?: string[];
  /** Called with messages about slow preparation and waiting jobs. */
  log?: (message: string) => void;
  /** Called with the line that lists the workspace's credential files. */
  onCredentials?: (message: string) => void;
  /** The working tree that a repository's `workspace_dir` is a checkout of. */
  workingTree?: string;
  /** Set for a resume or a promotion. */
  stored?: StoredScoring;
  /** A run's. A probe or a promotion has its own. */
  modelSession?: ModelSession;
  sharedSnapshot?: SharedSnapshot;
}

export function requireSandbox(sandboxes: SandboxPool, config: ScoringConfig): void {
  const { mode } = config;
  if (mode === "stub" || mode === "llm_judge") return;
  const unavailableReason = sandboxes.getUnavailableReason(
    RUNTIME_BY_MODE[mode] ?? LANGUAGE_DEFINITIONS[config.language].runtime,
  );
  if (unavailableReason) throw new Refusal("sandbox_unavailable", unavailableReason);
}

export function getInputDirectory(config: ScoringConfig): string | undefined {
  if ("datasetDirectory" in config) return config.datasetDirectory;
  return "workspaceDirectory" in config ? config.workspaceDirectory : undefined;
}

/** Opens the domain of `config`. Its inputs and environments are retained until `leases` is disposed. */
export async function openScoring(
  services: ScoringServices,
  config: ScoringConfig,
  options: ScoringOptions,
  signal: AbortSignal,
  leases: DisposableStack,
): Promise<Domain> {
  let domain = await openUnrestrictedDomain(services, config, options, signal, leases);
  if (config.mode === "custom_script")
    domain = rejectPlaceholderMetrics(domain, config.scorecard.criteria[0]!);
  const editableKeys = config.scorecard.direction?.editable;
  return editableKeys ? restrictToEditableKeys(domain, editableKeys) : domain;
}

async function openUnrestrictedDomain(
  { settings, inputs, sandboxes, activity }: ScoringServices,
  config: ScoringConfig,
  {
    omit = [],
    log,
    evaluator,
    onCredentials,
    stored,
    modelSession,
    sharedSnapshot,
    workingTree,
  }: ScoringOptions,
  signal: AbortSignal,
  leases: DisposableStack,
): Promise<Domain> {
  const inputDirectory = getInputDirectory(config);
  if (inputDirectory && sandboxes.isExposed(inputDirectory))
    throw new FatalRunError(
      `${inputDirectory} lies within a system directory, where candidates could read it. Move it elsewhere.`,
    );
  const session = leases.use(sandboxes.openSession(log));
  const sandbox = withDefaultPackageRetry(instrumentSandbox(session, activity), log);
  if (evaluator && config.mode === "custom_script")
    return (await import("../domains/function.js")).createFunctionDomain(config, evaluator.evaluate, {
      sandbox,
    });
  const omitted = [...omit, ...listServiceDirectories(settings)];
  const services = {
    sandbox,
    inputs: leases.use(inputs.createLease()),
    omit: omitted,
    sharedSnapshot,
    workingTree,
    hasSavedInputs: inputDirectory !== undefined && isSavedInputDirectory(settings, inputDirectory),
    modelSession: modelSession ?? new ModelSession({ maxOutageSeconds: MAX_REQUEST_OUTAGE_SECONDS }),
  };
  const credentials = getCredentialPolicy(config);
  try {
    const messages: string[] = [];
    const domain = await adoptLegacyFingerprint(
      await openDomain(
        config,
        { ...services, credentials, onCredentials: messages.push.bind(messages) },
        signal,
      ),
      config,
      stored,
      (storedConfig, keepsCredentials) =>
        openDomain(
          storedConfig,
          { ...services, credentials: keepsCredentials ? "legacy" : credentials },
          signal,
        ),
    );
    return {
      ...domain,
      // A resume opens its domain before it is accepted, when it must not log yet.
      prepare(prepareLog, prepareSignal) {
        for (const message of messages) onCredentials?.(message);
        return domain.prepare(prepareLog, prepareSignal);
      },
    };
  } catch (error) {
    throw redactBundlePaths(error, settings);
  }
}

function instrumentSandbox(sandbox: Sandbox, activity: ActivityEmitter): Sandbox {
  return {
    ...sandbox,
    async run(job, signal) {
      const outcome = await sandbox.run(job, signal);
      activity.emit("job", job.runtime, outcome);
      return outcome;
    },
  };
}
