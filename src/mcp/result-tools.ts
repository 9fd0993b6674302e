import { Type } from "@sinclair/typebox";
import { listChanges } from "../core/candidate.js";
import { MetricFormatter } from "../core/metric-formatter.js";
import { applyNode } from "../service/patch/apply-node.js";
import { getTaskDirectory } from "../service/patch/changes.js";
import { formatTaskPatch } from "../service/patch/format.js";
import { findWorkingNode } from "../service/working-tree.js";
import { sanitizeText, truncateMiddle } from "../util/text.js";
import { describeRun, formatNode, formatProgress, waitForRun } from "./run-status.js";
import { defineInput, defineTool, joinLines, RunId } from "./tool.js";

const { Optional } = Type;
const MAX_LISTED_RUNS = 20;
const MAX_LOG_LENGTH = 2500;
const DIFF_PAGE_LENGTH = 10_000;
const defineNode = (description: string) => Optional(Type.Integer({ minimum: 0, description }));

const listRuns = defineTool({
  name: "list_runs",
  description: `Lists the latest ${MAX_LISTED_RUNS} runs, including those of earlier sessions and of the command line.`,
  input: defineInput({}),
  effect: "none",
  async execute(_input, session) {
    const lines = (await session.listRuns()).slice(0, MAX_LISTED_RUNS).map((run) => {
      const verdict = run.verification ? `, verdict ${run.verification.verdict}` : "";
      return `${run.searchId}: ${formatProgress(run)}${verdict}`;
    });
    return joinLines(lines) || "There are no runs.";
  },
});

const getRun = defineTool({
  name: "get_run",
  description: "Returns a run's status, its best and latest nodes and, once it has ended, its verdict.",
  input: defineInput({
    run: RunId,
    wait_seconds: Optional(
      Type.Number({ minimum: 0, description: "First waits this long for the run to end" }),
    ),
  }),
  effect: "none",
  async execute({ run: id, wait_seconds: waitSeconds = 0 }, session, context) {
    await session.openRun(id);
    const deadline = performance.now() + waitSeconds * 1000;
    return describeRun(session, await waitForRun(session, id, context, () => performance.now() >= deadline));
  },
});

const getNode = defineTool({
  name: "get_node",
  description: "Returns a node's metric, its error, and the end of its build and check logs.",
  input: defineInput({ run: RunId, node: Type.Integer({ minimum: 0 }) }),
  effect: "none",
  async execute({ run: id, node: index }, session) {
    const run = await session.openRun(id);
    const node = run.resolveNode(await run.readView(), String(index));
    const { feedback, logs } = await session.service.node(id, index);
    const sections = {
      Error: node.error,
      Diagnostics: feedback === node.error ? undefined : feedback,
      ...(node.valid && { "Build log": logs?.build, "Check log": logs?.check }),
    };
    return joinLines([
      `Node ${formatNode(node, new MetricFormatter(run.summary.metric))}`,
      ...Object.entries(sections).map(
        ([title, text]) => text && `${title}:\n${truncateMiddle(text, MAX_LOG_LENGTH)}`,
      ),
    ]);
  },
});

const getDiff = defineTool({
  name: "get_diff",
  description:
    "Returns the patch from the seed to a run's result, or between two nodes. A long one has several pages.",
  input: defineInput({
    run: RunId,
    node: defineNode("Default: the result, or the best node so far"),
    from: defineNode("Default: 0, the seed"),
    page: Optional(Type.Integer({ minimum: 1 })),
  }),
  effect: "none",
  async execute({ run: id, node, from = 0, page = 1 }, session) {
    const run = await session.openRun(id);
    if (node === undefined) run.assertResultIsNotWorse(`Pass node ${run.best.nodeIndex} to see it anyway.`);
    const view = await run.readView();
    const target = run.resolveNode(view, String(node ?? "best"));
    const [before, after] = [
      await run.readFiles(run.resolveNode(view, String(from))),
      await run.readFiles(target),
    ];
    const fileCount = listChanges(before, after).length;
    if (fileCount === 0) return `Nodes ${from} and ${target.nodeIndex} have the same sources.`;
    const pages = splitIntoPages(sanitizeText(formatTaskPatch(before, after, run.summary.taskFiles)));
    if (page > pages.length) throw new Error(`page is ${page}, but the last page is ${pages.length}.`);
    const heading = `From node ${from} to node ${target.nodeIndex}, changed files: ${fileCount}. Page ${page} of ${pages.length}.`;
    const nextCall =
      page < pages.length ? ` For the next, pass node ${target.nodeIndex} and page ${page + 1}.` : "";
    return `${heading}${nextCall}\n${pages[page - 1]}`;
  },
});

/** A page ends with a line break, unless one line exceeds it. */
function splitIntoPages(text: string): string[] {
  const pages: string[] = [];
  for (let offset = 0; offset < text.length; offset += pages.at(-1)!.length) {
    const page = text.slice(offset, offset + DIFF_PAGE_LENGTH);
    pages.push(page.slice(0, page.lastIndexOf("\n") + 1) || page);
  }
  return pages;
}

const applyResult = defineTool({
  name: "apply_result",
  description:
    "Writes a run's result, or another node, to the working tree. Sources that equal a submitted candidate are replaced; other edits are kept, and a conflict changes no file. It rejects a result that is worse than the seed.",
  input: defineInput({
    run: RunId,
    node: defineNode("Default: the result, or the best node so far. 0 restores the seed"),
    branch: Optional(
      Type.String({ description: "Commits to this new git branch instead of changing files" }),
    ),
  }),
  effect: "files",
  async execute({ run: id, node: index, branch }, session) {
    const run = await session.openRun(id);
    const view = await run.readView();
    const node = run.resolveNode(view, String(index ?? "best"));
    const base =
      branch === undefined ? await findWorkingNode(session.service.settings, run, view) : undefined;
    if (node.nodeIndex === 0 && branch === undefined && !base)
      throw new Error(
        "The sources have edits that were never submitted, which restoring the seed would lose. Undo them yourself.",
      );
    const directory = getTaskDirectory(run.summary.taskFiles!);
    const { lines, warnings } = await applyNode(run, view, node, { directory, branch, base });
    return joinLines([...lines, ...warnings.map((text) => `Warning: ${text}`)]);
  },
});

export const RESULT_TOOLS = [listRuns, getRun, getNode, getDiff, applyResult];
