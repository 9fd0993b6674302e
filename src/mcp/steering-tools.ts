import { Type } from "@sinclair/typebox";
import { HintRequest, SubmitRequest } from "../contract/steering.js";
import { listChanges } from "../core/candidate.js";
import { MetricFormatter } from "../core/metric-formatter.js";
import { formatFront, formatObjectiveValues } from "../service/format-front.js";
import type { RunResults } from "../service/run-results.js";
import { readWorkingCandidate } from "../service/working-tree.js";
import { truncateMiddle } from "../util/text.js";
import { describeRun, waitForRun } from "./run-status.js";
import type { McpSession } from "./session.js";
import { defineInput, defineTool, joinLines, RunId } from "./tool.js";

const MAX_DIAGNOSTICS_LENGTH = 4000;
const { files, patch, summary } = SubmitRequest.properties;

const submitCandidate = defineTool({
  name: "submit_candidate",
  description:
    "Scores a candidate in a run, and returns its metric or why it is invalid. Without patch and files, the candidate is the task's sources as they are now in the working tree; edits to other files are ignored.",
  input: defineInput({
    run: RunId,
    summary,
    patch,
    files,
    parent: Type.Optional(
      Type.Integer({
        minimum: 0,
        description:
          "The node that it changes. Default: the best node for the working tree, else 0, the seed",
      }),
    ),
  }),
  effect: "run",
  async execute({ run: id, ...request }, session, { signal, reportProgress }) {
    const run = await session.openRun(id);
    const hasChange = request.patch !== undefined || request.files !== undefined;
    const change = hasChange ? {} : await readWorkingChange(session, run, request.parent);
    reportProgress("Building, checking and measuring the candidate.");
    const { node } = await session.service.submitCandidate(
      id,
      { ...request, ...change, wait: true },
      { signal },
    );
    if (!node) return "The run stopped before it scored the candidate. resume_run scores it.";
    const { nodeIndex, valid, score, accepted, error = "", feedback } = node;
    const { baselineScore, best, metric } = run.summary;
    const formatter = new MetricFormatter(metric, [baselineScore, best?.score, score]);
    const view = run.summary.objectives && (await (await session.openRun(id)).readView());
    const comparison = [
      `seed: ${formatter.formatScore(baselineScore)}`,
      ...(best?.nodeIndex ? [`node ${best.nodeIndex}: ${formatter.formatScore(best.score)}`] : []),
    ];
    const outcome =
      valid && view
        ? `has ${formatObjectiveValues(view.objectives, view.nodes[nodeIndex]!.values!)}.\n${formatFront(view)}`
        : valid
          ? `${accepted ? "is the new best" : "does not beat the best"}: ${formatter.name} ${formatter.formatScore(score)} (${comparison.join(", ")}).`
          : "is invalid:";
    const details = joinLines([!feedback?.includes(error) && error, feedback]);
    return joinLines([`Node ${nodeIndex} ${outcome}`, truncateMiddle(details, MAX_DIAGNOSTICS_LENGTH)]);
  },
});

async function readWorkingChange(
  session: McpSession,
  run: RunResults,
  givenParent: number | undefined,
): Promise<SubmitRequest> {
  const parent = givenParent ?? run.summary.best?.nodeIndex ?? 0;
  const parentFiles = await run.readFiles(run.resolveNode(await run.readView(), String(parent)));
  const changes = listChanges(
    parentFiles,
    await readWorkingCandidate(session.service.settings, run.id, parentFiles),
  );
  if (changes.length === 0)
    throw new Error(`The working tree's sources equal those of node ${parent}. Edit them before you submit.`);
  return { parent, files: Object.fromEntries(changes) };
}

const addHint = defineTool({
  name: "add_hint",
  description: 'Adds advice to every later prompt of a run whose proposer is "model".',
  input: defineInput({ run: RunId, ...HintRequest.properties }),
  effect: "run",
  async execute({ run: id, text }, session, context) {
    const { models } = (await session.openRun(id)).summary;
    const { hintCount } = await session.service.addHint(id, { text }, context);
    return `Added hint ${hintCount}.${models?.length === 0 ? " Only a model reads hints, and this run has none." : ""}`;
  },
});

const pruneNode = defineTool({
  name: "prune_node",
  description:
    "Excludes a node and its descendants from the search and the result, such as one that exploits the benchmark. It can't be undone.",
  input: defineInput({ run: RunId, node: Type.Integer({ minimum: 1 }) }),
  effect: "run",
  async execute({ run: id, node }, session, context) {
    const metric = new MetricFormatter((await session.openRun(id)).summary.metric);
    const { nodeIndexes, best } = await session.service.pruneNode(id, node, context);
    return joinLines([
      `Pruned nodes: ${truncateMiddle(nodeIndexes.join(", "), 200)}.`,
      best
        ? `The best is node ${best.nodeIndex}: ${metric.formatScore(best.score)}.`
        : "No valid node remains.",
    ]);
  },
});

const stopRun = defineTool({
  name: "stop_run",
  description:
    "Ends a run's search, reduces its best node to a minimal patch, measures that against the seed, and returns the verdict.",
  input: defineInput({
    run: RunId,
    now: Type.Optional(Type.Boolean({ description: "Suspends the run at once, without a verdict" })),
  }),
  effect: "run",
  async execute({ run: id, now }, session, context) {
    await session.openRun(id);
    await session.service.stop(id, now ? { reason: "interrupted", suspend: true } : { finish: true });
    context.reportProgress("Minimizing and verifying the result, which can take a few minutes.");
    return describeRun(session, await waitForRun(session, id, { ...context, reportProgress() {} }));
  },
});

export const STEERING_TOOLS = [submitCandidate, addHint, pruneNode, stopRun];
