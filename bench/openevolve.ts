import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { readSettings } from "../src/config/settings.js";
import {
  delayResponses,
  formatEditResponse,
  type MockModelServer,
  type ModelResponder,
  withMockModel,
} from "./model.js";
import { installPeer } from "./peer-environment.js";
import { type BenchmarkProcess, measurePeakMemory, spawnProcess, withTempDirectory } from "./processes.js";
import { assertCount, getElapsedSeconds } from "./scenario.js";
import type { BenchmarkJob } from "./search.js";
import { formatWorkloadProgram, STATEMENT } from "./workloads.js";

/** Runs the candidate in OpenEvolve's own process, the cheapest way, and records its serial number. */
const EVALUATOR = `import os

SEEN = os.open("seen.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

def evaluate(program_path):
    scope = {}
    with open(program_path) as program:
        exec(program.read(), scope)
    score, serial = scope["solve"]()
    os.write(SEEN, b"%d\\n" % serial)
    return {"combined_score": score}
`;

export interface OpenEvolveRunResult {
  /** "OpenEvolve" and its version. */
  name: string;
  seconds: number;
  secondsFromFirstCall: number;
  /** Sampled only if the job has `delays`: otherwise sampling would take CPU from the run. */
  peakMib?: number;
}

/** What `openevolve-run` reads. `config` overrides its defaults. */
interface OpenEvolveRunConfig {
  seed: string;
  evaluator: string;
  statement: string;
  config: object;
  flags: string[];
}

let installation: ReturnType<typeof installPeer> | undefined;

/** One `openevolve-run` on a Python job. Throws unless every candidate was evaluated and added to its database. */
export function runOpenEvolve(job: BenchmarkJob): Promise<OpenEvolveRunResult> {
  const name = installOpenEvolve();
  return withMockModel(delayResponses(createEditResponder(job), job.delays), (model) =>
    withTempDirectory(async (directory) => {
      const start = performance.now();
      const child = launchOpenEvolve(createRunConfig(job), model, directory);
      const memory = job.delays && measurePeakMemory(child.pid, child.exited);
      await assertSuccess(child);
      const times = {
        seconds: getElapsedSeconds(start),
        secondsFromFirstCall: getElapsedSeconds(model.firstCallAt),
      };
      verifyRun(directory, child, job);
      return { name, ...times, peakMib: await memory };
    }),
  );
}

/** Installs it at the first call, and returns "OpenEvolve" and its version. */
function installOpenEvolve(): string {
  installation ??= installLatestVersion();
  return `OpenEvolve ${installation.version}`;
}

function launchOpenEvolve(
  task: OpenEvolveRunConfig,
  model: MockModelServer,
  directory: string,
): BenchmarkProcess {
  const config = {
    llm: { api_base: model.baseUrl, api_key: "unused", primary_model: "loopback" },
    prompt: { system_message: task.statement },
    ...task.config,
  };
  writeFileSync(join(directory, "config.yaml"), stringify(config));
  writeFileSync(join(directory, "seed.py"), task.seed);
  writeFileSync(join(directory, "evaluator.py"), task.evaluator);
  const args = ["seed.py", "evaluator.py", "--config", "config.yaml", ...task.flags];
  const env = { TMPDIR: directory, no_proxy: "127.0.0.1" };
  return spawnProcess(join(installation!.binDirectory, "openevolve-run"), args, directory, env);
}

async function assertSuccess(child: BenchmarkProcess): Promise<void> {
  if ((await child.exited) !== 0) throw new Error(`OpenEvolve failed:\n${child.readOutput().slice(-2000)}`);
}

function installLatestVersion(): ReturnType<typeof installPeer> {
  const peer = installPeer(["openevolve", "scipy"], readSettings().python);
  // This warms the file cache, so that its first timed start is not a cold one.
  execFileSync(join(peer.binDirectory, "python"), ["-c", "import openevolve.cli, scipy.optimize"]);
  return peer;
}

/** By default OpenEvolve asks for an edit of the parent, which is the last program in its prompt. */
function createEditResponder({ workload, scores }: BenchmarkJob): ModelResponder {
  return (serial, body) => {
    const text = body();
    const start = text.lastIndexOf("def solve()");
    const parent = text.slice(start, text.indexOf("]", start) + 1);
    return formatEditResponse(parent, workload.formatLine(scores(serial), serial));
  };
}

function createRunConfig({ workload, scores, workers, count }: BenchmarkJob): OpenEvolveRunConfig {
  return {
    seed: formatWorkloadProgram(workload, scores, 0),
    evaluator: EVALUATOR,
    statement: STATEMENT,
    config: { evaluator: { parallel_evaluations: workers } },
    flags: ["--iterations", String(count)],
  };
}

function verifyRun(directory: string, child: BenchmarkProcess, { count }: BenchmarkJob): void {
  const serials = readFileSync(join(directory, "seen.txt"), "utf8").split("\n").map(Number);
  assertCount("distinct candidates run by OpenEvolve", new Set(serials.filter(Boolean)).size, count);
  const completedIterations = new Set(child.readOutput().match(/Iteration \d+: Program /g));
  assertCount("iterations completed by OpenEvolve", completedIterations.size, count);
}
