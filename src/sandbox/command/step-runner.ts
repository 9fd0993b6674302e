import { rmSync } from "node:fs";
import { join } from "node:path";
import type { SandboxPermissions } from "../../config/settings.js";
import {
  type CommandJob,
  type JobFailure,
  MAX_OUTPUT_BYTES,
  OUTPUT_TAIL_BYTES,
  type StepName,
  type StepOutcome,
} from "../../core/sandbox.js";
import type { Snapshot } from "../../storage/snapshot.js";
import type { AcquireSlot } from "../slots.js";
import { joinSearchPaths, OFFLINE_ENV } from "../toolchain.js";
import type { Layer, LayerStore } from "./layers.js";
import type { StepMount, StepReply, StepRequest } from "./supervisor.js";
import { SupervisorPool } from "./supervisor-pool.js";
import type { View } from "./view.js";
import { WritePolicy } from "./write-policy.js";

/** A cold build takes longer and needs more memory than a candidate's. */
const MIN_SEED_LIMITS = { seconds: 30 * 60, memoryMb: 16 * 1024 };
const MAX_DISK_BYTES = 32 * 2 ** 30;

/** The run on whose behalf a step is executed. */
export interface StepSession {
  acquireSlot: AcquireSlot;
  warn(message: string): void;
}

export interface SeedOptions {
  root: string;
  snapshot: Snapshot;
  view: View;
  grants: SandboxPermissions;
  networkEnv: Record<string, string>;
}

export type AgentStepRequest = Pick<
  StepRequest,
  "directory" | "env" | "mounts" | "whiteouts" | "memoryBytes" | "diskBytes"
>;

/** Runs the commands of a seed and its candidates on stacks of layers, and reviews their writes. */
export class StepRunner implements AsyncDisposable {
  readonly #policies: WritePolicy[];
  readonly #supervisors: SupervisorPool;
  #seedSeconds = 0;

  constructor(
    private readonly options: SeedOptions,
    private readonly layerStore: LayerStore,
  ) {
    const { view, snapshot, grants } = options;
    this.#policies = view.volumes.map((volume) => new WritePolicy(volume, snapshot));
    this.#supervisors = new SupervisorPool(view, grants.network);
  }

  /** The returned layer has already been removed, unless the step is the seed's or a build. */
  async runStep(
    name: StepName,
    job: CommandJob,
    subject: "seed" | "candidate",
    layers: Layer[],
    session: StepSession,
    signal: AbortSignal,
  ): Promise<{ outcome: StepOutcome; layer: Layer }> {
    const { view, grants, networkEnv } = this.options;
    const isSeed = subject === "seed";
    const isMeasured = name === "eval" && !isSeed;
    const isExclusive = isMeasured && (job.isTimed || job.exclusive === true);
    using slot = await session.acquireSlot(isExclusive, signal);
    if (isExclusive) await this.layerStore.waitForRemovals();
    const layer = this.layerStore.createLayer();
    using cleanup = new DisposableStack();
    cleanup.defer(() => void this.layerStore.removeLayer(layer));
    const volumeMounts = this.#listVolumeMounts(layers, layer.name, isSeed);
    const mounts = this.#addReadOnlyMounts(volumeMounts);
    const env = {
      ...view.env,
      ...(name === "setup" || grants.network ? networkEnv : OFFLINE_ENV),
      ...grants.env,
      ...slot.env,
      ...job.env,
      ...(isMeasured && job.evalEnv),
      PATH: this.#searchPath,
    };
    const request = {
      command: (isMeasured && job.evalOverride) || job.commands[name]!,
      directory: view.volumes[0]!.at,
      env,
      mounts,
      whiteouts: this.#listWhiteouts(layers),
      isExclusive,
      isMeasured,
      seconds: Math.max(job.stepSeconds?.[name] ?? job.limits.seconds, isSeed ? MIN_SEED_LIMITS.seconds : 0),
      memoryBytes: Math.max(job.limits.memoryMb, isSeed ? MIN_SEED_LIMITS.memoryMb : 0) * 2 ** 20,
      outputBytes: MAX_OUTPUT_BYTES,
      stdoutBytes: isMeasured ? MAX_OUTPUT_BYTES : OUTPUT_TAIL_BYTES,
      stderrBytes: OUTPUT_TAIL_BYTES,
      diskBytes: MAX_DISK_BYTES,
    };
    const { limit, writes, ...measurements } = await this.#supervisors.sendRequest(
      request,
      { isSetup: name === "setup", seedSeconds: this.#seedSeconds, warn: (message) => session.warn(message) },
      signal,
    );

    if (isSeed) this.#seedSeconds += measurements.wallSeconds;
    if (limit !== "crash") layer.entryCount = writes.reduce((sum, { length }) => sum + length, 0);
    let failure = describeLimit(limit);
    const isKept = isSeed || name === "build";
    const changedPaths = new Set(Object.keys(job.changes));
    for (const [index, policy] of this.#policies.entries()) {
      const entries = writes[mounts.indexOf(volumeMounts[index]!)] ?? [];
      if (entries.length === 0) continue;
      const { discardedPaths, tamperedPath } = isSeed
        ? policy.reviewSeedStep(name, entries)
        : policy.reviewCandidateStep(name, entries, changedPaths);
      if (tamperedPath)
        failure ??= { kind: "tampering", violation: { kind: "file_write", path: tamperedPath } };
      if (!isKept || failure) continue;
      layer.volumeIndices.push(index);
      try {
        for (const path of discardedPaths)
          rmSync(this.layerStore.getPath(layer, String(index), path), { recursive: true, force: true });
      } catch {
        failure = { kind: "crash", message: "wrote a file that can't be removed" };
      }
    }
    if (isKept) cleanup.move();
    return { outcome: { name, isSeed, ...measurements, ...(failure && { failure }) }, layer };
  }

