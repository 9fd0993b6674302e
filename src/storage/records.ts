import type { RunConfig } from "../config/run-config.js";
import type { EventOf } from "../contract/events.js";
import type { FrontChange } from "../contract/front.js";
import type { IsolationMode } from "../contract/isolation.js";
import type { Minimization } from "../contract/minimization.js";
import type { RunMetadata } from "../contract/summary.js";
import type { EvaluationResult, ShardRole } from "../core/domain.js";
import type { CellPlacement } from "../core/engine.js";
import type { FailureKind } from "../core/failure.js";
import type { Fingerprint } from "../core/fingerprint.js";
import type { Usage } from "../core/model.js";
import type {
  CandidateReference,
  ParentSelection,
  ProposalMetadata,
  SearchNode,
  ValidNode,
} from "../core/node.js";
import type { PlannerResult } from "../core/proposer.js";
import type { Language } from "../languages/registry.js";

export const JOURNAL_FORMAT = 2;

/** Bounds the memory that one `lost` record's events need. */
export const MAX_LOST_EVENTS_PER_RECORD = 100;

export type LogLevel = EventOf<"log">["level"];

/** A `Proposal` whose candidate is in the `CandidateStore`. */
export type StoredProposal = ProposalMetadata & { final?: boolean } & (
    | (CandidateReference & { diagnosis?: undefined })
    | {
        codeHash?: undefined;
        kind: FailureKind;
        error: string;
        diagnosis?: string;
        isInfrastructureError?: boolean;
      }
  );

export type RunResult = Omit<EventOf<"search_finished">, "type">;

/** The part of a run's result that its verification gives. */
export type VerifiedResult = Pick<RunResult, "bestTestScore" | "seedTestScore"> &
  Required<Pick<RunResult, "verification">>;

/** One change to a run. Its state is a fold over these records, and its events are derived from them. */
export type RunRecord =
  | {
      type: "started";
      format: number;
      searchId: string;
      engine: RunConfig["reportedEngine"];
      language: Language;
      scorecardHash: string;
      /** The candidates' file suffix, if they are not programs in `language`. */
      suffix?: string;
      /** The feature dimensions of the islands' grids, if configured. */
      axes?: string[];
      expansions: number;
      /** The sequence number before the first event. */
      numberedFrom: number;
      metadata?: RunMetadata;
    }
  | { type: "resumed"; format: number; expansions: number; metadata?: RunMetadata }
  | { type: "log"; level: LogLevel; message: string }
  /** Precedes `seeded`, except in a journal that began in format 1. */
  | { type: "isolated"; mode: IsolationMode; screeningMode?: IsolationMode }
  /** Replaces a best node that was scored before the `isolated` record. */
  | { type: "rescored"; best?: ValidNode }
  /** Takes the sequence numbers of `count` events that were sent, but whose records are missing or damaged. */
  | { type: "lost"; count: number }
  /** `confirmed` marks a result that has been checked for noise by a repeated evaluation. */
  | {
      type: "evaluated";
      codeHash: string;
      role: ShardRole;
      result: EvaluationResult;
      confirmed?: boolean;
      /** Set if the repeated evaluation had another score. */
      noisy?: boolean;
      /** Set if the result was computed in the run's isolation mode, rather than by screening. */
      isolated?: boolean;
    }
  | {
      type: "seeded";
      node: SearchNode;
      /** Absent for a seed that fails. */
      score?: number;
      spread: number;
      fingerprint: Fingerprint;
      placements: CellPlacement[];
      frontChange?: FrontChange;
    }
  | {
      type: "dispatched";
      iteration: number;
      worker: number;
      selection: ParentSelection;
      visits?: number;
      /** The iteration of a canceled node whose billed proposals this expansion reuses. */
      inherits?: number;
    }
  | { type: "proposed"; iteration: number; proposal: StoredProposal }
  /** The minimal patch of the candidate `bestHash`. `node` is absent if nothing was reverted. */
  | {
      type: "minimized";
      bestHash: string;
      budget: RunConfig["minimization"];
      minimization: Minimization;
      node?: ValidNode;
    }
  | { type: "hinted"; text: string }
  /** `nodeIndexes` is the branch of `nodeIndex`, and `best` the latest best node outside it. */
  | { type: "pruned"; nodeIndex: number; nodeIndexes: number[]; best?: ValidNode }
  /** After a prune, a committed node becomes the best. */
  | { type: "reselected"; best: ValidNode }
  /** After a prune, a committed node joins the Pareto front. */
  | { type: "readmitted"; frontChange: FrontChange }
  | ({ type: "planned" } & PlannerResult)
  /** The usage of a model call that is not part of a proposal. */
  | { type: "spent"; usage: Usage }
  /** `error` is the failure's full message, which may contain held-out data. */
  | {
      type: "committed";
      node: SearchNode;
      error?: string;
      placements: CellPlacement[];
      accepted: boolean;
      frontChange?: FrontChange;
      cost: Usage;
    }
  /** Reused by every later execution that has the same result, so that a resume is not another sample. */
  | { type: "verified"; codeHash: string; result: VerifiedResult }
  /** `cost` is set if it has increased since the last node. */
  | { type: "finished"; result: RunResult; cost?: Usage };

export type RecordOf<Name extends RunRecord["type"]> = Extract<RunRecord, { type: Name }>;

/** A journal line. A change to its fields, nested ones included, needs a new `JOURNAL_FORMAT` and a migration. */
export type TimestampedRecord = RunRecord & {
  /** Milliseconds since 1970. */
  at: number;
  /** The sequence number of the run's last event, including this record's events. */
  sequence: number;
};
