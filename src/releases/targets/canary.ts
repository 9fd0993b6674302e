import type { ReportRequest, ReportResult } from "../../contract/targets.js";
import { InvalidFieldError } from "../../contract/validate.js";
import { formatNumber, truncateMiddle } from "../../util/text.js";
import type { Transaction } from "./ledger.js";
import {
  type GenerationState,
  getCurrentGeneration,
  getCurrentGenerationState,
  type TargetState,
} from "./state.js";

const HOUR_MS = 3_600_000;
const MAX_INCIDENT_LENGTH = 2000;

/** The time at which the current generation will have been live for `probation.hours` in total. */
export function getCanaryEndTime(state: TargetState): number {
  const { probation, servedMs } = getCurrentGenerationState(state)!;
  return state.liveSince + (probation?.hours ?? 0) * HOUR_MS - servedMs;
}

export function isInCanaryPeriod(state: TargetState, now: number): boolean {
  const { probation, uses } = getCurrentGenerationState(state)!;
  return probation !== undefined && (uses < probation.uses || now < getCanaryEndTime(state));
}

/** Records `report`. It triggers a rollback only for the current generation, during its canary period. */
export function recordReport({ state, now, record }: Transaction, report: ReportRequest): ReportResult {
  const { generation, failures, uses = failures } = report;
  // Truncated rather than rejected, so that a long stack trace still triggers the rollback.
  const incident = report.incident && truncateMiddle(report.incident, MAX_INCIDENT_LENGTH);
  if (!state.generations[generation])
    throw new InvalidFieldError(
      ["generation"],
      `must be from 0 to ${state.generations.length - 1}, but is ${generation}.`,
    );
  if (failures > uses)
    throw new InvalidFieldError(
      ["failures"],
      `is ${failures}, but uses is ${uses}; uses must include the failures.`,
    );
  if (uses === 0 && !incident) throw new InvalidFieldError([], "must have uses, failures or an incident.");

  const canRollBack = generation === getCurrentGeneration(state) && isInCanaryPeriod(state, now);
  record({ type: "reported", generation, uses, failures, incident });
  const reason =
    canRollBack &&
    (incident
      ? `Incident: ${incident}`
      : failures > 0 && checkFailureRate(getCurrentGenerationState(state)!));
  if (reason)
    record({ type: "rolled_back", from: generation, to: state.line.at(-2)!, reason, automatic: true });
  return {
    current: getCurrentGeneration(state)!,
    onProbation: isInCanaryPeriod(state, now),
    rolledBack: Boolean(reason),
  };
}

/** Returns the rollback reason, if any. The denominator is at least `probation.uses`, so one early failure is not 100%. */
function checkFailureRate({ probation, uses, failures }: GenerationState): string | undefined {
  const { uses: minUseCount, maxFailureRate } = probation!;
  if (failures / Math.max(uses, minUseCount) <= maxFailureRate) return undefined;
  return `${failures} of ${uses} uses failed, and the limit is ${formatNumber(100 * maxFailureRate)}%.`;
}
