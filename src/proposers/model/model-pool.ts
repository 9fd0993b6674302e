import type { ModelProposerConfig } from "../../config/run-config.js";
import type { Endpoint } from "../../contract/request.js";
import type { ChatMessage, Completion } from "../../core/model.js";
import { compareFitness, type Fitness, getBaseIndex, type SearchNode } from "../../core/node.js";
import type { ProposalContext } from "../../core/proposer.js";
import { requestCompletion } from "../../models/call.js";
import { ModelClient } from "../../models/client.js";
import { ModelSession } from "../../models/session.js";
import { estimateCharacters } from "../../models/usage.js";
import { truncateMiddle } from "../../util/text.js";

/** The cooldown doubles with each consecutive failure. */
const [INITIAL_COOLDOWN_ITERATIONS, MAX_COOLDOWN_ITERATIONS] = [4, 256];

interface PooledModel {
  /** Undefined for a single endpoint without a model name. */
  name: string | undefined;
  weight: number;
  client: ModelClient;
  /** 0 after a successful call. */
  cooldownIterations: number;
  cooldownUntil: number;
}

type PoolCompletion = Completion & { model?: string };

/** A run's models. A bandit selects one for each call, and the others are its fallbacks. */
export class ModelPool {
  readonly #models: PooledModel[];
  readonly #planner: PooledModel | undefined;
  readonly #bandit: Bandit;

  constructor(config: ModelProposerConfig, session = new ModelSession()) {
    const { endpoints, plannerEndpoint, modelCall } = config;
    const createModel = (endpoint: Endpoint, name: string | undefined): PooledModel => ({
      name,
      weight: endpoint.weight ?? 1,
      client: new ModelClient(modelCall, endpoint, session),
      cooldownIterations: 0,
      cooldownUntil: 0,
    });
    const names = assignModelNames(endpoints);
    this.#models = endpoints.map((endpoint, index) =>
      createModel(endpoint, endpoints.length > 1 || endpoint.model ? names[index] : undefined),
    );
    this.#planner =
      plannerEndpoint &&
      createModel(plannerEndpoint, truncateMiddle(plannerEndpoint.model ?? "planner", 200));
    const hasPrices =
      endpoints.every(({ price }) => price) && endpoints.some(({ price }) => price!.output > 0);
    this.#bandit = new Bandit(names, hasPrices ? "cents" : "tokens");
  }

  /**
   * Calls each model until one succeeds, skipping those that are paused. Throws a `FatalRunError` only if all of them
   * do. With `modelName`, the others are called only while that model is unavailable.
   */
  requestCompletion(
    messages: ChatMessage[],
    context: ProposalContext,
    signal: AbortSignal,
    modelName?: string,
  ): Promise<PoolCompletion> {
    const namedModel = this.#models.find(({ name }) => name === modelName);
    const ranked = namedModel ? [...new Set([namedModel, ...this.#models])] : this.#rankModels(context);
    return this.#callInOrder(ranked, namedModel, messages, context, signal);
  }

  /** Calls the planner, or the other models if there is none or it is unavailable. */
  requestPlan(
    messages: ChatMessage[],
    context: ProposalContext,
    signal: AbortSignal,
  ): Promise<PoolCompletion> {
    const planner = this.#planner;
    if (!planner) return this.requestCompletion(messages, context, signal);
    return this.#callInOrder([planner, ...this.#models], planner, messages, context, signal);
  }

  async #callInOrder(
    ranked: PooledModel[],
    namedModel: PooledModel | undefined,
    messages: ChatMessage[],
    context: ProposalContext,
    signal: AbortSignal,
  ): Promise<PoolCompletion> {
    const clients = ranked.map(({ client }) => client);
    const { client, completion } = await requestCompletion(
      clients,
      messages,
      signal,
      (failedClient, error) => {
        const failedModel = ranked[clients.indexOf(failedClient)]!;
        if (ranked.length > 1) this.#startCooldown(failedModel, error, context);
        return failedModel !== namedModel;
      },
    );
    const pooledModel = ranked[clients.indexOf(client)]!;
    if (completion.ok) [pooledModel.cooldownIterations, pooledModel.cooldownUntil] = [0, 0];
    return { ...completion, model: pooledModel.name };
  }

  /** Returns the characters that a prompt may have, for every model of the pool. */
  getMaxPromptLength(): number {
    return estimateCharacters(
      Math.min(...this.#models.map(({ client }) => client.outputLimit.getPromptLimit())),
    );
  }

  /** Weighted sampling without replacement, by sorting exponential variates. Models in cooldown come last. */
  #rankModels({ nodes, random, iteration }: ProposalContext): PooledModel[] {
    const factors = this.#bandit.computeWeightFactors(nodes);
    return this.#models
      .map((pooledModel, index) => ({
        pooledModel,
        isCoolingDown: Number(iteration <= pooledModel.cooldownUntil),
        time: -Math.log(1 - random()) / (pooledModel.weight * factors[index]!),
      }))
      .sort((a, b) => a.isCoolingDown - b.isCoolingDown || a.time - b.time)
      .map(({ pooledModel }) => pooledModel);
  }

  #startCooldown(pooledModel: PooledModel, error: string, { iteration, warn }: ProposalContext): void {
    if (iteration <= pooledModel.cooldownUntil) return;
    if (pooledModel.cooldownIterations === 0)
      warn(`${error} The other models temporarily replace ${pooledModel.name}.`);
    pooledModel.cooldownIterations = Math.min(
      2 * pooledModel.cooldownIterations || INITIAL_COOLDOWN_ITERATIONS,
      MAX_COOLDOWN_ITERATIONS,
    );
    pooledModel.cooldownUntil = iteration + pooledModel.cooldownIterations;
  }
}

