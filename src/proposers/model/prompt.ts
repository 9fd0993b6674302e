import type { Candidate } from "../../core/candidate.js";
import { compareFitness, getBaseIndex, type SearchNode } from "../../core/node.js";
import type { CaseResult, FailedAttempt, ProgramNode, ProposalContext } from "../../core/proposer.js";
import type { SourceLanguage } from "../../languages/registry.js";
import { formatCodeBlock, formatNumber, truncateMiddle } from "../../util/text.js";
import { formatDifferences } from "./differences.js";
import type { MetricLabels } from "./metric-labels.js";

const MAX_DIAGNOSTICS_LENGTH = 2000;
const MAX_ERROR_LENGTH = 4000;
const MAX_CASE_DIAGNOSTICS_LENGTH = 240;
const MAX_LINE_LENGTH = 160;
const MAX_LISTED_ATTEMPTS = 6;
/** A parent with fewer children than this is also shown the latest attempts on other versions. */
const MIN_LISTED_ATTEMPTS = 3;
/** The number of recent nodes that are searched for attempts to list, and of ancestors that are examined. */
const MAX_LOOKBACK = 100;
const MAX_INSPIRATION_LENGTH = 900;
const MAX_MATE_LENGTH = 12_000;
/** A repair shows the lines that its attempt replaced only if they fit in this length. */
const MAX_REPLACED_LENGTH = 500;

export type PromptSection = string | false | undefined;
/** One line of each error, by node index. */
type FailureDetails = Map<number, string | undefined>;

/** Formats the sections of a user message that follow the current version. */
export class PromptFormatter {
  constructor(
    private readonly labels: MetricLabels,
    private readonly language: SourceLanguage,
    private readonly getAnalysisSeconds: () => number,
  ) {}

  /** Formats the parent's result and diagnostics, what was tried, and the best result. Stable sections come first. */
  async formatParentStatus(context: ProposalContext): Promise<PromptSection[]> {
    const { parent, siblings, best } = context;
    const feedback = await context.getFeedback(parent);
    const {
      seconds,
      worstCases = [],
      profile,
    } = (await context.analyzeProgram?.(parent, this.getAnalysisSeconds())) ?? {};
    const children = siblings
      .slice(-MAX_LOOKBACK)
      .filter((node) => isListed(node) && node.operator !== "draft")
      .slice(-MAX_LISTED_ATTEMPTS);
    const otherAttempts = findOtherAttempts(context, MIN_LISTED_ATTEMPTS - children.length);
    const details: FailureDetails = new Map();
    for (const node of [...children, ...otherAttempts].filter(({ failure }) => failure))
      details.set(node.index, await context.getFailureDetail?.(node, this.getAnalysisSeconds()));
    return [
      this.formatNodeResult(parent) +
        (seconds === undefined ? "" : `; evaluated in ${formatSeconds(seconds)}`),
      feedback?.trim() && `# Its diagnostics\n${formatDiagnostics(feedback, MAX_DIAGNOSTICS_LENGTH)}`,
      worstCases.length > 0 &&
        `# Its worst cases\n${worstCases.map((each) => this.#formatCase(each)).join("\n")}`,
      profile && `# Its profile\n${formatDiagnostics(profile, MAX_DIAGNOSTICS_LENGTH)}`,
      this.formatAttemptList("Already tried from this version", children, details),
      this.#formatOtherAttempts(otherAttempts, context, details),
      best &&
        compareFitness(best.fitness, parent.fitness) > 0 &&
        `# Best version so far\n${this.formatNodeResult(best)}`,
    ];
  }

