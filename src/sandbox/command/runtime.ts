import { randomUUID } from "node:crypto";
import { mkdirSync, realpathSync } from "node:fs";
import { isAbsolute, join, normalize } from "node:path";
import type { Settings } from "../../config/settings.js";
import { findPathError } from "../../core/candidate.js";
import { type CommandJob, type JobOutcome, OUTPUT_TAIL_BYTES } from "../../core/sandbox.js";
import { removeTree } from "../../storage/disk.js";
import { InputStore } from "../../storage/inputs.js";
import { Snapshot } from "../../storage/snapshot.js";
import { createSnapshot } from "../../storage/snapshot-writer.js";
import { FatalRunError } from "../../util/errors.js";
import { sha256 } from "../../util/hash.js";
import { isWithinAny } from "../../util/paths.js";
import { type AgentJob, AgentProcess } from "../agent/process.js";
import { listAgentPaths } from "../agent/programs.js";
import type { BubblewrapSandbox } from "../bubblewrap.js";
import { inspectInterpreter } from "../python/interpreter.js";
import { redactSecrets } from "../secrets.js";
import { type AcquireSlot, SlotScheduler, Tenant } from "../slots.js";
import { findToolchain } from "../toolchain.js";
import { openUserDirectory } from "../user-directory.js";
import { extractSnapshot } from "./layers.js";
import { explainMissingResource } from "./missing-tools.js";
import { hasFailed, REMOVAL_TIMEOUT_MS, Seed } from "./seed.js";
import { SharedCache } from "./shared-cache.js";
import type { StepSession } from "./step-runner.js";
import { createSandboxedView, createUnsandboxedView, listDependencyDirectories } from "./view.js";

/** A worker does not track runs, so it keeps their seeds for a time. */
const SEED_CACHE_LIMITS = { maxIdleCount: 4, idleTimeoutMs: 30 * 60_000 };
/** How much of a failed step's output is searched for a missing tool. */
const ADVICE_CHARS = 4000;

