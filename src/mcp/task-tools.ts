// The tools that take a task: a directory, with an evolve.yaml or with the parameters of a repository task.

import { realpathSync } from "node:fs";
import { join } from "node:path";
import { type Static, type TObject, type TOptional, type TString, Type } from "@sinclair/typebox";
import { parseRequest } from "../contract/parse-request.js";
import { OneOf } from "../contract/primitives.js";
import { SubmitRequest } from "../contract/steering.js";
import type { SearchRequest } from "../contract/types.js";
import { describeProbe } from "../service/describe-probe.js";
import {
  checkOutCommit,
  readChangedFiles,
  resolveCommit,
  toCheckoutPath,
} from "../service/patch/revisions.js";
import { generateRunId } from "../service/task-request.js";
import { createEditableMatcher } from "../service/verify.js";
import type { RepositoryFlags } from "../tasks/repository.js";
import { getErrorMessage } from "../util/errors.js";
import { createTempDirectory } from "../util/files.js";
import { assertAllowedPaths } from "./access.js";
import { describeRun, describeVerification, waitForRun } from "./run-status.js";
import type { McpSession } from "./session.js";
import { type CallContext, defineInput, defineTool, RunId } from "./tool.js";

const { Optional } = Type;
const defineText = (description: string): TOptional<TString> => Optional(Type.String({ description }));
const defineCount = (minimum: number) => Type.Integer({ minimum, maximum: 9999 });
const defineSeconds = (description: string) => Optional(Type.Number({ exclusiveMinimum: 0, description }));

const TASK_FIELDS = {
  directory: defineText(
    "The project (default: the server's first directory). The other parameters replace the keys of its evolve.yaml, if it has one",
  ),
  sources: Optional(
    Type.Array(Type.String(), { description: "The editable files: paths or globs. Not tests or benchmarks" }),
  ),
  context: Optional(Type.Array(Type.String(), { description: "Files that a model proposer reads too" })),
  setup_command: defineText(
    "Runs once with the network, only if the user started the server with --allow-setup",
  ),
  build_command: defineText("Runs in sh -c, as the other commands do. Only its outputs are kept"),
  check_command: defineText("Must exit with 0, or the candidate is invalid"),
  eval_command: defineText("The workload that is measured, or that prints the metric"),
  metric: Optional(
    Type.Union([Type.String(), Type.Array(Type.String())], {
      description:
        'wall_time, cpu_time, max_rss, or a name that eval_command prints as "name: 1.5". Several objectives: ["wall_time", "size:minimize"]',
    }),
  ),
  direction: Optional(OneOf(["minimize", "maximize"], { description: "Required for a printed metric" })),
  statement: defineText("The goal, for a model proposer"),
  split: Optional(
    Type.Object(
      { rollout: defineCount(0), gate: defineCount(1), test: defineCount(0) },
      {
        description:
          "Counts of cases for feedback, for ranking and held out. eval_command gets their ids in SCIENCE_AGENT_SHARDS",
      },
    ),
  ),
  timeout: defineSeconds("Seconds for each command (default: from the seed's times)"),
};
const FLAG_PATTERN = new RegExp(`--(${Object.keys(TASK_FIELDS).join("|").replaceAll("_", "-")})\\b`, "g");

const Expansions = Optional(
  Type.Integer({ minimum: 1, description: "The most candidates in the whole run" }),
);
const VerifySeconds = defineSeconds("The time limit for verifying a noisy metric (default: 60)");

/** Restates the flags that an error names as the parameters that replace them. */
export function toParameterNames(message: string): string {
  return message.replace(FLAG_PATTERN, (_flag, name: string) => name.replace("-", "_"));
}

function toRepositoryFlags(input: Static<TObject<typeof TASK_FIELDS>>): RepositoryFlags {
  const { sources, context, metric, direction, statement, split, timeout } = input;
  return {
    ...{ sources, context, metric, direction, statement, timeout },
    setupCommand: input.setup_command,
    buildCommand: input.build_command,
    checkCommand: input.check_command,
    evalCommand: input.eval_command,
    split: split && { rolloutShards: split.rollout, gateShards: split.gate, testShards: split.test },
  };
}

/** Throws if the scoring can't rank programs. */
async function probeRequest(
  session: McpSession,
  request: SearchRequest,
  context: CallContext,
): Promise<string> {
  context.reportProgress("Scoring the seed and a degraded copy.");
  const result = await session.service.probe(request, context);
  const description = describeProbe(result, request);
  if (result.flat) throw new Error(description);
  return description;
}

const probeTask = defineTool({
  name: "probe_task",
  description:
    "Checks a task before a run: its commands must succeed in the sandbox, and must reject or score lower a degraded copy of the sources. Stores nothing.",
  input: defineInput(TASK_FIELDS),
  effect: "none",
  async execute(input, session, context) {
    await using temp = await createTempDirectory();
    const directory = session.resolveDirectory(input.directory);
    const task = await session.loadTask(directory, toRepositoryFlags(input), temp.path);
    return probeRequest(session, await session.buildRequest(task, "none", {}), context);
  },
});

