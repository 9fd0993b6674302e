import type { EventRecord } from "../contract/events.js";
import type { RunSummary } from "../contract/summary.js";
import type { EventStream, EvolveService } from "../core/service.js";

export function createEventStream(batches: AsyncGenerator<EventRecord[]>, signal?: AbortSignal): EventStream {
  return {
    batches: () => batches,
    async *[Symbol.asyncIterator]() {
      for await (const batch of batches) {
        for (const record of batch) {
          signal?.throwIfAborted();
          yield record;
        }
      }
    },
  };
}

/** Replays a run's compact events up to `lastSequence`, without waiting for a running run to end. */
export async function* readEventsUntil(
  service: EvolveService,
  { searchId, lastSequence }: RunSummary,
): AsyncGenerator<EventRecord[]> {
  for await (const batch of service.events(searchId, { compact: true }).batches()) {
    yield batch.filter(({ sequence }) => sequence <= lastSequence);
    if (batch.at(-1)!.sequence >= lastSequence) return;
  }
}
