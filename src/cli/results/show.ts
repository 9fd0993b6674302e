import { readFileSync, statSync } from "node:fs";
import type { RunView, RunViewNode } from "../../client/run-view.js";
import { describeIsolation, UNSANDBOXED_DESCRIPTION } from "../../contract/isolation.js";
import type { TranscriptEntry } from "../../contract/summary.js";
import { formatVerdict } from "../../core/verdict.js";
import { formatFront, formatObjectiveValues } from "../../service/format-front.js";
import { formatMinimization } from "../../service/format-minimization.js";
import { listFileChanges } from "../../service/patch/changes.js";
import { formatGitPatch } from "../../service/patch/format.js";
import { FatalRunError } from "../../util/errors.js";
import { escapeInvisibleCharacters } from "../../util/invisible-characters.js";
import { formatNumber, formatTable, sanitizeText, truncateMiddle } from "../../util/text.js";
import {
  formatCents,
  formatLocalTime,
  formatTokens,
  formatVerificationLines,
  ScoreFormatter,
} from "../format.js";
import { type CliService, findRun, formatNoRunsMessage } from "../service.js";
import { formatCommandLine, toDisplayPath } from "../shell.js";
import { colorize, printFields, printJson, printSection, sanitizeForTerminal } from "../terminal.js";
import { formatSources, StoredRun, toSourceFields } from "./stored-run.js";

const MAX_STEPS = 15;
const RUN_HEADINGS = ["RUN", "STATUS", "STARTED", "TRIED", "SEED → BEST", "HELD OUT", "VERDICT", ""];

interface ShowFlags {
  json?: boolean;
  source?: boolean;
  transcript?: boolean;
}

export async function listRuns(service: CliService, { json }: ShowFlags): Promise<void> {
  const runs = await service.list();
  if (json)
    return printJson(
      runs.map((run) => ({ ...run, minimises: new ScoreFormatter(run.metric).minimizedMetric })),
    );
  if (runs.length === 0) return console.error(formatNoRunsMessage(service));
  const rows = runs.map((run) => {
    const scores = new ScoreFormatter(run.metric);
    return [
      run.searchId,
      run.damage ? `damaged (line ${run.damage.line})` : run.status,
      formatLocalTime(run.createdAt),
      `${Math.max(0, run.candidates - 1)}/${run.expansionsPlanned}`,
      run.best ? scores.formatChange(run.baselineScore, run.best.score) : "-",
      run.bestTestScore === undefined ? "-" : scores.formatScore(run.bestTestScore),
      run.verification?.verdict ?? "-",
      scores.isNamed ? `(${scores.description})` : "",
    ];
  });
  const [heading, ...lines] = formatTable([RUN_HEADINGS, ...rows]).map(sanitizeText);
  console.log([colorize("bold", heading!), ...lines].join("\n"));
}

export async function writeReport(
  service: CliService,
  idPrefix: string | undefined,
  { out, format }: { out?: string; format: "html" | "markdown" },
): Promise<void> {
  const { assertNotTaskFile, resolveOutputPath, writeOutputFile } = await import("../files.js");
  const { isReport, renderReport } = await import("../../service/report.js");
  const { renderMarkdownReport } = await import("../../service/markdown-report.js");
  const [fileName, render] =
    format === "html" ? ["report.html", renderReport] : ["report.md", renderMarkdownReport];
  const { searchId, taskFiles } = await findRun(service, idPrefix);
  const isPrinted = out === "-" || (out === undefined && format === "markdown");
  const path = isPrinted ? undefined : resolveOutputPath(service.settings, searchId, fileName, out);
  const stats = path && out ? statSync(path, { throwIfNoEntry: false }) : undefined;
  if (path && stats?.isFile()) {
    assertNotTaskFile(taskFiles ? [taskFiles.seed, ...Object.keys(taskFiles.hashes ?? {})] : [], path);
    // An empty file may come from mktemp, unless it is a package's __init__.py.
    const isPlaceholder = stats.size === 0 && !path.endsWith(".py");
    if (!isPlaceholder && !isReport(readFileSync(path)))
      throw new Error(`${path} exists and is not a report, so it is not overwritten. Pass another --out.`);
  }
  const report = await render(service, searchId);
  if (path) writeOutputFile(path, report);
  process.stdout.write(path ? `${toDisplayPath(path)}\n` : report);
}