/** Returns unique names for events. They never contain a URL. */
function assignModelNames(endpoints: Endpoint[]): string[] {
  const names = endpoints.map(({ model = "" }) => truncateMiddle(model, 200));
  return names.map((name, index) =>
    name && names.indexOf(name) === names.lastIndexOf(name) ? name : `${name || "llm"}[${index}]`,
  );
}

/** A half-life of about 140 nodes, since the best model can change during a run. */
const DECAY_FACTOR = 0.995;
const EXPLOITATION_EXPONENT = 4;
/** The share of cost that is attributed per expansion, so that a free model can also be penalized. */
const FIXED_COST_SHARE = 0.1;
/** The reward for a gain over the parent that is not a new best. */
const LOCAL_GAIN_REWARD = 0.25;

interface ArmStatistics {
  reward: number;
  cost: number;
  calls: number;
}

/** Rates models by improvement per cost. Its state is derived from the committed nodes, processing each once. */
export class Bandit {
  readonly #arms: Map<string, ArmStatistics>;
  #processedCount = 0;
  #bestFitness: Fitness | undefined;
  /** The exponential moving average of the logarithms of gains. */
  #meanLogGain: number | undefined;

  constructor(
    names: string[],
    private readonly costUnit: "tokens" | "cents",
  ) {
    this.#arms = new Map(names.map((name) => [name, { reward: 0, cost: 0, calls: 0 }]));
  }

  /** Returns a factor for each model's weight: 1 if its reward is proportional to its share of the cost. */
  computeWeightFactors(nodes: readonly SearchNode[]): number[] {
    while (this.#processedCount < nodes.length) this.#processNode(nodes[this.#processedCount++]!, nodes);
    const arms = [...this.#arms.values()];
    const [rewards, costs, calls] = (["reward", "cost", "calls"] as const).map((key) =>
      arms.reduce((sum, arm) => sum + arm[key], 0),
    ) as [number, number, number];
    return arms.map((arm) => {
      const callShare = calls && arm.calls / calls;
      const share = costs
        ? FIXED_COST_SHARE * callShare + ((1 - FIXED_COST_SHARE) * arm.cost) / costs
        : callShare;
      return ((arm.reward + 1) / (share * rewards + 1)) ** EXPLOITATION_EXPONENT;
    });
  }

  #processNode(node: SearchNode, nodes: readonly SearchNode[]): void {
    const { fitness, model, usage } = node;
    const best = this.#bestFitness;
    const isBest = compareFitness(fitness, best) > 0;
    if (isBest) this.#bestFitness = fitness;
    const modelArm = this.#arms.get(model!);
    if (!modelArm || !usage) return;
    for (const arm of this.#arms.values()) {
      arm.reward *= DECAY_FACTOR;
      arm.cost *= DECAY_FACTOR;
      arm.calls *= DECAY_FACTOR;
    }
    modelArm.calls++;
    modelArm.cost += usage[this.costUnit];
    const base = nodes[getBaseIndex(node)!]!.fitness ?? best;
    if (compareFitness(fitness, base) <= 0) return;
    modelArm.reward +=
      (isBest ? 1 : LOCAL_GAIN_REWARD) * this.#normalizeGain(fitness!.score - (base?.score ?? Infinity));
  }

  /** Maps `gain` to (0, 2), with 1 for a typical gain, so that the score's scale and offset have no effect. */
  #normalizeGain(gain: number): number {
    if (!(gain > 0 && gain < Infinity)) return 1;
    const logGain = Math.log(gain);
    const meanLogGain = this.#meanLogGain ?? logGain;
    this.#meanLogGain = meanLogGain + (logGain - meanLogGain) / 8;
    return 2 / (1 + Math.exp(meanLogGain - logGain));
  }
}
