import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { readSettings } from "../../src/config/settings.js";
import { sha256 } from "../../src/util/hash.js";
import { installPeer } from "../peer-environment.js";
import { spawnProcess, withTempDirectory } from "../processes.js";
import { startMeter } from "./meter.js";
import { formatObjectiveModule, formatProgram, STATEMENT } from "./tasks.js";
import { isBudgetExhausted, type QualityTrial, type Searcher, type TrialResult } from "./trial.js";

/** Reports a failure as the peers' examples do. If it raised, they would sleep and retry. */
const EVALUATOR = `from pathlib import Path
from objective import score

def evaluate(program_path):
    scope = {}
    try:
        exec(Path(program_path).read_text(), scope)
        return {"combined_score": score(scope["solve"]())}
    except Exception as error:
        return {"combined_score": 0.0, "error": str(error)}
`;
const TARGET_MARKER = "target-reached";
const MODEL_NAME = "metered";
/** The meter ends a search before this. */
const MAX_ITERATIONS = "100000";

/** Returns a peer's command line, and its config.yaml beyond the defaults. */
type ConfigurePeer = (baseUrl: string, seed: number) => { command: string[]; config?: object };

/** Each function installs its peer. SkyDiscover needs `legacyPython`, a Python below 3.14. */
export const PEERS: Record<string, (legacyPython: string) => Searcher> = {
  adaevolve(legacyPython) {
    const { version, binDirectory } = installPeer(["skydiscover"], legacyPython);
    return createPeer(`SkyDiscover ${version}`, (api_base, seed) => {
      // Each of these lists, and the monitor's summary, otherwise defaults to a hosted provider.
      const models = [{ name: MODEL_NAME, api_base, api_key: "unused" }];
      return {
        command: [join(binDirectory, "skydiscover-run"), ...PEER_ARGUMENTS],
        config: {
          ...createCommonConfig(seed),
          language: "python",
          llm: { api_base, api_key: "unused", models, evaluator_models: models, guide_models: models },
          monitor: { enabled: false, summary_api_base: api_base },
          search: { type: "adaevolve" },
        },
      };
    });
  },
  openevolve() {
    const { version, binDirectory } = installPeer(["openevolve"], readSettings().python);
    return createPeer(`OpenEvolve ${version}`, (api_base, seed) => ({
      command: [join(binDirectory, "openevolve-run"), ...PEER_ARGUMENTS],
      config: {
        ...createCommonConfig(seed),
        llm: { api_base, api_key: "unused", primary_model: MODEL_NAME },
      },
    }));
  },
  "best-of-n": () => createSamplingPeer("best-of-n"),
  independent: () => createSamplingPeer("independent"),
};

const PEER_ARGUMENTS = ["seed.py", "evaluator.py", "--config", "config.yaml", "--iterations", MAX_ITERATIONS];

/** Checkpoints only take time. */
function createCommonConfig(seed: number): object {
  return {
    random_seed: seed,
    checkpoint_interval: Number(MAX_ITERATIONS),
    prompt: { system_message: STATEMENT },
  };
}

function createSamplingPeer(method: string): Searcher {
  const script = join(import.meta.dirname, "sampling.py");
  return createPeer(`${method} ${sha256(readFileSync(script)).slice(0, 8)}`, (baseUrl) => ({
    command: [readSettings().python, script, method, baseUrl, STATEMENT],
  }));
}

function createPeer(version: string, configurePeer: ConfigurePeer): Searcher {
  return { version, search: (trial) => withTempDirectory((path) => runPeer(configurePeer, trial, path)) };
}

/** A peer evaluates each response before its next call, so the meter stops it at the call after the target. */
async function runPeer(
  configurePeer: ConfigurePeer,
  trial: QualityTrial,
  directory: string,
): Promise<TrialResult> {
  const { task, seed, completeChat } = trial;
  const markerPath = join(directory, TARGET_MARKER);
  using meter = await startMeter(
    completeChat,
    (cost) => existsSync(markerPath) || isBudgetExhausted(trial, cost),
  );
  const { command, config } = configurePeer(meter.baseUrl, seed);
  const files = {
    "config.yaml": stringify(config ?? {}),
    "seed.py": formatProgram(task.start),
    "evaluator.py": EVALUATOR,
    "objective.py": `${formatObjectiveModule(task)}
def score(entries, compute_score=score):
    value = compute_score(entries)
    if value >= ${task.target}:
        open(${JSON.stringify(markerPath)}, "w").close()
    return value
`,
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(directory, name), text);
  // `timeout` starts a process group, so that one signal ends the peer's workers too.
  const child = spawnProcess("timeout", ["1d", ...command], directory, {
    TMPDIR: directory,
    no_proxy: "127.0.0.1",
    OPENAI_API_BASE: meter.baseUrl,
    OPENAI_BASE_URL: meter.baseUrl,
    OPENAI_API_KEY: "unused",
    OPENBLAS_NUM_THREADS: "1",
  });
  try {
    await Promise.race([meter.stopped, child.exited]);
    if (!child.isRunning()) throw new Error(`${command[0]} ended early:\n${child.readOutput().slice(-2000)}`);
  } finally {
    if (child.isRunning()) process.kill(-child.pid, "SIGKILL");
    await child.exited;
  }
  return { ...meter.costs.at(-1)!, hasReachedTarget: existsSync(markerPath) };
}
