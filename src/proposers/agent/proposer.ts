import { parseAgents } from "../../config/agents.js";
import type { AgentsConfig, ModelProposerConfig } from "../../config/run-config.js";
import type { Settings } from "../../config/settings.js";
import { type Candidate, listChanges } from "../../core/candidate.js";
import type { Domain, PromptContext } from "../../core/domain.js";
import { addUsage, NO_USAGE, type Usage } from "../../core/model.js";
import type { FailedAttempt, Proposal, ProposalContext, Proposer } from "../../core/proposer.js";
import type { SandboxPool, SandboxSession } from "../../sandbox/pool.js";
import { FatalRunError } from "../../util/errors.js";
import { describeChange } from "../model/differences.js";
import type { PromptSection } from "../model/prompt.js";
import { type AgentLaunch, resolveLaunch } from "./launch.js";
import { runSession, type SessionResult } from "./session.js";
import { AgentTask } from "./task.js";

/** An agent that fails this often in a row, as at a subscription's usage limit, ends the run, which can be resumed. */
const MAX_CONSECUTIVE_FAILURES = 3;
const MIN_SESSION_BUDGET = 0.01;

interface AgentRequest {
  launch: AgentLaunch;
  purpose: "propose" | "repair";
  /** What the agent's copy starts with. */
  start: Candidate;
  sections: PromptSection[];
}

/** Lets coding agents take turns at editing a private copy of the parent. */
export class AgentProposer implements Proposer {
  readonly #config: AgentsConfig;
  readonly #launches: AgentLaunch[];
  readonly #task: AgentTask;
  readonly #sandbox: SandboxSession;
  readonly #failureCounts = new Map<AgentLaunch, number>();
  /** The budgets of the sessions in flight. */
  readonly #reservations = new Set<Usage>();
  #sessionCount = 0;

  /** Throws a `SetupError` if an agent's program or login is missing. */
  constructor(
    config: ModelProposerConfig,
    private readonly domain: Domain,
    promptContext: PromptContext,
    settings: Settings,
    sandboxes: SandboxPool,
  ) {
    this.#config = config.agents!;
    this.#launches = parseAgents(settings.agents)
      .filter(({ name }) => this.#config.names.includes(name))
      .map((agent) => resolveLaunch(agent, settings));
    this.#task = new AgentTask(config, domain, promptContext);
    this.#sandbox = sandboxes.openSession();
  }

  async propose(context: ProposalContext, signal: AbortSignal): Promise<Proposal> {
    const { formatter } = this.#task;
    const launch = this.#launches[this.#sessionCount++ % this.#launches.length]!;
    const sections = [
      ...(await formatter.formatParentStatus(context)),
      formatter.formatInspiration(context),
      context.parent.fitness
        ? "Change it to get a better result."
        : "Change it so that it is valid and scores well.",
    ];
    return this.#runAgent(
      { launch, purpose: "propose", start: context.parent.candidate, sections },
      context,
      signal,
    );
  }

  repair(context: ProposalContext, attempt: FailedAttempt, signal: AbortSignal): Promise<Proposal> {
    const launch = this.#launches.find(({ name }) => name === attempt.model) ?? this.#launches[0]!;
    const [parent, failed] = [context.parent.candidate, attempt.scored?.candidate];
    const sections = [
      ...this.#task.formatter.formatFailedAttempt(attempt, failed, parent),
      "Fix this and keep its idea.",
    ];
    return this.#runAgent({ launch, purpose: "repair", start: failed ?? parent, sections }, context, signal);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#sandbox[Symbol.dispose]();
  }

