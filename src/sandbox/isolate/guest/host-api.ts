/** For stdout and stderr: the number of bytes written, and a ring buffer of the most recent ones. */
export interface SharedOutput {
  written: Float64Array;
  rings: Uint8Array[];
}

export type JobProgress =
  | { stage: "loading" | "loaded" }
  | { stage: "returned"; result: string | undefined; resultTypes: string[] }
  | { stage: "threw"; name: string; message: string; stack: string };

/** Accepts and returns only primitives. User code can reach neither it nor its stack overflow errors. */
export interface HostApi {
  beginJob(): void;
  getProgress(): JobProgress;
  /** The milliseconds since the job began, without the overhead of stateless calls. */
  now(): number;
  /** Sets `now()` back to `timeMs`, and counts the difference as overhead. */
  rewindClock(timeMs: number): void;
  getOverheadMs(): number;
  /** Counts the evaluator's calls of the candidate. */
  countCall(): void;
  getCallCount(): number;
  /** Adds to `JobOutcome.resultTypes`. */
  recordResultType(entry: string): void;
  write(stream: number, text: string): void;
  reportLoaded(): void;
  reportResult(result: string | undefined): void;
  reportError(name: string, message: string, stack: string): void;
}

/** The isolate's interface to the host. It has its own context, in which no user code runs. */
export function createHostApi(
  clock: { hrtime(): [seconds: number, nanoseconds: number] },
  { written, rings }: SharedOutput,
  maxBytes: number,
  overheadMs: Float64Array,
): HostApi {
  let progress: JobProgress;
  let [startSeconds, startNanoseconds] = [0, 0];
  let callCount = 0;
  const resultTypes = new Set<string>();
  const now = (): number => {
    const [seconds, nanoseconds] = clock.hrtime();
    return (seconds - startSeconds) * 1e3 + (nanoseconds - startNanoseconds) / 1e6 - overheadMs[0]!;
  };
  return {
    beginJob() {
      progress = { stage: "loading" };
      [startSeconds, startNanoseconds] = clock.hrtime();
      callCount = overheadMs[0] = 0;
      resultTypes.clear();
      written.fill(0);
    },
    getProgress: () => progress,
    now,
    rewindClock(timeMs) {
      overheadMs[0]! += now() - timeMs;
    },
    getOverheadMs: () => overheadMs[0]!,
    countCall() {
      callCount++;
    },
    getCallCount: () => callCount,
    recordResultType(entry) {
      resultTypes.add(entry);
    },
    write(stream, text) {
      const ring = rings[stream]!;
      const byteLimit = maxBytes - written[1 - stream]!;
      let offset = written[stream]!;
      for (let index = 0; index < text.length && offset <= byteLimit; index++) {
        const codePoint = text.codePointAt(index)!;
        const continuationCount = codePoint < 0x80 ? 0 : codePoint < 0x800 ? 1 : codePoint < 0x10000 ? 2 : 3;
        if (continuationCount === 3) index++;
        // UTF-8: a lead byte, then six bits at a time.
        ring[offset++ % ring.length] = continuationCount
          ? (0xff80 >> continuationCount) | (codePoint >> (6 * continuationCount))
          : codePoint;
        for (let remaining = continuationCount - 1; remaining >= 0; remaining--)
          ring[offset++ % ring.length] = 0x80 | ((codePoint >> (6 * remaining)) & 0x3f);
      }
      written[stream] = offset;
    },
    reportLoaded() {
      if (progress.stage === "loading") progress = { stage: "loaded" };
    },
    reportResult(result) {
      progress = { stage: "returned", result, resultTypes: [...resultTypes] };
    },
    reportError(name, message, stack) {
      progress = { stage: "threw", name, message, stack };
    },
  };
}
