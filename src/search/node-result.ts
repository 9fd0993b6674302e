import type { EvaluationResult } from "../core/domain.js";
import type { CandidateReference, NodeFailure, NodeOutcome, ProposalMetadata } from "../core/node.js";
import { truncateMiddle } from "../util/text.js";
import type { EvaluationCache } from "./evaluation-cache.js";

/** A node without its position in the tree. `error` is the failure's full message. */
export type NodeResult = ProposalMetadata & NodeOutcome & { error?: string };

export function toNodeResult(
  evaluations: EvaluationCache,
  { codeHash, codeChars }: CandidateReference,
  result: EvaluationResult,
): NodeResult {
  if (!result.ok) {
    const { kind, errorName, error, errorSummary, isInfrastructureError } = result;
    const failure = { kind, errorName, errorSummary: truncateSummary(errorSummary), isInfrastructureError };
    return { status: "invalid", codeHash, codeChars, failure, error };
  }
  const { values } = result;
  const { fitness, criteria, violation } = evaluations.assessResult(result);
  if (!violation) return { status: "valid", codeHash, codeChars, fitness, criteria, values };
  const { id: rejectedBy, message: error } = violation;
  const failure: NodeFailure = {
    kind: "constraint_violated",
    errorSummary: truncateSummary(error),
    rejectedBy,
  };
  return { status: "invalid", codeHash, codeChars, values, failure, error };
}

export function truncateSummary(errorSummary: string): string {
  return truncateMiddle(errorSummary, 300);
}