  /** The request of a coding agent, which has the network and may write to every volume. */
  buildAgentRequest(job: CommandJob, layers: Layer[], upper: Layer): AgentStepRequest {
    const { view, grants, networkEnv } = this.options;
    return {
      directory: view.volumes[0]!.at,
      env: { ...view.env, ...networkEnv, ...grants.env, ...job.env, PATH: this.#searchPath },
      mounts: this.#addReadOnlyMounts(this.#listVolumeMounts(layers, upper.name, true)),
      whiteouts: this.#listWhiteouts(layers),
      memoryBytes: Math.max(job.limits.memoryMb, MIN_SEED_LIMITS.memoryMb) * 2 ** 20,
      diskBytes: MAX_DISK_BYTES,
    };
  }

  /** Returns a path that `command` names and that the seed's check wrote. */
  findCheckOutput(command: string): string | undefined {
    return this.#policies[0]!.findCheckOutput(command);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#supervisors[Symbol.asyncDispose]();
  }

  get #searchPath(): string {
    return joinSearchPaths(this.options.grants.env.PATH, this.options.view.env.PATH);
  }

  #listWhiteouts(layers: Layer[]): string[] {
    return layers.flatMap(({ name, deletedPaths = [] }) =>
      deletedPaths.map((path) => join(this.options.view.layersDirectory, name, "0", path)),
    );
  }

  #addReadOnlyMounts(volumeMounts: StepMount[]): StepMount[] {
    return [...volumeMounts, ...this.options.view.mounts].sort((a, b) => a.at.length - b.at.length);
  }

  /** A volume that the seed never wrote to is read-only for candidates, which is cheaper to mount. */
  #listVolumeMounts(layers: Layer[], upperName: string, isAllWritable: boolean): StepMount[] {
    const { volumes, layersDirectory } = this.options.view;
    return volumes.map(({ at, hostPath }, index) => {
      const names = layers.flatMap(({ name, volumeIndices }) => (volumeIndices.includes(index) ? name : []));
      const getPath = (name: string): string => join(layersDirectory, name, String(index));
      const isWritable = isAllWritable || !hostPath || this.#policies[index]!.isWritten;
      return {
        at,
        layers: [...names, ...(hostPath ? ["host"] : [])].map(getPath),
        upper: isWritable ? getPath(upperName) : null,
      };
    });
  }
}

function describeLimit(limit: StepReply["limit"]): JobFailure | undefined {
  if (limit === "disk") return { kind: "crash", message: "exceeded the limit on disk space" };
  if (limit === "crash") return { kind: limit, message: "stopped its supervisor" };
  return limit ? { kind: limit } : undefined;
}
