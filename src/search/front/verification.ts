import type { FrontPoint } from "../../contract/front.js";
import type { GainVerification } from "../../contract/verification.js";
import type { ValidNode } from "../../core/node.js";
import type { VerifiedResult } from "../../storage/records.js";
import type { EvaluationCache } from "../evaluation-cache.js";
import type { SearchContext } from "../search-context.js";
import { type VerifiedNode, verifyResult } from "../verification/run-verification.js";

/** Each further point widens all intervals. */
const MAX_VERIFIED_POINTS = 64;

/**
 * Verifies the run's `result`, then the points of the front until the time budget is spent. They share that budget and
 * the error rate. Requires `state.front`.
 */
export async function verifyFront(
  search: SearchContext,
  evaluations: EvaluationCache,
  result: ValidNode,
): Promise<Partial<VerifiedResult> & { front: FrontPoint[] }> {
  const { state, config, candidates, cancellation } = search;
  const points = state.front!.getSortedPoints();
  const seedHash = state.nodes[0]!.codeHash;
  const others = orderByBisection(
    points.filter(({ codeHash }) => ![seedHash, result.codeHash].includes(codeHash)),
  );
  const queue: VerifiedNode[] = [result, ...others.slice(0, MAX_VERIFIED_POINTS)];
  const budgetSeconds = config.verification.maxSeconds;
  const deadline = performance.now() + budgetSeconds * 1000;
  let verified: VerifiedResult | undefined;
  for (const [index, node] of queue.entries()) {
    const isResult = index === 0;
    const remainingSeconds = (deadline - performance.now()) / 1000;
    const isStopped = cancellation.stop !== undefined && !cancellation.stop.finish;
    // A budget of 0 means one pair for each point.
    if (!isResult && (isStopped || (budgetSeconds > 0 && remainingSeconds <= 0))) break;
    if (!isResult && !candidates.tryGet(node.codeHash)) continue;
    const maxSeconds = Math.max(0, remainingSeconds) / (queue.length - index);
    const share = { comparisonCount: queue.length, maxSeconds, isResult };
    const outcome = await verifyResult(search, evaluations, node, share);
    if (isResult) verified = outcome;
  }
  const front = points.map((point) => {
    const verification = state.verifiedResults.get(point.codeHash)?.verification;
    return verification && point.codeHash !== seedHash
      ? { ...point, verification: omitPairs(verification) }
      : point;
  });
  return { ...verified, front };
}

/** Both ends, then the middle, and so on, so that each prefix is spread over all of `items`. */
function orderByBisection<Item>(items: Item[]): Item[] {
  const indexes = new Set<number>();
  for (let partCount = 1; indexes.size < items.length; partCount *= 2)
    for (let part = 0; part <= partCount; part++)
      indexes.add(Math.round((part * (items.length - 1)) / partCount));
  return [...indexes].map((index) => items[index]!);
}

function omitPairs(verification: GainVerification): GainVerification {
  const objectives = verification.objectives?.map((comparison) => ({ ...comparison, pairs: [] }));
  return { ...verification, pairs: [], objectives };
}