/** Runs command jobs: in `bubblewrap`, or without it if the operator has chosen `--sandbox none`. */
export class CommandRuntime implements AsyncDisposable {
  readonly #seeds = new SharedCache<Seed>({
    ...SEED_CACHE_LIMITS,
    isReusable: ({ steps }) => !hasFailed(steps),
  });
  /** Holds the seeds' directories, which a later process removes if this one is killed. */
  readonly #store: InputStore;
  /** The keys of the seeds that each session retains. */
  readonly #retainedKeys = new WeakMap<DisposableStack, Set<string>>();
  /** Without a sandbox, all steps of a seed share one directory. */
  readonly #copySlots = new SlotScheduler(1);
  /** Its snapshot stays in `inputs` until that store closes. */
  #emptyJob: CommandJob | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly inputs: InputStore,
    private readonly bubblewrap: BubblewrapSandbox | undefined,
  ) {
    // A copy below the data directory could be inside the user's repository, which tools would then find.
    this.#store = new InputStore(settings.buildDir ?? (bubblewrap ? settings.dataDir : openUserDirectory()));
  }

  /** The job's seed stays prepared until `sessionLeases` is disposed. */
  async run(
    job: CommandJob,
    poolSession: StepSession,
    sessionLeases: DisposableStack,
    signal: AbortSignal,
  ): Promise<JobOutcome> {
    validatePaths(job);
    const session = this.bubblewrap
      ? poolSession
      : { ...poolSession, acquireSlot: this.#serializeSteps(poolSession.acquireSlot) };
    using leases = new DisposableStack();
    const seed = await this.#getSeed(job, session, leases, sessionLeases, signal);
    const steps = await seed.runJob(job, session, signal);
    const { failure, stdout = "", stderr = "", wallSeconds = 0 } = steps.at(-1) ?? {};
    const outcome: JobOutcome = {
      steps,
      stdout: stdout.slice(-OUTPUT_TAIL_BYTES),
      stderr,
      seconds: wallSeconds,
      ...(failure && { failure }),
    };
    return redactSecrets(this.bubblewrap ? outcome : { ...outcome, unsandboxed: true }, this.settings.grants);
  }

  /** Only the parent's build takes a slot, since an agent mostly waits for its model. */
  async startAgent(
    agentJob: AgentJob,
    session: StepSession,
    sessionLeases: DisposableStack,
    signal: AbortSignal,
  ): Promise<AgentProcess> {
    const job = agentJob.repository ?? (await this.#getEmptyJob(signal));
    validatePaths({ ...job, changes: { ...agentJob.sources, ...agentJob.otherFiles } });
    using leases = new DisposableStack();
    const seed = await this.#getSeed(job, session, leases, sessionLeases, signal);
    await using cleanup = new AsyncDisposableStack();
    const workspace = cleanup.use(
      await seed.openWorkspace(job, agentJob.otherFiles, session, leases, signal),
    );
    const agentProcess = new AgentProcess(agentJob, workspace);
    cleanup.move();
    return agentProcess;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#seeds[Symbol.asyncDispose]();
    await this.#store.close(REMOVAL_TIMEOUT_MS);
  }

  async #getSeed(
    job: CommandJob,
    session: StepSession,
    leases: DisposableStack,
    sessionLeases: DisposableStack,
    signal: AbortSignal,
  ): Promise<Seed> {
    const key = sha256(JSON.stringify([job.inputs, job.directory, job.sources, job.commands, job.env]));
    const seed = await this.#seeds.get(
      key,
      (seedSignal) => this.#prepareSeed(job, session, seedSignal),
      leases,
      signal,
    );
    const retainedKeys = this.#retainedKeys.getOrInsertComputed(sessionLeases, () => new Set());
    if (!sessionLeases.disposed && !retainedKeys.has(key)) this.#seeds.retain(key, sessionLeases);
    retainedKeys.add(key);
    return seed;
  }

  /** The job of an empty project, for an agent whose task is not a repository. */
  async #getEmptyJob(signal: AbortSignal): Promise<CommandJob> {
    if (this.#emptyJob) return this.#emptyJob;
    const directory = "/workspace";
    const emptyDirectory = join(this.#store.open(), "empty");
    mkdirSync(emptyDirectory, { recursive: true });
    const options = { mountPoint: directory, excludedPaths: [], include: [], isCredential: () => false };
    const { hash } = await createSnapshot(emptyDirectory, options, this.inputs, signal);
    const job = { directory, sources: [], commands: {}, changes: {}, env: {}, isTimed: false, randomSeed: 0 };
    this.#emptyJob = { ...job, runtime: "command", inputs: hash, limits: { seconds: 0, memoryMb: 0 } };
    return this.#emptyJob;
  }

  async #prepareSeed(job: CommandJob, session: StepSession, signal: AbortSignal): Promise<Seed> {
    const { settings, bubblewrap } = this;
    const { directory } = job;
    const { grants } = settings;
    const root = join(realpathSync(this.#store.open()), randomUUID());
    await using cleanup = new AsyncDisposableStack();
    cleanup.defer(() => removeTree(root, REMOVAL_TIMEOUT_MS));
    const snapshot = new Snapshot(job.inputs, this.inputs.getPath(job.inputs));
    const [inspection, extraction] = [
      inspectInterpreter(settings.python, signal),
      extractSnapshot(snapshot, join(root, "base/0"), signal),
    ];
    await Promise.allSettled([inspection, extraction]);
    signal.throwIfAborted();
    const [{ interpreter, paths }] = await Promise.all([inspection, extraction]);
    const toolchain = findToolchain(
      settings.toolchain ? process.env : {},
      [settings.dataDir, settings.candidateDir, root],
      listDependencyDirectories(directory, snapshot),
    );
    for (const path of listAgentPaths(settings.agents))
      if (!isWithinAny(path, toolchain.paths)) toolchain.paths.push(path);
    const options = {
      root,
      directory,
      snapshot,
      hasSetup: job.commands.setup !== undefined,
      toolchain,
      grants,
      python: { executable: interpreter.executable, paths },
    };
    const view = bubblewrap ? createSandboxedView(bubblewrap, options) : await createUnsandboxedView(options);
    const seed = cleanup.use(new Seed({ root, snapshot, view, grants, networkEnv: toolchain.networkEnv }));
    await seed.prepare(job, session, signal);
    if (hasFailed(seed.steps)) {
      const step = seed.steps.at(-1)!;
      const visiblePaths = [directory, ...toolchain.paths, ...grants.mounts.map(({ at }) => at)];
      const isVisible = (path: string): boolean =>
        !bubblewrap || bubblewrap.isExposed(path) || isWithinAny(path, visiblePaths);
      const advice = explainMissingResource(
        `${step.stdout.slice(-ADVICE_CHARS)}\n${step.stderr.slice(-ADVICE_CHARS)}`,
        isVisible,
      );
      if (advice) step.stderr = `${step.stderr.trimEnd()}\n${advice}`;
    }
    cleanup.move();
    return seed;
  }

  #serializeSteps(acquirePoolSlot: AcquireSlot): AcquireSlot {
    return async (isExclusive, signal) => {
      using slots = new DisposableStack();
      slots.defer(await this.#copySlots.acquire(new Tenant(), false, signal));
      const { env } = slots.use(await acquirePoolSlot(isExclusive, signal));
      return Object.assign(slots.move(), { env });
    };
  }
}

/** A worker receives jobs over the network, and writes their paths outside any sandbox. */
function validatePaths({ directory, sources, changes }: CommandJob): void {
  if (!isAbsolute(directory) || normalize(directory) !== directory || directory.endsWith("/"))
    throw new FatalRunError(
      `The task's directory must be a normalized absolute path other than /, not ${directory}.`,
    );
  for (const path of [...sources, ...Object.keys(changes)]) {
    const error = findPathError({ files: { [path]: "" } });
    if (error) throw new FatalRunError(error);
  }
}
