import type { RunView, RunViewNode } from "../../client/run-view.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import { computeGain } from "../../core/objectives.js";
import { formatVerdict } from "../../core/verdict.js";
import { FatalRunError } from "../../util/errors.js";
import { formatTruncatedList, sanitizeText, truncateMiddle } from "../../util/text.js";
import type { RunResults } from "../run-results.js";
import { applyChanges } from "./apply.js";
import { commitToBranch } from "./branch.js";
import { type FileChange, listFileChanges } from "./changes.js";

const UNCHANGED_MESSAGE = "The files already have the result.";

interface ApplyOptions {
  directory: string;
  /** Commits to this new branch, and changes no file. */
  branch?: string;
  /** The node whose sources `directory` has. Default: the seed. */
  base?: RunViewNode;
}

/** Applies the change from the seed to `node`, and describes it. Throws for an invalid node, or a worse result. */
export async function applyNode(
  run: RunResults,
  view: RunView,
  node: RunViewNode,
  { directory, branch, base }: ApplyOptions,
): Promise<{ lines: string[]; warnings: string[] }> {
  const { taskFiles } = run.summary;
  if (!node.valid) throw new FatalRunError(`Node ${node.nodeIndex} is invalid, so it is not applied.`);
  const isResult = node.codeHash === run.best.codeHash;
  if (isResult || node.nodeIndex === run.summary.best?.nodeIndex) run.assertResultIsNotWorse();
  run.assertPointIsNotWorse(node);
  const [before, after] = await Promise.all([run.readFiles(base ?? view.nodes[0]!), run.readFiles(node)]);
  const changes = listFileChanges(before, after, taskFiles, directory);
  if (changes.length === 0 && !base)
    throw new FatalRunError(`Node ${node.nodeIndex} is the seed, so there is nothing to apply.`);

  const verification = run.findVerification(node);
  const verdict = verification && formatVerdict(verification);
  const needsWarning = node.nodeIndex > 0 && verification?.verdict !== "improved";
  const warnings = needsWarning ? [verdict ?? "This node's gain has not been verified."] : [];
  if (branch === undefined) {
    const applied = applyChanges(changes, directory);
    return { lines: applied.length > 0 ? applied.map(describeChange) : [UNCHANGED_MESSAGE], warnings };
  }
  const unchangedFiles = Object.entries(before.files)
    .filter(([path, text]) => after.files[path] === text)
    .map(([path, text]) => ({ path, before: text, after: text }));
  const { commit, includedPaths, excludedPaths } = commitToBranch(
    [...changes, ...unchangedFiles],
    directory,
    branch,
    formatCommitMessage(run, view, node, verdict),
  );
  if (includedPaths.length > 0)
    warnings.push(
      `The seed had uncommitted changes, so the commit has them too: ${formatTruncatedList(includedPaths)}.`,
    );
  if (excludedPaths.length > 0)
    warnings.push(`These uncommitted changes are not in the commit: ${formatTruncatedList(excludedPaths)}.`);
  const heading = `Created the branch ${branch}, at ${commit.slice(0, 12)}.`;
  return { lines: [heading, ...changes.map(describeChange)], warnings };
}

function describeChange({ path, before, after }: FileChange): string {
  if (before === null) return `Added ${path}`;
  return `${after === null ? "Deleted" : "Changed"} ${path}`;
}

function formatCommitMessage(
  { id, summary }: RunResults,
  view: RunView,
  node: RunViewNode,
  verdict: string | undefined,
): string {
  const { name, isMinimized } = new MetricFormatter(summary.metric);
  const values = node.values ?? {};
  const improvedNames = view.objectives
    .filter((objective) => computeGain(objective, values, view.seed?.values ?? values) > 0)
    .map((objective) => objective.name);
  const subject =
    improvedNames.length > 0
      ? `Improve ${improvedNames.join(", ")}`
      : `${isMinimized ? "Reduce" : "Increase"} ${name}`;
  const steps = view
    .getLineage(node)
    .toReversed()
    .flatMap(({ nodeIndex, changeSummary }) =>
      nodeIndex > 0 && changeSummary ? `- ${truncateMiddle(changeSummary, 200)}` : [],
    );
  const paragraphs = [
    subject,
    verdict,
    [...new Set(steps)].slice(-20).join("\n"),
    `Evolve-Run: ${id}\nEvolve-Node: ${node.nodeIndex}`,
  ];
  return sanitizeText(`${paragraphs.filter(Boolean).join("\n\n")}\n`);
}