  async #runAgent(
    agentRequest: AgentRequest,
    context: ProposalContext,
    signal: AbortSignal,
  ): Promise<Proposal> {
    const { launch, purpose, start, sections } = agentRequest;
    const prompt = await this.#task.buildPrompt(start, sections, launch.usesAcp, context, signal);
    const budget = this.#allocateBudget(context);
    if (!launch.usesAcp && this.#config.share === 1 && Math.min(budget.cents, budget.tokens) < Infinity)
      throw new FatalRunError(
        `The agent ${launch.name} is a plain command, which reports no usage, so --max-cost and --max-tokens can't limit it. Use --max-time or --expansions.`,
      );
    this.#reservations.add(budget);
    const request = { ...this.#config, ...this.#task.describeWorkspace(start, context), prompt, budget };
    const result = await runSession(launch, request, this.#sandbox, signal).finally(() =>
      this.#reservations.delete(budget),
    );
    const { usage, limit } = result;
    context.recordTranscript?.({
      purpose,
      model: launch.name,
      messages: [{ role: "user", content: prompt }, ...result.messages],
      error: signal.aborted
        ? "The run was stopped."
        : (result.error ?? (limit && `The session reached its ${limit} limit.`)),
    });
    try {
      signal.throwIfAborted();
      const proposal = this.#toProposal(agentRequest, result, budget, context);
      return { ...proposal, operator: "agent", model: launch.name, usage };
    } catch (error) {
      if (usage.tokens > 0 || usage.cents > 0) context.recordUsage(usage);
      throw error;
    }
  }

  /** Divides what is not reserved among the idle workers, so that concurrent sessions can't exceed the run's budget. */
  #allocateBudget(context: ProposalContext): Usage {
    const remaining = context.getRemainingBudget!();
    const reserved = [...this.#reservations].reduce(addUsage, NO_USAGE);
    const idleCount = Math.max(1, this.#config.workers - this.#reservations.size);
    const allocate = (key: "tokens" | "cents"): number =>
      remaining[key] === Infinity
        ? Infinity
        : Math.max(MIN_SESSION_BUDGET, (remaining[key] - reserved[key]) / idleCount);
    return { tokens: allocate("tokens"), cents: allocate("cents") };
  }

  #toProposal(
    { launch, start }: AgentRequest,
    result: SessionResult,
    budget: Usage,
    context: ProposalContext,
  ): Proposal {
    const { sources, error, limit, setupError } = result;
    const subject = `The agent ${launch.name}`;
    if (setupError) throw setupError;
    if (launch.usesAcp && !error && !limit) assertUsageIsReported(subject, result, budget);
    if (!sources)
      return {
        kind: "bad_reply",
        error: `${subject} wrote a key or a login to an editable file, so its changes were dropped.`,
      };
    const candidate = this.#task.toCandidate(sources, start);
    const isUnchanged = typeof candidate !== "string" && listChanges(start, candidate).length === 0;
    const failureCount = error && isUnchanged ? (this.#failureCounts.get(launch) ?? 0) + 1 : 0;
    this.#failureCounts.set(launch, failureCount);
    if (failureCount >= MAX_CONSECUTIVE_FAILURES)
      throw new FatalRunError(`${subject} failed ${failureCount} times in a row: ${error}`);
    if (typeof candidate === "string") return { kind: "bad_reply", error: candidate, diagnosis: candidate };
    if (failureCount > 0)
      return { kind: "proposer_error", error: `${subject} failed: ${error}`, isInfrastructureError: true };
    if (isUnchanged)
      return {
        kind: "unchanged",
        error: `${subject} changed no editable file${limit ? ` within its ${limit} limit` : ""}.`,
      };
    const answer = result.messages.at(-1);
    const hasAnswer = !limit && !error && answer?.role === "assistant" && !answer.tool;
    const summary = hasAnswer ? answer.content.trim().split("\n").at(-1)!.slice(0, 300) : "";
    const { language } = this.domain.promptContext;
    return { candidate, summary: summary || describeChange(context.parent.candidate, candidate, language) };
  }
}

function assertUsageIsReported(subject: string, { usage, hasKnownCost }: SessionResult, budget: Usage): void {
  if (budget.cents < Infinity && !hasKnownCost)
    throw new FatalRunError(
      `${subject} reported no cost, so --max-cost can't limit it. ${usage.tokens > 0 ? "Give its model's price with --price INPUT,OUTPUT, or use --max-tokens" : "Use --max-time"}.`,
    );
  if (budget.tokens < Infinity && usage.tokens === 0)
    throw new FatalRunError(`${subject} reported no tokens, so --max-tokens can't limit it. Use --max-time.`);
}
