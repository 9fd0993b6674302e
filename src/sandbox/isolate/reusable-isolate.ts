import ivm, { type Context, type Isolate, type Reference, type Script } from "isolated-vm";
import { type IsolateJob, MAX_OUTPUT_BYTES, OUTPUT_TAIL_BYTES } from "../../core/sandbox.js";
import { sha256 } from "../../util/hash.js";
import type { JobProgress, SharedOutput } from "./guest/host-api.js";
import {
  CANDIDATE_SCRIPT,
  CONTEXT_FACTORY_SCRIPT,
  EVALUATOR_SCRIPT,
  GUEST_FILE,
  HOST_API_SCRIPT,
} from "./guest/scripts.js";

/** The heap that earlier jobs may leave in an isolate. It is added to each job's memory limit. */
const MAX_RESIDUAL_HEAP_MB = 16;
const AS_REFERENCE = { reference: true } as const;
/** Absent from isolated-vm's types. `Isolate.wallTime` stops if two threads contend for the isolate's lock. */
const CLOCK = (ivm as unknown as { lib: unknown }).lib;

/**
 * An isolate that serves a few dozen jobs in turn, each in two fresh contexts. Nothing of a job is released:
 * dropping the whole isolate now and then is cheaper than collecting its contexts, and can't leak.
 */
export class ReusableIsolate {
  readonly isolate: Isolate;
  readonly output = new OutputBuffer();
  readonly #overheadMs = new Float64Array(new SharedArrayBuffer(Float64Array.BYTES_PER_ELEMENT));
  readonly #hostApi: Reference;
  readonly #beginJob: Reference;
  readonly #getProgress: Reference;
  readonly #candidate: Script;
  readonly #evaluator: Script;
  readonly #spareContexts: Context[] = [];

  constructor(readonly memoryMb: number) {
    this.isolate = new ivm.Isolate({ memoryLimit: memoryMb + MAX_RESIDUAL_HEAP_MB });
    const hostApiArguments = [
      CLOCK,
      createExternalCopy(this.output.shared),
      MAX_OUTPUT_BYTES,
      createExternalCopy(this.#overheadMs),
    ];
    this.#hostApi = callScript(
      this.#compile(HOST_API_SCRIPT),
      this.isolate.createContextSync(),
      hostApiArguments,
    );
    this.#beginJob = this.#hostApi.getSync("beginJob", AS_REFERENCE);
    this.#getProgress = this.#hostApi.getSync("getProgress", AS_REFERENCE);
    this.#candidate = this.#compile(CANDIDATE_SCRIPT);
    this.#evaluator = this.#compile(EVALUATOR_SCRIPT);
  }

  /** The time that the current job has spent on making its calls stateless. */
  get overheadSeconds(): number {
    return this.#overheadMs[0]! / 1000;
  }

  /** Creating contexts is most of a short job's cost, so it is done ahead of the job where possible. */
  createSpareContexts(): void {
    while (this.#spareContexts.length < 2) this.#spareContexts.push(this.isolate.createContextSync());
  }

  /** Two new global scopes, joined by the bridge. With the candidate's `factory`, calls are stateless. */
  openContexts(
    { randomSeed, argument }: IsolateJob,
    factory?: Script,
  ): { candidate: Context; evaluator: Context } {
    this.createSpareContexts();
    const [candidate, evaluator] = this.#spareContexts.splice(0) as [Context, Context];
    const deriveSeed = (side: string): string => sha256(`${side}:${randomSeed}`);
    const getSetupArguments = (side: string): unknown[] => [this.#hostApi.derefInto(), deriveSeed(side)];
    const contextFactory =
      factory &&
      callScript(this.#compile(CONTEXT_FACTORY_SCRIPT), evaluator, [
        this.isolate,
        this.#hostApi,
        deriveSeed("candidate"),
        this.#candidate,
        factory,
      ]);
    const connect = callScript(this.#candidate, candidate, getSetupArguments("candidate"));
    callScript(this.#evaluator, evaluator, [
      ...getSetupArguments("evaluator"),
      connect,
      createExternalCopy(argument),
      contextFactory?.derefInto(),
    ]);
    this.#beginJob.applySync(undefined, []);
    return { candidate, evaluator };
  }

  /** Returns undefined if the isolate is disposed, or still throws the job's unhandled rejections. */
  getProgress(): JobProgress | undefined {
    try {
      return this.#getProgress.applySync(undefined, [], { result: { copy: true } }) as JobProgress;
    } catch {
      return undefined;
    }
  }

  disposeIfHeapExceeded(): void {
    try {
      const heap = this.isolate.getHeapStatisticsSync();
      if (heap.total_heap_size + heap.externally_allocated_size > MAX_RESIDUAL_HEAP_MB * 2 ** 20)
        this.dispose();
    } catch {
      // Any call throws a pending unhandled rejection, which must not reach the next job.
      this.dispose();
    }
  }

  /** Also stops running code, in a way that it can't catch. */
  dispose(): void {
    if (!this.isolate.isDisposed) this.isolate.dispose();
  }

  #compile(code: string): Script {
    return this.isolate.compileScriptSync(code, { filename: GUEST_FILE });
  }
}

function callScript(script: Script, context: Context, args: unknown[]): Reference {
  return script
    .runSync(context, AS_REFERENCE)
    .applySync(undefined, args, { result: AS_REFERENCE }) as Reference;
}

/** Console output, in memory shared with the isolate: writing crosses no thread, and the text outlives a kill. */
class OutputBuffer {
  readonly shared: SharedOutput = {
    written: new Float64Array(new SharedArrayBuffer(2 * Float64Array.BYTES_PER_ELEMENT)),
    rings: [0, 1].map(() => new Uint8Array(new SharedArrayBuffer(OUTPUT_TAIL_BYTES))),
  };

  get isOverLimit(): boolean {
    return this.shared.written[0]! + this.shared.written[1]! > MAX_OUTPUT_BYTES;
  }

  readTails(): { stdout: string; stderr: string } {
    return { stdout: this.#readTail(0), stderr: this.#readTail(1) };
  }

  #readTail(stream: number): string {
    const written = this.shared.written[stream]!;
    if (written === 0) return "";
    const ring = this.shared.rings[stream]!;
    const end = written % ring.length;
    const bytes = Buffer.concat([
      ring.subarray(written < ring.length ? ring.length : end),
      ring.subarray(0, end),
    ]);
    const firstWholeCharacter = bytes.findIndex((byte) => byte >> 6 !== 0b10);
    return bytes.toString("utf8", firstWholeCharacter);
  }
}

/** Becomes a copy of `value` as it is passed into an isolate. */
export function createExternalCopy(value: unknown): unknown {
  return new ivm.ExternalCopy(value).copyInto({ release: true });
}
