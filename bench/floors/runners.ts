// One search through each interface. A command and a library call include their process's start; a server does not.
import { writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { openService } from "../../src/service/library.js";
import { type BenchmarkService, withService } from "../service.js";
import { withWorkers } from "../workers.js";
import { createServiceEnv, measureBaselineScript, measureCost, measureEvolve, type Timed } from "./case.js";
import { withMcpServer } from "./mcp.js";
import type { SearchRunner } from "./search.js";
import { WORKER_COUNT } from "./tasks.js";

export const runViaHttp: SearchRunner = ({ request, dataDir }) =>
  withService((service) => measureRun(service, request), createServiceEnv(dataDir));

export const runViaCli: SearchRunner = async ({ task, count, engine, dataDir, modelUrl, agent }) => {
  const proposer = agent ? ["--agent", agent] : modelUrl ? formatModelFlags(modelUrl) : ["--tuner"];
  const plan = ["--expansions", `${count}`, "--workers", `${WORKER_COUNT}`, "--engine", engine, ...proposer];
  const timed = await measureEvolve(dataDir, "run", task.directory, "--json", "--no-probe", ...plan);
  return { ...timed, value: timed.value.replace(/^[^{].*/gm, "") };
};

const runViaLibrary: SearchRunner = ({ request, dataDir }) => {
  writeFileSync(`${dataDir}.json`, JSON.stringify(request));
  return measureBaselineScript("../library.mjs", "search", `${dataDir}.json`, dataDir);
};

/** `start_run`, then `get_run` until the run has ended. */
const runViaMcp: SearchRunner = ({ task, count, dataDir, modelUrl }) =>
  withMcpServer(
    dataDir,
    [task.directory, ...(modelUrl ? formatModelFlags(modelUrl) : [])],
    async ({ callTool, pid }) => {
      const timed = await measureCost(async () => {
        const input = { proposer: modelUrl ? "model" : "tuner", expansions: count, probe: false };
        let status = await callTool("start_run", input);
        const run = /^Run: (\S+)/.exec(status)![1]!;
        while (status.includes("Status: running"))
          status = await callTool("get_run", { run, wait_seconds: 30 });
        return run;
      }, pid);
      await using service = openService({ dataDir });
      const lines = await Array.fromAsync(service.events(timed.value), (record) => JSON.stringify(record));
      return { ...timed, value: lines.join("\n") };
    },
  );

/** One worker has all the cores. */
const runViaQueue: SearchRunner = ({ request, dataDir }) =>
  withWorkers({ count: 1, slots: availableParallelism(), dataDir }, (service) =>
    measureRun(service, request),
  );

export const RUNNERS = {
  CLI: runViaCli,
  HTTP: runViaHttp,
  library: runViaLibrary,
  MCP: runViaMcp,
  queue: runViaQueue,
};

export function measureRun(service: BenchmarkService, request: object): Promise<Timed<string>> {
  return measureCost(() => service.post("/runs", request), service.pid);
}

function formatModelFlags(modelUrl: string): string[] {
  return ["--model", "any", "--base-url", modelUrl];
}
