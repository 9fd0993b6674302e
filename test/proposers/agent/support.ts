import { join } from "node:path";
import { onTestFinished } from "vitest";
import { loadTask, openService } from "../../../src/service/library.js";
import { createTempDirectory, indexEventsByType } from "../../support/service.js";

/** A project whose metric is the number in src/cost.txt, which its build copies. */
export const PROJECT_FILES = {
  "src/cost.txt": "10\n",
  "src/unused.txt": "unused\n",
  "bench.sh": 'echo "cases $SCIENCE_AGENT_SHARDS"; echo "cost: $(cat built.txt)"\n',
  "cases/held-out.txt": "held out\n",
};
const PROJECT_SETTINGS = {
  sources: ["src"],
  buildCommand: "cp src/cost.txt built.txt",
  evalCommand: "sh bench.sh",
  metric: "cost",
  direction: "minimize",
};

/** Opens a service whose only agent, named "agent", runs `command`. */
export function openAgentService(command, agentEnv = {}) {
  const dataDir = join(createTempDirectory(), "data");
  const service = openService({ dataDir, settings: { agents: [`agent=${command}`], agentEnv, slots: 2 } });
  onTestFinished(() => service[Symbol.asyncDispose]());
  const run = async (request) =>
    indexEventsByType(await Array.fromAsync(service.search({ search_id: "run", ...request })));
  const readTranscript = async (index) => (await service.node("run", index, { transcript: true })).transcript;
  return { service, dataDir, run, readTranscript };
}

export async function loadProject({ agents = {}, options = {}, ...overrides } = {}) {
  const directory = createTempDirectory(PROJECT_FILES);
  const task = await loadTask(directory, {
    ...PROJECT_SETTINGS,
    agents: { names: ["agent"], ...agents },
    expansions: 1,
    workers: 1,
    options: { minimal_patch: false, ...options },
    ...overrides,
  });
  onTestFinished(() => task[Symbol.asyncDispose]());
  return { directory, request: task.request };
}
