import type { Stats } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { CommandJob, StepName, StepOutcome } from "../../core/sandbox.js";
import { removeTree } from "../../storage/disk.js";
import { FatalRunError } from "../../util/errors.js";
import { sha256 } from "../../util/hash.js";
import { type Layer, LayerStore } from "./layers.js";
import { SharedCache } from "./shared-cache.js";
import { type AgentStepRequest, type SeedOptions, StepRunner, type StepSession } from "./step-runner.js";
import type { View } from "./view.js";

/** A large seed takes long to remove, which must not delay the exit. */
export const REMOVAL_TIMEOUT_MS = 300;
const MAX_IDLE_BUILDS = 16;
/** Longer than a tick of the clock that file systems use. */
const MTIME_RESOLUTION_MS = 12;

/** A candidate that has been built and checked. */
interface Build extends AsyncDisposable {
  steps: StepOutcome[];
  /** Topmost first, down to the snapshot. */
  layers: Layer[];
}

/** A private, writable copy of a built candidate, in which a coding agent runs. */
export interface Workspace extends AsyncDisposable {
  view: View;
  request: AgentStepRequest;
  /** On the host. It receives the writes to each volume, in a subdirectory named by the volume's index. */
  upperDirectory: string;
  /** Returns the status of a project file before any write. */
  findFile(path: string): Stats | undefined;
  /** Whether `path` is a file that no candidate contains, such as a build output. */
  isGenerated(path: string): boolean;
}

export function hasFailed(steps: StepOutcome[]): boolean {
  return steps.some(({ exitCode, failure }) => exitCode !== 0 || failure);
}

/** A repository's built seed, on whose layers its candidates are built and evaluated. */
export class Seed implements AsyncDisposable {
  readonly steps: StepOutcome[] = [];
  readonly #layers: Layer[] = [{ name: "base", volumeIndices: [0, 1] }];
  readonly #layerStore: LayerStore;
  readonly #runner: StepRunner;
  readonly #builds = new SharedCache<Build>({
    maxIdleCount: MAX_IDLE_BUILDS,
    isReusable: ({ steps }) => !hasFailed(steps),
  });

  constructor(private readonly options: SeedOptions) {
    this.#layerStore = new LayerStore(options.root, options.snapshot);
    this.#runner = new StepRunner(options, this.#layerStore);
  }

  /** Runs each of the job's commands on the seed, up to the first that fails. */
  async prepare(job: CommandJob, session: StepSession, signal: AbortSignal): Promise<void> {
    const runSeedStep = async (name: StepName): Promise<void> => {
      if (!job.commands[name] || hasFailed(this.steps)) return;
      const { outcome, layer } = await this.#runner.runStep(name, job, "seed", this.#layers, session, signal);
      this.steps.push(outcome);
      this.#layers.unshift(layer);
    };
    await runSeedStep("setup");
    // The sources become the newest files, so that the seed's build writes all that a candidate's will.
    if (job.commands.setup) await sleep(MTIME_RESOLUTION_MS);
    const sourceMtime = Date.now() / 1000 - (job.commands.setup ? 0 : 1);
    const sources = job.sources.map((path): [string, Buffer | null] => [
      path,
      this.options.snapshot.readFile(path) ?? null,
    ]);
    this.#layers.unshift(
      this.#layerStore.writeLayer(
        sources.filter(([, content]) => content),
        sourceMtime,
      ),
    );
    for (const name of ["build", "check", "eval"] as const) await runSeedStep(name);
    const checkOutput = this.#runner.findCheckOutput(job.commands.eval ?? "");
    if (checkOutput && !this.steps.some(({ name, exitCode }) => name === "check" && exitCode !== 0))
      throw new FatalRunError(
        `The eval command uses ${checkOutput}, which the check command writes, but what a candidate's check writes is discarded. Create it in --build-command.`,
      );
    // A changed file must be newer than every output. Python's bytecode cache compares whole seconds.
    await sleep(Math.max(0, Math.floor(sourceMtime + 1) * 1000 - Date.now()) + MTIME_RESOLUTION_MS);
  }

  async runJob(job: CommandJob, session: StepSession, signal: AbortSignal): Promise<StepOutcome[]> {
    if (hasFailed(this.steps)) return this.steps;
    using leases = new DisposableStack();
    const { steps, layers } = await this.#getBuild(job, session, leases, signal);
    if (hasFailed(steps) || !job.evalEnv || !job.commands.eval) return steps;
    return [
      ...steps,
      (await this.#runner.runStep("eval", job, "candidate", layers, session, signal)).outcome,
    ];
  }

  /** Builds the job's candidate, and adds `files` to a copy of it. The copy takes over `leases`. */
  async openWorkspace(
    job: CommandJob,
    files: Record<string, string | null>,
    session: StepSession,
    leases: DisposableStack,
    signal: AbortSignal,
  ): Promise<Workspace> {
    const build = await this.#getBuild(job, session, leases, signal);
    const layers = [this.#layerStore.writeLayer(Object.entries(files)), ...build.layers];
    const upper = this.#layerStore.createLayer();
    const findFile = (path: string): Stats | undefined => this.#layerStore.findFile(layers, path);
    const resources = leases.move();
    return {
      view: this.options.view,
      request: this.#runner.buildAgentRequest(job, layers, upper),
      upperDirectory: this.#layerStore.getPath(upper),
      findFile,
      isGenerated: (path) => !job.sources.includes(path) && findFile(path)?.isFile() === true,
      [Symbol.asyncDispose]: async () => {
        using _resources = resources;
        await Promise.all([upper, layers[0]!].map((layer) => this.#layerStore.removeLayer(layer)));
      },
    };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([this.#builds, this.#runner].map((each) => each[Symbol.asyncDispose]()));
    await this.#layerStore.waitForRemovals();
    await removeTree(this.options.root, REMOVAL_TIMEOUT_MS);
  }

  async #getBuild(
    job: CommandJob,
    session: StepSession,
    leases: DisposableStack,
    signal: AbortSignal,
  ): Promise<Pick<Build, "steps" | "layers">> {
    const changes = Object.entries(job.changes).sort(([a], [b]) => (a < b ? -1 : 1));
    if (changes.length === 0)
      return {
        steps: this.steps.filter(({ name }) => name === "build" || name === "check"),
        layers: this.#layers,
      };
    const key = sha256(JSON.stringify(changes));
    return this.#builds.get(
      key,
      (buildSignal) => this.#buildCandidate(job, session, buildSignal),
      leases,
      signal,
    );
  }

  async #buildCandidate(job: CommandJob, session: StepSession, signal: AbortSignal): Promise<Build> {
    await using resources = new AsyncDisposableStack();
    const layers = [...this.#layers];
    const addLayer = (layer: Layer): number =>
      layers.unshift(resources.adopt(layer, () => this.#layerStore.removeLayer(layer)));
    addLayer(this.#layerStore.writeLayer(Object.entries(job.changes)));
    const steps: StepOutcome[] = [];
    for (const name of ["build", "check"] as const) {
      if (!job.commands[name] || hasFailed(steps)) continue;
      const { outcome, layer } = await this.#runner.runStep(name, job, "candidate", layers, session, signal);
      steps.push(outcome);
      if (name === "build") addLayer(layer);
    }
    return Object.assign(resources.move(), { steps, layers });
  }
}
