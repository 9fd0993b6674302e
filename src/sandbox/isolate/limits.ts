import type { IsolateJob } from "../../core/sandbox.js";

/** Reloading the candidate for each call does not count against its time limit, but must end. */
const STATELESS_TIME_FACTOR = 10;
/** A stateless job holds the instance whose exports the evaluator reads, the current one, and their contexts. */
const STATELESS_INSTANCE_COUNT = 2;
const STATELESS_CONTEXTS_MB = 32;

/** The bound on `job`'s duration, overhead included. */
export function getMaxWallSeconds({ limits, stateless }: IsolateJob): number {
  return stateless ? STATELESS_TIME_FACTOR * limits.seconds : limits.seconds;
}

export function getHeapLimitMb({ limits, stateless }: IsolateJob): number {
  return stateless ? STATELESS_INSTANCE_COUNT * limits.memoryMb + STATELESS_CONTEXTS_MB : limits.memoryMb;
}
