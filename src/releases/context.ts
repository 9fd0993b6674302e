import type { Settings } from "../config/settings.js";
import type { IsolationMode } from "../contract/isolation.js";
import type { RunRequest } from "../contract/request.js";
import type { RunSummary } from "../contract/summary.js";
import type { GainVerification } from "../contract/verification.js";
import { FILE_SET_SUFFIX } from "../core/candidate.js";
import type { Domain } from "../core/domain.js";
import { createFingerprint, type Fingerprint, omitSearchKeys } from "../core/fingerprint.js";
import type { ValidNode } from "../core/node.js";
import { getResultNode } from "../core/result-node.js";
import type { SandboxPool } from "../sandbox/pool.js";
import { type RunState, restoreState } from "../search/state.js";
import { Journal } from "../storage/journal.js";
import { RunDirectory } from "../storage/run-directory.js";
import { Refusal } from "../util/errors.js";
import { isRepositoryRequest, toProgramText } from "./program.js";
import { GateError } from "./promotion-checks.js";
import type { TargetStore } from "./targets/target-store.js";

interface DomainOptions {
  /** Paths to exclude from the workspace. */
  omit?: string[];
  /** Called with progress messages. */
  log?: (message: string) => void;
  /** The fingerprint of the run that is promoted. */
  stored?: { fingerprint: Fingerprint };
}

/** What a promotion requires of the service: reading a run and opening a domain. */
export interface PromotionBackend {
  settings: Settings;
  sandboxes: SandboxPool;
  reader: { getSummary(searchId: string): Promise<RunSummary> };
  /** Opens the domain of `request` for the duration of `callback`. */
  useDomain<Result>(
    request: RunRequest,
    signal: AbortSignal,
    options: DomainOptions,
    callback: (domain: Domain, signal: AbortSignal) => Promise<Result>,
  ): Promise<Result>;
}

export interface PromotionContext {
  runs: PromotionBackend;
  targets: TargetStore;
  signal: AbortSignal;
  local?: DomainOptions;
}

/** The data that a promotion reads from a run. The run's scores are never used. */
export interface BestCandidate {
  searchId: string;
  nodeIndex: number;
  code: string;
  seed: string;
  suffix: string | undefined;
  /** The stored fingerprint, without the keys that affect only the search. */
  fingerprint: Fingerprint;
  request: object | undefined;
  /** Absent in a format 1 journal, and if the scoring has no isolation modes. */
  isolation: IsolationMode | undefined;
  metric: RunSummary["metric"];
  verification: GainVerification | undefined;
}

/** Loads node `nodeIndex`, or else the run's result. */
export async function loadBestCandidate(
  { reader, settings }: PromotionBackend,
  searchId: string,
  nodeIndex?: number,
): Promise<BestCandidate> {
  const { status, engine, language, suffix, metric } = await reader.getSummary(searchId);
  if (status === "running")
    throw new Refusal("conflict", `The run ${searchId} is still running. Wait for it to finish, or stop it.`);
  const runDirectory = new RunDirectory(settings, searchId);
  const state = await restoreState(new Journal(runDirectory.journalPath));
  const { seeded, isolation } = state;
  const best = nodeIndex === undefined ? getResultNode(state) : getPromotableNode(state, nodeIndex);
  if (engine === "stub")
    throw new GateError({ gate: "held_out" }, "The stub engine does not evaluate candidates.");
  if (!seeded || !best)
    throw new GateError({ gate: "improvement" }, `The run ${searchId} has no valid candidate.`);
  const request = runDirectory.loadRequest();
  const candidates = runDirectory.openCandidateStore(language);
  return {
    searchId,
    nodeIndex: best.index,
    code: toProgramText(candidates.get(best.codeHash!), request),
    seed: toProgramText(candidates.get(seeded.node.codeHash!), request),
    suffix: isRepositoryRequest(request) ? FILE_SET_SUFFIX : suffix,
    fingerprint: omitSearchKeys({ ...seeded.fingerprint, ...createFingerprint({ language }) }),
    request,
    isolation: isolation?.mode,
    metric,
    verification: state.verifiedResults.get(best.codeHash)?.verification,
  };
}

function getPromotableNode(state: RunState, nodeIndex: number): ValidNode {
  const node = state.findNode(nodeIndex);
  if (node?.status === "valid" && !node.isPruned) return node;
  const problem = node ? `is ${node.isPruned ? "pruned" : "invalid"}` : "does not exist";
  throw new GateError(
    { gate: "improvement" },
    `Node ${nodeIndex} ${problem}. Set node_index to a valid node of the run.`,
  );
}