export async function runShowCommand(
  service: CliService,
  first: string | undefined,
  second: string | undefined,
  flags: ShowFlags,
): Promise<void> {
  const [run, name] = await StoredRun.openWithNode(service, first, second);
  const view = await run.readView();
  if (flags.source)
    process.stdout.write(
      sanitizeForTerminal(formatSources(await run.readFiles(run.resolveNode(view, name ?? "best")))),
    );
  else if (name === undefined && !flags.transcript) printRun(run, view, flags);
  else await printNode(run, view, run.resolveNode(view, name ?? "best"), flags);
}

export async function printBest(
  service: CliService,
  first: string | undefined,
  second: string | undefined,
  { json }: ShowFlags,
): Promise<void> {
  // A lone argument that is a prefix of a run's id names that run, even if it is a number.
  const isIdPrefix =
    first !== undefined &&
    second === undefined &&
    (await service.list()).some(({ searchId }) => searchId.startsWith(first));
  const [run, name] = isIdPrefix
    ? [await StoredRun.open(service, first)]
    : await StoredRun.openWithNode(service, first, second);
  const namedNode = name ? run.resolveNode(await run.readView(), name) : undefined;
  if (namedNode && !namedNode.valid)
    throw new FatalRunError(`Node ${namedNode.nodeIndex} is invalid. To print it, use show --source.`);
  if (namedNode) run.assertPointIsNotWorse(namedNode);
  const node = namedNode
    ? { nodeIndex: namedNode.nodeIndex, score: namedNode.score, codeHash: namedNode.codeHash }
    : run.best;
  const verification = run.findVerification(node);
  if (verification?.verdict === "worse" || verification?.tradeOff)
    console.error(formatVerificationLines(verification).join("\n"));
  const candidate = await run.readFiles(node);
  if (json)
    printJson({
      searchId: run.id,
      ...node,
      minimises: run.scores.minimizedMetric,
      ...toSourceFields(candidate),
    });
  else process.stdout.write(sanitizeForTerminal(formatSources(candidate)));
}

function printRun({ summary, scores, service }: StoredRun, view: RunView, { json }: ShowFlags): void {
  const improvements = view.bestNodes.filter(({ nodeIndex }) => nodeIndex > 0).map(toNodeJson);
  const failures = view.failureCount;
  if (json) {
    printJson({ ...summary, minimises: scores.minimizedMetric, failures, improvements });
    return;
  }
  const { status, stopReason, best, cost, seedTestScore, bestTestScore, verification } = summary;
  const statusDetail = summary.damage ? `line ${summary.damage.line}` : stopReason;
  const isTested = (bestTestScore ?? seedTestScore) !== undefined;
  printFields({
    Run: summary.searchId,
    Status: statusDetail && statusDetail !== "max_iters" ? `${status} (${statusDetail})` : status,
    Verdict: verification && formatVerdict(verification),
    Notes: verification?.notes.join(" "),
    Started: formatLocalTime(summary.createdAt),
    Search: `${summary.engine}, ${summary.language}`,
    Tried: `${view.expansionCount} of ${summary.expansionsPlanned}, ${failures} failed`,
    Cost:
      formatTokens(cost.tokens, cost.estimatedTokens) +
      (cost.cents > 0 ? `, ${formatCents(cost.cents)}` : ""),
    // The table of a front has the objectives' own values.
    ...(!summary.objectives && {
      "Search score":
        best && `${scores.formatChange(summary.baselineScore, best.score)}  (${scores.description})`,
      "Held-out score": isTested ? scores.formatChange(seedTestScore, bestTestScore) : "not scored",
    }),
    Isolation: summary.isolation && describeIsolation(summary.isolation),
    Sandbox: summary.unsandboxed && UNSANDBOXED_DESCRIPTION,
    "Best node": best?.nodeIndex,
  });
  printSection("Minimal patch", formatMinimization(summary));
  if (view.front.length > 0) console.log(`\n${formatFront(view)}`);
  printSection("Hints", view.hints.join("\n"));
  const stepScores = new ScoreFormatter(
    summary.metric,
    view.bestNodes.map(({ score }) => score),
  );
  const steps = improvements
    .slice(-MAX_STEPS)
    .map(({ nodeIndex, score, criteria, changeSummary = "", geneId }) => [
      `#${nodeIndex}`,
      summary.objectives
        ? formatObjectiveValues(summary.objectives, criteria!)
        : stepScores.formatScore(score),
      truncateMiddle(changeSummary, 80),
      geneId ? `[${geneId}]` : "",
    ]);
  const truncationNote =
    improvements.length > MAX_STEPS ? ` (the last ${MAX_STEPS} of ${improvements.length})` : "";
  printSection(`Improvements${truncationNote}`, formatTable(steps).join("\n"));
  if ((status === "interrupted" || status === "stopped" || status === "damaged") && summary.taskFiles) {
    const serverFlags = "url" in service ? ["--server", service.url] : [];
    console.log(
      `\nTo resume, run: ${formatCommandLine("run", ...serverFlags, "--resume", summary.searchId)}`,
    );
  }
}

