import { readEventsUntil } from "../client/event-stream.js";
import { RunView } from "../client/run-view.js";
import { UNSANDBOXED_DESCRIPTION } from "../contract/isolation.js";
import type { RunSummary, RunTask } from "../contract/summary.js";
import { MetricFormatter } from "../core/metric-formatter.js";
import {
  formatContribution,
  formatHunkLocation,
  MINIMIZATION_LIMIT_NOTES,
} from "../core/minimization-text.js";
import { getResultNode } from "../core/result-node.js";
import type { EvolveService } from "../core/service.js";
import { formatVerdict } from "../core/verdict.js";
import { escapeInvisibleCharacters } from "../util/invisible-characters.js";
import { formatCodeBlock, sanitizeText, truncateMiddle } from "../util/text.js";
import { formatObjectiveValues } from "./format-front.js";
import { formatTaskPatch } from "./patch/format.js";
import { MARKDOWN_REPORT_MARKER } from "./report.js";

/** These limits keep the report near half of GitHub's 65,536 characters for a description, before the patch. */
const [MAX_STATEMENT_CHARS, MAX_ITEM_CHARS, MAX_ITEM_COUNT] = [4000, 400, 20];
const MAX_REPORT_CHARS = 65_000;
/** Markdown or HTML syntax, or what GitHub turns into a link, a mention, a formula or an emoji. */
const MARKUP_PATTERN = /[\\`*_[\]<>&|~@#$]|:\S|www\.|^GH-\d/i;

/** Renders a run as a pull request's description. Text from users, models and candidates is never markup. */
export async function renderMarkdownReport(service: EvolveService, id: string): Promise<string> {
  const [summary, task] = await Promise.all([service.get(id), service.getTask(id)]);
  const view = await RunView.fromBatches(readEventsUntil(service, summary));
  const text = [
    `${MARKDOWN_REPORT_MARKER}\n`,
    formatSection("Result", formatResult(summary)),
    formatSection("Task", formatTask(task)),
    formatSection("Changes", formatChanges(summary, view)),
    formatSection("Pareto front", formatFrontPoints(view)),
    formatSection("Search", [formatSearch(summary, view)]),
  ].join("");
  const result = getResultNode(summary);
  if (!result?.nodeIndex) return `${text.trimEnd()}\n`;
  const [seedFiles, resultFiles] = await Promise.all([
    service.getCandidateFiles(id, view.seed!.codeHash),
    service.getCandidateFiles(id, result.codeHash),
  ]);
  const patch = escapeInvisibleCharacters(formatTaskPatch(seedFiles, resultFiles, summary.taskFiles));
  const block = `<details><summary>Patch</summary>\n\n${formatCodeBlock(patch, "diff")}\n\n</details>\n`;
  return text.length + block.length <= MAX_REPORT_CHARS
    ? text + block
    : `${text}The patch is too long to include. To print it, run \`evolve diff ${id}\`.\n`;
}

function formatResult({
  verification,
  metric,
  baselineScore,
  best,
  status,
  unsandboxed,
}: RunSummary): Block[] {
  const warning = unsandboxed && `Sandbox: ${formatText(UNSANDBOXED_DESCRIPTION)}`;
  if (verification) {
    const [verdict, ...details] = formatVerdict(verification).split(": ");
    const comparisons = verification.objectives ?? [verification];
    const directions = comparisons.map(({ metric }) => formatText(new MetricFormatter(metric).description));
    const hasInterval = comparisons.some(
      ({ gain }) => gain?.interval && gain.interval.low < gain.interval.high,
    );
    return [
      `**${verdict}**: ${formatText(details.join(": "))}`,
      `Metric: ${directions.join("; ")}.${hasInterval ? " The range in parentheses is a 95% confidence interval." : ""}`,
      formatList(verification.notes.map(formatText)),
      warning,
    ];
  }
  if (!best) return ["The run has no valid candidate."];
  const scores = new MetricFormatter(metric);
  const change = `${scores.name} ${scores.formatChange(baselineScore, best.score, "no value")}, ${scores.direction}`;
  return [
    `**not verified**: ${formatText(change)}`,
    `These measurements selected the result, so they may overstate its gain. The run's status is ${formatText(status)}.`,
    warning,
  ];
}

