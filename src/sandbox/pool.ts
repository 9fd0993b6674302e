import type { EventEmitter } from "node:events";
import type { Readable } from "node:stream";
import type { HeartbeatRequest, HeartbeatResponse } from "../contract/workers.js";
import type { Job, Sandbox } from "../core/sandbox.js";
import type { AgentJob, AgentProcess } from "./agent/process.js";

/** One run's sandbox. The Python environments that it uses are leased until it is disposed. */
export interface SandboxSession extends Sandbox, Disposable {
  /** Starts a coding agent on this machine. `signal` aborts only its preparation. */
  startAgent(job: AgentJob, signal: AbortSignal): Promise<AgentProcess>;
}

/** Executes the jobs of all runs, in this machine's sandboxes or through a queue of workers. */
export interface SandboxPool extends AsyncDisposable {
  readonly load: { slots: number; busy: number; waiting: number };
  readonly workers?: WorkerCoordinator;
  readonly hasBubblewrap: boolean;
  /** Returns the reason why jobs of `runtime` cannot run, or undefined if they can. */
  getUnavailableReason(runtime: Job["runtime"]): string | undefined;
  /** Whether candidates could read this directory of this machine. */
  isExposed(directory: string): boolean;
  /** `warn` is called with the reasons why the session's jobs wait or take the cold path. */
  openSession(warn?: (message: string) => void): SandboxSession;
}

/** The operations that the service exposes to workers over HTTP. */
export interface WorkerCoordinator {
  /** The number of workers that currently accept jobs. */
  readonly workerCount: number;
  /** The reasons why queued jobs cannot start, other than waiting for a slot. */
  readonly unavailableReasons: string[];
  /** For the service's log. */
  readonly notices: EventEmitter<{ notice: [level: "info" | "warn", message: string, fields: object] }>;
  handleHeartbeat(heartbeat: HeartbeatRequest): Promise<HeartbeatResponse>;
  /** Returns a tar of the input tree `hash`, or undefined if no run has leased it. */
  packInputs(hash: string): Readable | undefined;
}

/** Passes each distinct message to `log` once. */
export function deduplicateMessages(log?: (message: string) => void): (message: string) => void {
  const logged = new Set<string>();
  return (message) => {
    if (!logged.has(message)) log?.(message);
    logged.add(message);
  };
}
