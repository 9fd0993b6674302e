import type { AgentsConfig, ModelProposerConfig } from "../../config/run-config.js";
import { type Candidate, findPathError, getSource, MAIN_FILE } from "../../core/candidate.js";
import { type Domain, getDiagnostics, getVisibleRole, type PromptContext } from "../../core/domain.js";
import type { ProposalContext } from "../../core/proposer.js";
import { LANGUAGE_DEFINITIONS } from "../../languages/registry.js";
import { truncateMiddle } from "../../util/text.js";
import { MetricLabels } from "../model/metric-labels.js";
import { formatHints, PromptFormatter, type PromptSection } from "../model/prompt.js";
import { findRegions, restoreProtectedText } from "../model/regions.js";
import { buildSystemPrompt } from "../model/system-prompt.js";
import { CHECK_SCRIPT, type SessionRequest } from "./session.js";

/** The time for profiling a parent and finding its worst cases, which is short beside a session. */
const ANALYSIS_SECONDS = 10;
const MAX_DIAGNOSTICS_LENGTH = 8000;

type WorkspaceDescription = Pick<
  SessionRequest,
  "repository" | "sources" | "isSource" | "otherFiles" | "checkSources"
>;

/** A task as an agent sees it: a prompt, a directory of files, and a script that evaluates them. */
export class AgentTask {
  readonly formatter: PromptFormatter;
  readonly #agents: AgentsConfig;
  readonly #labels: MetricLabels;
  /** The name of the only editable file. Undefined for a repository. */
  readonly #fileName: string | undefined;
  #runtimeVersion: Promise<string | undefined> | undefined;

  constructor(
    private readonly config: ModelProposerConfig,
    private readonly domain: Domain,
    private readonly promptContext: PromptContext,
  ) {
    const { language, repository, metric } = promptContext;
    this.#agents = config.agents!;
    this.#labels = new MetricLabels(config.scorecard, metric);
    this.formatter = new PromptFormatter(this.#labels, language, () => ANALYSIS_SECONDS);
    this.#fileName = repository ? undefined : `candidate${LANGUAGE_DEFINITIONS[language].extensions[0]}`;
  }

  /** @param sections They describe `start`. The last one states the goal. */
  async buildPrompt(
    start: Candidate,
    sections: PromptSection[],
    countsToolCalls: boolean,
    context: ProposalContext,
    signal: AbortSignal,
  ): Promise<string> {
    const { repository, contextFiles = {}, getRuntimeVersion } = this.promptContext;
    const { timeoutSeconds, maxToolCalls, hiddenPatterns } = this.#agents;
    const formatPaths = (paths: readonly string[]): string => paths.map((path) => `\`${path}\``).join(", ");
    this.#runtimeVersion ??= getRuntimeVersion?.(signal);
    const description = buildSystemPrompt(this.config, this.promptContext, {
      runtimeVersion: await this.#runtimeVersion,
      isolationMode: context.isolationMode,
      contextText: formatPaths(Object.keys(contextFiles)),
      requestsCandidate: false,
    });
    const hasHiddenFiles = this.domain.describeWorkspace?.(start, hiddenPatterns).hiddenPaths.length;
    const instructions = [
      "# How to work",
      `The working directory is your private copy of the current version. Edit it in place. Only changes to ${formatPaths(repository?.sources ?? [this.#fileName!])} are kept.`,
      Object.values(start.files).some((source) => findRegions(source).length > 0) &&
        "In a file with markers, only the text between EVOLVE-BLOCK-START and EVOLVE-BLOCK-END may change.",
      `Run \`~/${CHECK_SCRIPT}\` to evaluate your changes on the cases that you may see.`,
      repository &&
        (hasHiddenFiles
          ? "Your copy omits the files that may hold other cases, so the commands above may fail in it."
          : "You can also run the commands above, but other processes disturb their timing."),
      `You have ${timeoutSeconds} seconds${countsToolCalls ? ` and ${maxToolCalls} tool calls` : ""}, and nobody can answer a question. The files are scored as you leave them.`,
      "End your answer with one line that says what you changed.",
    ];
    return [
      description,
      instructions.filter(Boolean).join("\n"),
      "# Current version",
      ...sections.slice(0, -1),
      formatHints(context),
      sections.at(-1),
    ]
      .filter(Boolean)
      .join("\n\n");
  }

  describeWorkspace(start: Candidate, context: ProposalContext): WorkspaceDescription {
    const { repository, contextFiles } = this.promptContext;
    const checkSources: SessionRequest["checkSources"] = (sources, signal) =>
      this.#checkCandidate(this.toCandidate(sources, start), context, signal);
    if (!repository) {
      const sources = { [this.#fileName!]: getSource(start) };
      return {
        sources,
        isSource: (path) => path === this.#fileName,
        otherFiles: { ...contextFiles },
        checkSources,
      };
    }
    const { job, hiddenPaths } = this.domain.describeWorkspace!(start, this.#agents.hiddenPatterns);
    const otherFiles = Object.fromEntries(hiddenPaths.map((path) => [path, null]));
    return { repository: job, sources: start.files, isSource: repository.isSource, otherFiles, checkSources };
  }

  /** Returns the candidate of an agent's editable files, without its changes outside markers; or an error message. */
  toCandidate(sources: Record<string, string>, start: Candidate): Candidate | string {
    const files = new Map(
      Object.entries(sources).map(([path, text]) => [this.#fileName ? MAIN_FILE : path, text]),
    );
    for (const [path, original] of Object.entries(start.files)) {
      const text = restoreProtectedText(original, files.get(path) ?? "");
      if (text === undefined) return `${this.#fileName ?? path} must keep its EVOLVE-BLOCK marker lines.`;
      if (files.has(path)) files.set(path, text);
    }
    const candidate = { files: Object.fromEntries(files) };
    return findPathError(candidate) ?? candidate;
  }

  async #checkCandidate(
    candidate: Candidate | string,
    context: ProposalContext,
    signal: AbortSignal,
  ): Promise<string> {
    if (typeof candidate === "string") return `Failed: ${candidate}`;
    const { cases } = this.domain;
    const { aggregate } = await this.domain.evaluate(candidate, cases[getVisibleRole(cases)], signal, {
      isolation: context.isolationMode,
    });
    if (aggregate.usage) context.recordUsage(aggregate.usage);
    const diagnostics = truncateMiddle(getDiagnostics(aggregate) ?? "", MAX_DIAGNOSTICS_LENGTH);
    if (!aggregate.ok) return `Failed: ${diagnostics}`;
    const values = Object.entries(aggregate.values).map(([id, value]) => this.#labels.formatValue(id, value));
    return `Result: ${values.join(", ")}\n${diagnostics}`.trim();
  }
}
