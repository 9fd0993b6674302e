import { randomUUID } from "node:crypto";
import { addAbortListener } from "node:events";
import { constants } from "node:os";
import type { Duplex } from "node:stream";
import type { GuardViolation, JobFailure, JobOutcome, PythonJob } from "../../core/sandbox.js";

// Mirrored in harness/evolve_harness: job.py, supervisor.py and report.py.

export const WORK_DIR = "/tmp/work";
export const INPUTS_DIR = "/inputs";
const CANCEL_FRAME = Buffer.alloc(4);
const REPLY_HEADER_BYTES = 28;
const LIMIT_BY_STATUS = [undefined, "timeout", "memory", "output", "crash"] as const;
/** The supervisor enforces the timeout. If it has not replied this much later, it is considered hung. */
const WATCHDOG_TIMEOUT_SECONDS = 120;

/** The part of an isolated job that its workers may see. Its seed is replaced when a worker starts. */
function toWorkerJob(job: PythonJob): PythonJob {
  const files = { [job.candidate]: job.files[job.candidate]! };
  return { ...job, script: "", files, resultPath: "", randomSeed: 0 };
}

/** `whole`: one frame. `split`: the worker job, then the whole job. `worker`: only the worker job. */
export type JobFraming = "whole" | "split" | "worker";

function encodeJob(job: PythonJob, nonce: string, framing: JobFraming): Buffer {
  if (framing === "whole") return encodeFrame(job, nonce, false);
  const workerFrame = encodeFrame(toWorkerJob(job), "", true);
  return framing === "worker" ? workerFrame : Buffer.concat([workerFrame, encodeFrame(job, nonce, false)]);
}

function encodeFrame(job: PythonJob, nonce: string, isWorkerJob: boolean): Buffer {
  const { script, files, candidate, env, resultPath, randomSeed, limits } = job;
  const { inputs = null, project = null, guard = null, isolation = null, readsStdout = false } = job;
  const fields = { script, files, candidate, env, resultPath, randomSeed, inputs, project, guard };
  const body = {
    ...fields,
    isolation,
    isWorkerJob,
    readsStdout,
    nonce,
    seconds: limits.seconds,
    memoryBytes: limits.memoryMb * 2 ** 20,
  };
  const frame = Buffer.from(`0000${JSON.stringify(body)}`);
  frame.writeUInt32LE(frame.length - 4);
  return frame;
}

/** The size of the whole reply that starts with this header. */
function getReplySize(header: Buffer): number {
  return REPLY_HEADER_BYTES + header.readUInt32LE(16) + header.readUInt32LE(20) + header.readUInt32LE(24);
}

function decodeReply(reply: Buffer, nonce: string): JobOutcome {
  const stdoutEnd = REPLY_HEADER_BYTES + reply.readUInt32LE(16);
  const stderrEnd = stdoutEnd + reply.readUInt32LE(20);
  const outcome = {
    stdout: reply.toString("utf8", REPLY_HEADER_BYTES, stdoutEnd),
    stderr: reply.toString("utf8", stdoutEnd, stderrEnd),
    seconds: reply.readDoubleLE(8),
  };
  const limit = LIMIT_BY_STATUS[reply.readInt32LE(0)];
  if (limit) return { ...outcome, failure: { kind: limit } };

  const [reportedNonce, kind, name, location, message, violationLines, result] = reply
    .toString("utf8", stderrEnd)
    .split("\0", 7);
  if (reportedNonce !== nonce) return { ...outcome, failure: describeExit(reply.readInt32LE(4)) };
  if (kind === "exit") return { ...outcome, failure: describeExit(Number(message)) };
  const violations = violationLines ? violationLines.trimEnd().split("\n").map(parseViolation) : [];
  if (kind === "tampering") return { ...outcome, failure: { kind, violation: violations[0] } };
  if (kind === "completed") return { ...outcome, violations, result: result || undefined };
  const failure = { kind: kind as JobFailure["kind"], name, message, location: location || undefined };
  return { ...outcome, violations, failure };
}

/** A line is the kind, a space and the path. */
function parseViolation(line: string): GuardViolation {
  const [kind, ...pathParts] = line.split(" ");
  return { kind: kind as GuardViolation["kind"], path: pathParts.join(" ") };
}

function describeExit(code: number): JobFailure {
  const signal = Object.entries(constants.signals).find(([, number]) => number === -code)?.[0];
  return { kind: "crash", message: signal ? `killed by ${signal}` : `exited with code ${code}` };
}

/** The channel to one supervisor of a fork server, which runs one job at a time. */
export class SupervisorChannel {
  #chunks: Buffer[] = [];
  #receivedBytes = 0;
  #expectedBytes: number | undefined;
  #resolveReply: ((reply: Buffer | undefined) => void) | undefined;

  constructor(private readonly channel: Duplex) {
    channel.on("data", (chunk: Buffer) => this.#receive(chunk));
    channel.on("close", () => this.#resolveReply?.(undefined));
    // An error is followed by "close".
    channel.on("error", () => {});
  }

  /** Resolves once the job has exited, even after an abort; with undefined if the supervisor exited. */
  async run(job: PythonJob, framing: JobFraming, signal: AbortSignal): Promise<JobOutcome | undefined> {
    if (this.channel.destroyed) return undefined;
    const nonce = randomUUID();
    using _watchdog = setTimeout(() => this.close(), (job.limits.seconds + WATCHDOG_TIMEOUT_SECONDS) * 1000);
    using _listener = addAbortListener(signal, () => this.channel.write(CANCEL_FRAME));
    const reply = await new Promise<Buffer | undefined>((resolve) => {
      this.#resolveReply = resolve;
      this.channel.write(encodeJob(job, nonce, framing));
    });
    return reply && decodeReply(reply, nonce);
  }

  close(): void {
    this.channel.destroy();
  }

  #receive(chunk: Buffer): void {
    this.#chunks.push(chunk);
    this.#receivedBytes += chunk.length;
    if (this.#receivedBytes < REPLY_HEADER_BYTES) return;
    this.#expectedBytes ??= getReplySize(Buffer.concat(this.#chunks, REPLY_HEADER_BYTES));
    if (this.#receivedBytes < this.#expectedBytes) return;
    const reply = Buffer.concat(this.#chunks);
    [this.#chunks, this.#receivedBytes, this.#expectedBytes] = [[], 0, undefined];
    this.#resolveReply?.(reply);
  }
}
