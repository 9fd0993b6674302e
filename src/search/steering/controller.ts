import type { HintResult, PruneResult, Submission, SubmitRequest } from "../../contract/steering.js";
import { replayStep } from "../../core/engine.js";
import { type SearchNode, toNodeReference } from "../../core/node.js";
import { createEngine } from "../../engines/registry.js";
import { addAbortHandler, Notifier } from "../../util/async.js";
import { Refusal } from "../../util/errors.js";
import type { EvaluationCache } from "../evaluation-cache.js";
import type { SearchContext } from "../search-context.js";
import type { Expansion } from "../state.js";
import { listBranch, reselectBest } from "./pruning.js";

/** Every prompt has all hints, so their total length is bounded. */
const MAX_TOTAL_HINT_LENGTH = 16_000;

/** The search loop, as steering commands use it. */
export interface SteerableLoop {
  search: SearchContext;
  evaluations: EvaluationCache;
  /** Scores an expansion that has a proposal, and commits its node. Undefined if it is left for a resume. */
  completeExpansion(expansion: Expansion): Promise<SearchNode | undefined>;
}

/** Executes hints, submissions and prunes. A command waits for the loop to start, and is rejected after its end. */
export class SteeringController {
  readonly #opening = Promise.withResolvers<SteerableLoop | undefined>();
  /** The work of accepted commands, which the loop must outlast. */
  readonly #tasks = new Set<Promise<unknown>>();
  readonly #progress = new Notifier();
  #isClosed = false;

  open(loop: SteerableLoop): void {
    this.#opening.resolve(loop);
  }

  /** Resolves when `isDone()` holds, which is checked after each command, or when proposals end. */
  async waitUntil({ cancellation }: SearchContext, isDone: () => boolean): Promise<void> {
    // Commands may arrive through files, whose polling does not keep the process alive.
    using _keepAlive = setInterval(() => {}, 2 ** 30);
    addAbortHandler(cancellation.proposalSignal, () => this.#progress.notifyAll());
    while (!cancellation.proposalSignal.aborted && !isDone()) await this.#progress.wait();
  }

  /** Rejects further commands, and resolves when the accepted ones have finished. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#opening.resolve(undefined);
    await Promise.allSettled(this.#tasks);
  }

  async addHint(text: string): Promise<HintResult> {
    const { search } = this.#requireOpen(await this.#opening.promise);
    const { hints } = search.state;
    if (hints.includes(text)) return { hintCount: hints.length };
    const totalLength = hints.join("").length + text.length;
    if (totalLength > MAX_TOTAL_HINT_LENGTH)
      throw new Refusal(
        "too_large",
        `The run's hints would have ${totalLength} characters; the limit is ${MAX_TOTAL_HINT_LENGTH}. Shorten the text.`,
      );
    search.record({ type: "hinted", text });
    return { hintCount: hints.length };
  }

  async submitCandidate(request: SubmitRequest): Promise<Submission> {
    const { buildSubmittedCandidate } = await import("./submission.js");
    const { search, evaluations, completeExpansion } = this.#requireOpen(await this.#opening.promise);
    const { state, config, candidates, cancellation } = search;
    const parent = getNode(search, request.parent ?? 0);
    if (parent.isPruned || !parent.codeHash)
      throw new Refusal(
        "conflict",
        `Node ${parent.index} ${parent.isPruned ? "is pruned" : "has no source"}. Choose another parent.`,
      );
    if (state.dispatchedCount >= config.loop.expansions)
      throw new Refusal(
        "conflict",
        `All ${config.loop.expansions} expansions are used. Resume the run with more, then submit again.`,
      );
    const reference = candidates.put(
      buildSubmittedCandidate(request, candidates.get(parent.codeHash), search.domain.promptContext),
    );
    const { codeHash } = reference;
    if (state.prunedHashes.has(codeHash))
      throw new Refusal("conflict", "The candidate is identical to a pruned node.");

    const iteration = state.dispatchedCount + 1;
    const selection = { parent: parent.index };
    const visits = search.engine.dispatch?.(selection);
    search.record({ type: "dispatched", iteration, worker: 0, selection, visits });
    // A repair would replace the caller's candidate with a model's.
    const proposal = { ...reference, operator: "submit", summary: request.summary, final: true } as const;
    search.record({ type: "proposed", iteration, proposal });
    const scoring = this.#track(search, async (): Promise<Submission["node"]> => {
      const node = await completeExpansion(state.inFlight.get(iteration)!);
      if (!node || !request.wait) return undefined;
      return {
        nodeIndex: node.index,
        valid: node.status === "valid",
        score: node.fitness?.score ?? null,
        accepted: state.best === node,
        rawCriteria: node.values,
        error: node.failure?.errorSummary,
        feedback: await evaluations.getFeedback(codeHash, cancellation.evaluationSignal),
      };
    });
    return { iteration, codeHash, ...(request.wait && { node: await scoring }) };
  }

  async pruneNode(index: number): Promise<PruneResult> {
    const loop = this.#requireOpen(await this.#opening.promise);
    const { search, evaluations } = loop;
    const { state } = search;
    if (index === 0) throw new Refusal("invalid_request", "Node 0 is the seed, which can't be pruned.");
    const node = getNode(search, index);
    const engine = await createEngine(search.config.engine, search.getSourceText);
    this.#requireOpen(loop);
    const nodeIndexes = listBranch(state, index);
    if (!node.isPruned) {
      const branch = new Set(nodeIndexes);
      const best = state.bestHistory.findLast((each) => !branch.has(each.index));
      search.record({ type: "pruned", nodeIndex: index, nodeIndexes, best });
      // A replay gives the state that a resume would, and restores the elites that the branch displaced.
      for (const step of state.steps) replayStep(engine, step);
      search.engine = engine;
      await this.#track(search, () => reselectBest(search, evaluations));
    }
    return { nodeIndexes, best: state.best && toNodeReference(state.best) };
  }

  /** Resolves to undefined if the run stops first. Any other error fails the run. */
  #track<Value>({ cancellation }: SearchContext, work: () => Promise<Value>): Promise<Value | undefined> {
    const task = work()
      .catch((error) => {
        if (!cancellation.evaluationSignal.aborted) cancellation.fail(error);
        return undefined;
      })
      .finally(() => {
        this.#tasks.delete(task);
        this.#progress.notifyAll();
      });
    this.#tasks.add(task);
    return task;
  }

  #requireOpen(loop: SteerableLoop | undefined): SteerableLoop {
    if (loop && !this.#isClosed && !loop.search.cancellation.proposalSignal.aborted) return loop;
    throw new Refusal("conflict", "The run's search has ended. Resume it with more expansions to steer it.");
  }
}

function getNode({ state: { nodes } }: SearchContext, index: number): SearchNode {
  const node = nodes[index];
  if (node) return node;
  throw new Refusal("not_found", `The run has no node ${index}; its nodes are 0 to ${nodes.length - 1}.`);
}
