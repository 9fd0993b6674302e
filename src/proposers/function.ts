import { inspect } from "node:util";
import { createCandidate, joinSources } from "../core/candidate.js";
import type { Proposal, Proposer } from "../core/proposer.js";
import { raceWithAbort } from "../util/async.js";
import { FatalRunError, getErrorMessage } from "../util/errors.js";
import { truncateMiddle } from "../util/text.js";

const MAX_MESSAGE_LENGTH = 1000;

/** The argument of a `ProposerFunction`. It is public API: fields may be added, but not changed. */
export interface ProposerFunctionContext {
  /**
   * The candidate to change. A higher `score` is better; it is undefined if the parent is invalid. In a repository
   * task, `files` has each source by its path, and `source` joins them.
   */
  parent: { source: string; files: Record<string, string>; score: number | undefined };
  /** Returns the evaluator's diagnostics for the parent. The first call for a parent may cost an evaluation. */
  getFeedback(): Promise<string | undefined>;
  /** The number of this expansion, from 1. */
  iteration: number;
  /** Returns a uniform number in [0, 1). The sequence depends only on `options.seed` and `iteration`. */
  random(): number;
  /** Aborts when the run stops or reaches `options.max_seconds`. The result is then discarded. */
  signal: AbortSignal;
}

/** The whole source of the new candidate, or all of its files, optionally with a one-line summary of the change. */
export type ProposerFunctionResult =
  | string
  | { code: string; files?: undefined; summary?: string }
  | { code?: undefined; files: Record<string, string>; summary?: string };

/** Called once for each expansion, up to `workers` times concurrently. */
export type ProposerFunction = (
  context: ProposerFunctionContext,
) => ProposerFunctionResult | Promise<ProposerFunctionResult>;

/** An exception or an invalid return value from `propose` becomes a failed node, and the run continues. */
export function createFunctionProposer(propose: ProposerFunction): Proposer {
  return {
    async propose({ parent, getFeedback, iteration, random }, signal) {
      const context: ProposerFunctionContext = {
        parent: {
          source: joinSources(parent.candidate),
          files: { ...parent.candidate.files },
          score: parent.fitness?.score,
        },
        getFeedback: () => getFeedback(),
        iteration,
        random,
        signal,
      };
      try {
        return toProposal(await raceWithAbort(Promise.try(propose, context), signal));
      } catch (error) {
        signal.throwIfAborted();
        if (error instanceof FatalRunError) throw error;
        return createFailedProposal(`threw: ${getErrorMessage(error)}`);
      }
    },
  };
}

function toProposal(result: ProposerFunctionResult): Proposal {
  const { code, files, summary }: Partial<Exclude<ProposerFunctionResult, string>> =
    typeof result === "string" ? { code: result } : (result ?? {});
  const hasFiles = files && Object.values(files).every((source) => typeof source === "string");
  if ((typeof code === "string" || hasFiles) && (summary === undefined || typeof summary === "string"))
    return {
      candidate: typeof code === "string" ? createCandidate(code) : { files: { ...files } },
      summary: summary && truncateMiddle(summary, MAX_MESSAGE_LENGTH),
    };
  const value = inspect(result, { maxStringLength: 80, breakLength: Infinity });
  return createFailedProposal(`returned ${value}. Return a string, or { code: string, summary?: string }.`);
}

function createFailedProposal(reason: string): Proposal {
  const error = truncateMiddle(`The proposer function ${reason}`, MAX_MESSAGE_LENGTH);
  return { kind: "proposer_error", error };
}