function formatTask({ statement, commands = { eval: "" } }: RunTask): Block[] {
  const commandsByLabel = { Build: commands.build, Check: commands.check, Measure: commands.eval };
  return [
    statement && formatCodeBlock(sanitizeText(truncateMiddle(statement.trim(), MAX_STATEMENT_CHARS)), "text"),
    formatList(
      Object.entries(commandsByLabel).flatMap(([label, command]) =>
        command ? `${label}: ${formatCode(command)}` : [],
      ),
    ),
  ];
}

function formatChanges({ minimization, best, resultNode }: RunSummary, view: RunView): Block[] {
  if (!best?.nodeIndex) return [best && "Nothing beat the seed."];
  const steps = view
    .getLineage(view.nodes[best.nodeIndex])
    .reverse()
    .flatMap(({ changeSummary, valid }) => (changeSummary && valid ? formatText(changeSummary) : []));
  const hunks = minimization?.hunks.map(
    (hunk) =>
      `${formatCode(formatHunkLocation(hunk))}: ${formatText(formatContribution(hunk, minimization))}`,
  );
  return [
    hunks && "Each hunk's effect, measured by reverting it alone:",
    hunks && formatList(hunks),
    minimization?.limit && formatText(MINIMIZATION_LIMIT_NOTES[minimization.limit]),
    steps.length > 0 &&
      `The steps of the search, as their proposers describe them${resultNode ? " (the patch omits their unneeded parts)" : ""}:`,
    formatList(steps),
  ];
}

function formatFrontPoints({ front, objectives }: RunView): Block[] {
  const points = front.map(({ nodeIndex, values, verification }) => {
    const description = verification
      ? formatVerdict(verification)
      : formatObjectiveValues(objectives, values);
    return `Node ${nodeIndex}: ${formatText(description)}`;
  });
  return [formatList(points)];
}

function formatSearch(
  { searchId, models, cost }: RunSummary,
  { expansionCount, failureCount }: RunView,
): string {
  const parts = [
    `${expansionCount.toLocaleString("en")} ${expansionCount === 1 ? "candidate" : "candidates"} (${failureCount.toLocaleString("en")} failed)`,
    models?.map(formatCode).join(", "),
    cost.tokens > 0 && `${cost.tokens.toLocaleString("en")} tokens`,
    cost.cents > 0 && `${Math.max(0.01, cost.cents / 100).toFixed(2)} USD`,
  ];
  return `The evolve run \`${searchId}\`: ${parts.filter(Boolean).join(", ")}.`;
}

type Block = string | false | undefined;

function formatSection(title: string, blocks: Block[]): string {
  const body = blocks.filter(Boolean).join("\n\n");
  return body && `## ${title}\n\n${body}\n\n`;
}

function formatList(items: string[]): string {
  const omitted = items.length > MAX_ITEM_COUNT ? [`and ${items.length - MAX_ITEM_COUNT} more`] : [];
  // A backslash keeps an item that starts with a list marker from opening a nested list.
  return [...items.slice(0, MAX_ITEM_COUNT), ...omitted]
    .map((item) => `- ${item.replace(/^(\d+(?=[.)](?: |$))|(?=[-+]))/, "$1\\")}`)
    .join("\n");
}

/** Puts each word that could be markup in a code span, since a backslash does not prevent a mention. */
function formatText(text: string): string {
  return toSingleLine(text).replace(/\S*[^\s.,;:]/g, (word) =>
    MARKUP_PATTERN.test(word) ? wrapInBackticks(word) : word,
  );
}

function formatCode(text: string): string {
  return wrapInBackticks(toSingleLine(text));
}

function toSingleLine(text: string): string {
  return truncateMiddle(sanitizeText(text).replace(/\s+/g, " ").trim(), MAX_ITEM_CHARS);
}

function wrapInBackticks(text: string): string {
  const longestRun = Math.max(0, ...(text.match(/`+/g) ?? []).map(({ length }) => length));
  const [marker, padding] = ["`".repeat(longestRun + 1), longestRun > 0 ? " " : ""];
  return `${marker}${padding}${text}${padding}${marker}`;
}