  /** The parent's ancestors are skipped: what they have and it lacks was discarded. */
  formatInspiration({ parent, inspirations, nodes }: ProposalContext): PromptSection {
    const inspiration = inspirations.find(({ index }) => !isAncestor(index, parent, nodes));
    const code =
      inspiration &&
      this.#formatCode(
        "Another version, for ideas",
        inspiration.candidate,
        parent.candidate,
        MAX_INSPIRATION_LENGTH,
      );
    return code && `${code}\n${this.formatNodeResult(inspiration)}`;
  }

  formatMate(mate: ProgramNode, parent: ProgramNode): string {
    const code = this.#formatCode("A second version", mate.candidate, parent.candidate, MAX_MATE_LENGTH);
    return `${code ?? "# A second version, with lines removed or moved"}\n${this.formatNodeResult(mate)}`;
  }

  /** Describes a failed attempt to change `parent`. `attempt` is set if the message shows it as the current version. */
  formatFailedAttempt(
    { scored, diagnosis, summary }: FailedAttempt,
    attempt: Candidate | undefined,
    parent: Candidate,
  ): PromptSection[] {
    const replacedCode =
      attempt && this.#formatCode("The version before it", parent, attempt, 2 * MAX_REPLACED_LENGTH);
    return [
      scored &&
        (attempt ? "This version has your changes, and it failed." : "Your change to this version failed."),
      scored && summary && `The idea: ${toSingleLine(summary)}`,
      scored && `# The error\n${formatDiagnostics(scored.error, MAX_ERROR_LENGTH)}`,
      replacedCode && replacedCode.length <= MAX_REPLACED_LENGTH && replacedCode,
      diagnosis && `# Your previous answer could not be applied\n${diagnosis}`,
    ];
  }

  formatAttemptList(title: string, nodes: readonly SearchNode[], details?: FailureDetails): PromptSection {
    const lines = nodes
      .filter(isListed)
      .slice(-MAX_LISTED_ATTEMPTS)
      .map((node) => `- ${toSingleLine(node.summary!)} → ${this.describeResult(node, details)}`);
    return lines.length > 0 && `# ${title}\n${lines.join("\n")}\nDo not repeat these.`;
  }

  /** Formats the result with every measured value. */
  formatNodeResult(node: SearchNode): string {
    const otherValues = Object.entries(node.values ?? {}).filter(
      ([id]) => !node.fitness || !this.#metricIds.includes(id),
    );
    return `Result: ${[this.describeResult(node), ...this.#formatValues(otherValues)].join(", ")}`;
  }

  /** Returns the metric in its own unit, such as "rmse = 0.7", the score of several criteria, or the failure. */
  describeResult(node: SearchNode, details?: FailureDetails): string {
    const { fitness, failure, values } = node;
    if (!fitness) {
      const reason = [failure?.errorSummary, details?.get(node.index)].filter(Boolean).join(" ");
      return reason ? `failed: ${toSingleLine(reason)}` : "failed";
    }
    const ids = this.#metricIds.filter((id) => values?.[id] !== undefined);
    if (ids.length > 0) return ids.map((id) => this.labels.formatValue(id, values![id]!)).join(", ");
    return `score ${formatNumber(fitness.score)}`;
  }

  /** The criteria that are shown instead of a score. */
  get #metricIds(): string[] {
    const { aggregate, criteria } = this.labels.scorecard;
    return criteria.length === 1 || aggregate === "pareto" ? criteria.map(({ id }) => id) : [];
  }

  #formatValues(entries: [string, number][]): string[] {
    return entries.map(([id, value]) => this.labels.formatValue(id, value));
  }

  #formatCase({ id, values, diagnostics }: CaseResult): string {
    const result = values ? this.#formatValues(Object.entries(values)).join(", ") : "failed";
    const detail =
      diagnostics?.trim() && `; ${toSingleLine(diagnostics.trim(), MAX_CASE_DIAGNOSTICS_LENGTH)}`;
    return `- Case ${id}: ${result}${detail || ""}`;
  }

  #formatOtherAttempts(
    attempts: SearchNode[],
    { nodes, parent }: ProposalContext,
    details: FailureDetails,
  ): PromptSection {
    const lines = attempts.map((node) => {
      const order = compareFitness(node.fitness, nodes[getBaseIndex(node)!]!.fitness);
      const verdict = order > 0 ? "better" : order < 0 ? "worse" : "no change";
      const suffix = node.fitness
        ? ` (${verdict}${node.index === parent.index ? "; it gave the current version" : ""})`
        : "";
      return `- ${toSingleLine(node.summary!)} → ${this.describeResult(node, details)}${suffix}`;
    });
    return lines.length > 0 && `# Tried on other versions\n${lines.join("\n")}`;
  }

  #formatCode(title: string, other: Candidate, current: Candidate, maxLength: number): string | undefined {
    const differences = formatDifferences(other, current, this.language, maxLength);
    return (
      differences && `# ${title}${differences.isWhole ? "" : " (only where it differs)"}\n${differences.text}`
    );
  }
}

export function formatHints({ hints = [] }: ProposalContext): PromptSection {
  const lines = hints.map((hint) => `- ${hint.trim().replaceAll("\n", "\n  ")}`);
  return (
    lines.length > 0 &&
    `# Hints from the user\nFollow these. A later one overrides an earlier one.\n${lines.join("\n")}`
  );
}

/** The section for a planner's idea. It precedes the goal. */
export function formatIdea(idea: string): string {
  return `# Idea to implement\n${idea.trim()}`;
}

/** A failed or truncated call has no summary, and a model cannot repeat a tuning. */
function isListed({ summary, operator, isPruned }: SearchNode): boolean {
  return summary !== undefined && operator !== "tune" && !isPruned;
}

/** Returns the latest `count` attempts that did not start from the parent. */
function findOtherAttempts({ nodes, parent }: ProposalContext, count: number): SearchNode[] {
  if (count <= 0) return [];
  return nodes
    .slice(-MAX_LOOKBACK)
    .filter((node) => isListed(node) && (getBaseIndex(node) ?? parent.index) !== parent.index)
    .slice(-count);
}

function isAncestor(index: number, node: SearchNode, nodes: readonly SearchNode[]): boolean {
  let ancestor: SearchNode | undefined = node;
  for (let depth = 0; ancestor && ancestor.index > index && depth < MAX_LOOKBACK; depth++)
    ancestor = nodes[getBaseIndex(ancestor) ?? -1];
  return index === 0 || ancestor?.index === index;
}

/** Coarse, so that measurement noise rarely changes a prompt. */
function formatSeconds(seconds: number): string {
  return seconds < 0.1 ? "under 0.1 s" : `${formatNumber(Number(seconds.toPrecision(2)))} s`;
}

function formatDiagnostics(text: string, maxLength: number): string {
  return formatCodeBlock(truncateMiddle(text.trim(), maxLength));
}

/** Prevents text from a model or a candidate from starting a line, and thus a section. */
function toSingleLine(text: string, maxLength = MAX_LINE_LENGTH): string {
  return truncateMiddle(text, maxLength).replace(/\s+/g, " ");
}