async function printNode(
  run: StoredRun,
  view: RunView,
  node: RunViewNode,
  { json, transcript: includesTranscript }: ShowFlags,
): Promise<void> {
  const lineage = view
    .getLineage(node)
    .map(({ nodeIndex }) => nodeIndex)
    .reverse();
  const { feedback, logs, transcript } = await run.service.node(run.id, node.nodeIndex, {
    transcript: includesTranscript,
  });
  if (transcript && !json) return printTranscript(node.nodeIndex, transcript);
  const candidate = node.codeHash ? await run.readFiles(node) : undefined;
  if (json)
    return printJson({
      searchId: run.id,
      ...toNodeJson(node),
      minimises: run.scores.minimizedMetric,
      lineage,
      feedback,
      logs,
      transcript,
      ...(candidate && toSourceFields(candidate)),
    });
  const criteria = Object.entries(
    (node.nodeIndex === 0 ? run.summary.baselineValues : node.values) ?? {},
  ).map(([id, value]) => `${id} ${formatNumber(value)}`);
  printFields({
    Run: run.id,
    Node: `${node.nodeIndex}${node.nodeIndex === run.summary.best?.nodeIndex ? " (the best)" : ""}`,
    Score: node.valid ? `${run.scores.formatScore(node.score)}  (${run.scores.description})` : "invalid",
    Criteria: criteria.length > 1 ? criteria.join(", ") : undefined,
    Lineage: (lineage.length > MAX_STEPS ? [0, "…", ...lineage.slice(1 - MAX_STEPS)] : lineage).join(" → "),
    "Made by": [node.operator, node.model].filter(Boolean).join(", "),
    "Text from": node.baseIndex,
    Idea: view.ideas.get(node.ideaId!)?.title,
    Tuning:
      node.tuning &&
      `${node.tuning.evaluationCount} evaluations, from ${run.scores.formatScore(node.tuning.untunedScore)}`,
    Pruned: node.pruned ? "yes" : undefined,
    Gene: node.geneId,
    Signals: node.signals?.join(", "),
    Change: node.changeSummary,
  });
  printSection("Error", node.error);
  if (feedback !== node.error) printSection("Diagnostics", feedback);
  if (node.valid) {
    printSection("Build log", logs?.build);
    printSection("Check log", logs?.check);
  }
  if (!candidate) return;
  if (Object.keys(candidate.files).length === 1)
    return printSection("Source", formatSources(candidate), escapeInvisibleCharacters);
  const changes = listFileChanges(await run.readFiles(view.getDiffBase(node) ?? node), candidate);
  printSection("Changes", formatGitPatch(changes), escapeInvisibleCharacters);
}

function printTranscript(nodeIndex: number, transcript: TranscriptEntry[]): void {
  if (transcript.length === 0) console.log(`Node ${nodeIndex} has no stored model call.`);
  for (const [index, { purpose, model, messages, error }] of transcript.entries()) {
    const call = `Call ${index + 1} (${[purpose, model].filter(Boolean).join(", ")})`;
    for (const { role, tool, content } of messages)
      printSection(sanitizeText(`${call}: ${role}${tool ? ` ${tool}` : ""}`), content);
    printSection(sanitizeText(`${call}: error`), error);
  }
}

/** Omits the fields that `RunView` derives for display. */
function toNodeJson(node: RunViewNode): Partial<RunViewNode> & { criteria?: Record<string, number> } {
  const { type, children, tokens, bestScore, evaluated, values, depth, ...fields } = node as RunViewNode & {
    type?: string;
  };
  return { ...fields, depth: depth || undefined, criteria: values };
}