const startRun = defineTool({
  name: "start_run",
  description:
    "Starts a run whose seed is the working tree as it is now, and returns once the seed is scored. The run continues in the background, and never writes to the project.",
  input: defineInput({
    ...TASK_FIELDS,
    proposer: Optional(
      OneOf(["none", "model", "tuner"], {
        description:
          "none (default): only what you submit is scored. model: the server's model proposes too. tuner: searches the numeric literals",
      }),
    ),
    expansions: Expansions,
    max_seconds: defineSeconds("Ends the search after this time"),
    verify_seconds: VerifySeconds,
    probe: Optional(Type.Boolean({ description: "false skips the probe, if probe_task has passed" })),
  }),
  effect: "run",
  async execute(input, session, context) {
    const { proposer = "none", expansions, max_seconds: maxTime, verify_seconds: verifyTime } = input;
    const flags = { ...toRepositoryFlags(input), maxTime, verifyTime };
    await using temp = await createTempDirectory();
    const task = await session.loadTask(session.resolveDirectory(input.directory), flags, temp.path);
    const request = await session.buildRequest(task, proposer, { expansions, maxTime, verifyTime });
    if (input.probe !== false) await probeRequest(session, request, context);
    const id = generateRunId(task);
    await session.startRun({ ...request, search_id: id });
    const proposerFlags = { none: { manual: true }, tuner: { tuner: true }, model: {} }[proposer];
    session.options.saveLaunch(session.service.settings, id, { ...flags, ...proposerFlags }, task);
    // The run has its own copy of the task only once it is seeded, so a cancellation must not end this wait.
    const waitContext = { ...context, signal: new AbortController().signal };
    return describeRun(session, await waitForRun(session, id, waitContext, (run) => run.candidates > 0));
  },
});

const resumeRun = defineTool({
  name: "resume_run",
  description:
    "Continues a run that was stopped, or suspended when this server exited, with the copy of the task that it started with.",
  input: defineInput({ run: RunId, expansions: Expansions }),
  effect: "run",
  async execute({ run: id, expansions }, session, context) {
    const { summary } = await session.openRun(id);
    const launch = session.options.loadLaunch(session.service.settings, id);
    if (!launch)
      throw new Error(`The run ${id} has no stored task. Resume it with the program that started it.`);
    const { manual, tuner, agent, maxTime, verifyTime } = launch.flags;
    if (agent) throw new Error(`The run ${id} has a coding agent. Resume it with: evolve run --resume ${id}`);
    const proposer = manual ? "none" : tuner || summary.models?.length === 0 ? "tuner" : "model";
    const request = await session.buildRequest(launch.task, proposer, {
      engine: summary.engine as SearchRequest["algorithm"],
      expansions: expansions ?? summary.expansionsPlanned,
      maxTime,
      verifyTime,
    });
    await session.startRun({ ...request, search_id: id });
    return describeRun(session, await waitForRun(session, id, context, (run) => run.candidates > 0));
  },
});

const verifyChange = defineTool({
  name: "verify_change",
  description:
    "Gives the verdict for one change, without a run. By default it compares the working tree with the git revision base, from which the tests and the benchmark are taken too. With patch or files, it compares that change with the working tree.",
  input: defineInput({
    ...TASK_FIELDS,
    base: defineText("A git revision (default: HEAD). Its checkout has no untracked or ignored files"),
    patch: defineText("A unified diff, with paths from the task's directory"),
    files: SubmitRequest.properties.files,
    verify_seconds: VerifySeconds,
  }),
  effect: "none",
  async execute(input, session, context) {
    const { patch, files, verify_seconds: verifyTime } = input;
    await using temp = await createTempDirectory();
    const directory = realpathSync(session.resolveDirectory(input.directory));
    const givenChange = patch === undefined && !files ? undefined : { patch, files };
    const base = input.base ?? (givenChange ? undefined : "HEAD");
    const from = base === undefined ? undefined : resolveCommit(directory, base, "base");
    const checkout = from === undefined ? undefined : checkOutCommit(directory, from, temp.path);
    const baseDirectory = toCheckoutPath(directory, checkout);
    const roots = checkout ? [realpathSync(baseDirectory)] : session.options.roots;
    const task = await session.loadTask(baseDirectory, toRepositoryFlags(input), temp.path, roots);
    const request = await session.buildRequest(task, "none", { verifyTime }, roots);
    const isEditable = createEditableMatcher(parseRequest(request, "probe").request);
    const isReadable = (path: string): boolean => {
      if (isEditable(path)) assertAllowedPaths([join(directory, path)], session.options.roots);
      return isEditable(path);
    };
    const change = givenChange ?? { files: readChangedFiles(directory, { from }, isReadable) };
    context.reportProgress("Measuring the base and the change.");
    const verification = await session.service.verify({ request, ...change }, context).catch((error) => {
      if (!checkout) throw error;
      throw new Error(
        `${getErrorMessage(error)}\nThe seed is a checkout of ${base}, without untracked or ignored files. If the commands need those, undo the change in the working tree, and pass it as patch.`,
      );
    });
    return describeVerification(verification);
  },
});

export const TASK_TOOLS = [probeTask, startRun, resumeRun, verifyChange];
