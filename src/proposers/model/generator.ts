import type { ModelProposerConfig } from "../../config/run-config.js";
import type { Operator } from "../../contract/events.js";
import { type Candidate, createCandidate, getSource, joinSources } from "../../core/candidate.js";
import type { PromptContext } from "../../core/domain.js";
import { type ChatMessage, NO_USAGE } from "../../core/model.js";
import { getProposalOrigin, type ProposalOrigin } from "../../core/node.js";
import type { Proposal, ProposalContext } from "../../core/proposer.js";
import { createTranscriptEntry } from "../../core/transcript.js";
import { describeChange } from "./differences.js";
import { findReadRequests } from "./file-view.js";
import { MessageBuilder, type Prompt, type ResponseFormat } from "./messages.js";
import { MetricLabels } from "./metric-labels.js";
import type { ModelPool } from "./model-pool.js";
import { PromptFormatter, type PromptSection } from "./prompt.js";
import { parseRepositoryResponse } from "./repository-response.js";
import { parseResponse } from "./response.js";

/** Below this length, a rewrite is barely longer than edits, and cannot fail to match. */
const MIN_LENGTH_FOR_EDITS = 1200;
/** Above this length, a repository's files would not fit in one response. */
const MAX_LENGTH_FOR_REPOSITORY_REWRITE = 20_000;
/** The number of times that a model may ask for files before it must answer. */
const MAX_READ_ROUNDS = 3;

/** Analyzing a parent may take this share of the latest model call's time, or a fixed time in the first prompts. */
const [ANALYSIS_SHARE, INITIAL_ANALYSIS_SECONDS, INITIAL_CALL_COUNT] = [0.5, 10, 8];

interface GenerationRequest extends ProposalOrigin {
  operator: Operator;
  parent: Candidate;
  /** In a repair: the candidate to change, if it differs from `parent`. */
  attempt?: Candidate;
  /** The prompt sections after the source. The last one states the goal. */
  sections: PromptSection[];
  responseFormat: ResponseFormat;
  isRepair?: boolean;
  /** In a repair: the name of the model to call. */
  model?: string;
}

/** Whether the run's token and cost budgets allow another call, after `unrecordedUsage` is added to its cost. */
export function hasRemainingBudget(context: ProposalContext, unrecordedUsage = NO_USAGE): boolean {
  const { tokens = Infinity, cents = Infinity } = context.getRemainingBudget?.() ?? {};
  return tokens > unrecordedUsage.tokens && cents > unrecordedUsage.cents;
}

/** Requests a new candidate from a model. All operators share one instance, and thus one system message. */
export class CandidateGenerator {
  readonly formatter: PromptFormatter;
  readonly #messageBuilder: MessageBuilder;
  #callCount = 0;
  #callSeconds = 0;

  constructor(
    private readonly modelPool: ModelPool,
    private readonly config: ModelProposerConfig,
    private readonly promptContext: PromptContext,
  ) {
    this.formatter = new PromptFormatter(
      new MetricLabels(config.scorecard, promptContext.metric),
      promptContext.language,
      () =>
        Math.max(
          ANALYSIS_SHARE * this.#callSeconds,
          this.#callCount < INITIAL_CALL_COUNT ? INITIAL_ANALYSIS_SECONDS : 0,
        ),
    );
    this.#messageBuilder = new MessageBuilder(config, promptContext);
  }

  /** With `options.edit` "auto", selects edits for a long `candidate` unless `prefersRewrite` is set. */
  selectResponseFormat(candidate: Candidate, prefersRewrite = false): ResponseFormat {
    const { length } = joinSources(candidate);
    const isTooLong = this.promptContext.repository && length > MAX_LENGTH_FOR_REPOSITORY_REWRITE;
    return this.resolveResponseFormat(
      length < MIN_LENGTH_FOR_EDITS || (prefersRewrite && !isTooLong) ? "rewrite" : "edit",
    );
  }

  /** Returns `preferred`, unless `options.edit` fixes the format. */
  resolveResponseFormat(preferred: ResponseFormat): ResponseFormat {
    return ({ auto: preferred, diff: "edit", rewrite: "rewrite" } as const)[this.config.editFormat];
  }

  /**
   * Builds the messages of a call that writes no candidate, such as a planner's: the task, `candidate`, the hints
   * and `sections`. The last section states the goal and the response format.
   */
  async buildAnalysisMessages(
    candidate: Candidate,
    sections: PromptSection[],
    context: ProposalContext,
    signal: AbortSignal,
  ): Promise<ChatMessage[]> {
    const maxLength = this.modelPool.getMaxPromptLength();
    return (await this.#messageBuilder.buildPrompt({ candidate, sections, maxLength }, context, signal))
      .messages;
  }

  async generateCandidate(
    request: GenerationRequest,
    context: ProposalContext,
    signal: AbortSignal,
  ): Promise<Proposal> {
    const { parent, attempt, sections, responseFormat } = request;
    const readRequests: string[] = [];
    let modelName = request.model;
    for (let readCount = 0; ;) {
      const maxLength = this.modelPool.getMaxPromptLength();
      const allowsReads = readCount < MAX_READ_ROUNDS;
      const prompt = await this.#messageBuilder.buildPrompt(
        { candidate: attempt ?? parent, sections, responseFormat, maxLength, readRequests, allowsReads },
        context,
        signal,
      );
      // An attempt is rarely sent twice, and a cache write costs extra.
      if (attempt) prompt.messages.at(-1)!.cachedPrefixLength = undefined;
      const startTime = performance.now();
      const completion = await this.modelPool.requestCompletion(prompt.messages, context, signal, modelName);
      this.#callCount++;
      this.#callSeconds = (performance.now() - startTime) / 1000;
      context.recordTranscript?.(
        createTranscriptEntry(request.isRepair ? "repair" : "propose", prompt.messages, completion),
      );
      const origin = { ...getProposalOrigin(request), model: completion.model, usage: completion.usage };
      if (completion.ok) {
        const proposal = this.#parseProposal(completion, request, prompt);
        const newRequests =
          prompt.offersReads && "error" in proposal ? findReadRequests(completion.text) : [];
        if (newRequests.length === 0 || !hasRemainingBudget(context, completion.usage))
          return { ...proposal, ...origin };
        readRequests.push(...newRequests);
        [modelName, readCount] = [completion.model, readCount + 1];
      } else if (!prompt.isFitted || this.modelPool.getMaxPromptLength() >= maxLength) {
        // Otherwise the error stated a smaller context size, to which the next prompt is fitted.
        return { ...origin, kind: "model_error", error: completion.error, isInfrastructureError: true };
      }
      if (completion.usage.tokens > 0) context.recordUsage(completion.usage);
    }
  }

  #parseProposal(
    completion: { text: string; truncated: boolean },
    { parent, attempt }: GenerationRequest,
    { omittedPaths }: Prompt,
  ): Proposal {
    const { language, repository, contextFiles = {} } = this.promptContext;
    const { requestsSelfRating } = this.config;
    const contextPaths = Object.keys(contextFiles);
    const response = repository
      ? parseRepositoryResponse(completion, {
          repository,
          parent,
          attempt,
          contextPaths,
          omittedPaths,
          requestsSelfRating,
        })
      : parseResponse(completion, {
          language,
          parent: getSource(parent),
          attempt: attempt && getSource(attempt),
          requestsSelfRating,
        });
    if ("error" in response) return response;
    const candidate = "code" in response ? createCandidate(response.code) : response.candidate;
    const summary = response.summary ?? describeChange(parent, candidate, language);
    return { candidate, summary, selfRating: response.selfRating };
  }
}
