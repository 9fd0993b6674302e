import { EventEmitter } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Settings } from "../../config/settings.js";
import { toRunConfig } from "../../config/to-run-config.js";
import { parseRequest } from "../../contract/parse-request.js";
import type { StepOutcome } from "../../core/sandbox.js";
import { LocalSandboxPool } from "../../sandbox/local-pool.js";
import { listOmittedPaths } from "../../service/directories.js";
import { type ActivityEmitter, openScoring, requireSandbox } from "../../service/scoring.js";
import { buildTaskRequest } from "../../service/task-request.js";
import { InputStore } from "../../storage/inputs.js";
import type { RepositoryFlags } from "../../tasks/repository.js";
import { loadTask } from "../../tasks/task.js";
import { getErrorMessage } from "../../util/errors.js";
import { formatNumber } from "../../util/text.js";
import { createProcessTempDirectory } from "../files.js";
import { printError } from "../terminal.js";
import type { DoctorCheckResult } from "./doctor.js";

/**
 * Runs a task's commands on its seed, in the sandbox, and reports each. Without `location`, it checks the working
 * directory only if that is a repository task.
 */
export async function checkTask(
  location: string | undefined,
  flags: RepositoryFlags,
  settings: Settings,
): Promise<DoctorCheckResult[]> {
  if (!location && !flags.sources && !existsSync("evolve.yaml")) return [];
  const temporaryDirectory = createProcessTempDirectory();
  const steps = new Map<string, StepOutcome>();
  const activity: ActivityEmitter = new EventEmitter();
  activity.on("job", (_runtime, outcome) => {
    for (const step of outcome.steps ?? []) steps.set(step.name, step);
  });
  const inputs = new InputStore(temporaryDirectory);
  const { signal } = new AbortController();
  let result: DoctorCheckResult;
  try {
    const task = await loadTask(location ?? ".", temporaryDirectory, flags);
    if (!task.isRepository && (!location || task.plan.judge)) return [];
    const request = buildTaskRequest(task, {}, 1);
    const { scoring } = toRunConfig(parseRequest(request, "probe").request);
    // The default data directory may be inside the project.
    const envDir = task.isRepository ? join(temporaryDirectory, "environments") : settings.envDir;
    await using sandboxes = await LocalSandboxPool.open(
      { ...settings, dataDir: temporaryDirectory, envDir },
      inputs,
    );
    using leases = new DisposableStack();
    requireSandbox(sandboxes, scoring);
    const options = { omit: listOmittedPaths(request), log: printError };
    const domain = await openScoring(
      { settings, inputs, sandboxes, activity },
      scoring,
      options,
      signal,
      leases,
    );
    await domain.prepare(printError, signal);
    const { aggregate } = await domain.evaluate(domain.seed, domain.cases.gate, signal);
    if (!aggregate.ok) throw new Error(aggregate.error);
    const values = Object.entries(aggregate.values).map(([name, value]) => `${name} ${formatNumber(value)}`);
    result = { name: "Task", status: "ok", detail: `the seed has ${values.join(", ")}` };
  } catch (error) {
    result = { name: "Task", status: "fail", detail: getErrorMessage(error).trim() };
  } finally {
    await inputs.close();
  }
  return [...steps.values().map(describeStep), result];
}

function describeStep({ name, exitCode, failure, wallSeconds }: StepOutcome): DoctorCheckResult {
  const problem = failure?.kind ?? (exitCode === 0 ? undefined : `exit status ${exitCode}`);
  return {
    name: `${name}_command`,
    status: problem ? "fail" : "ok",
    detail: `${problem ?? "succeeded"}, in ${wallSeconds.toFixed(2)} s`,
  };
}
