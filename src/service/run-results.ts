import { readEventsUntil } from "../client/event-stream.js";
import { RunView, type RunViewNode } from "../client/run-view.js";
import type { RunSummary } from "../contract/summary.js";
import type { GainVerification } from "../contract/verification.js";
import type { Candidate } from "../core/candidate.js";
import { getResultNode } from "../core/result-node.js";
import type { EvolveService } from "../core/service.js";
import { formatVerdict } from "../core/verdict.js";
import { FatalRunError } from "../util/errors.js";

export const NODE_NAME_PATTERN = /^(\d+|best|seed)$/;

/** Reads the nodes and the sources of a run, as of its `summary`. */
export class RunResults<Service extends EvolveService = EvolveService> {
  constructor(
    readonly service: Service,
    readonly summary: RunSummary,
  ) {}

  get id(): string {
    return this.summary.searchId;
  }

  /** The node that the run delivers. */
  get best(): NonNullable<RunSummary["best"]> {
    const node = getResultNode(this.summary);
    if (!node) throw new FatalRunError(`The run ${this.id} has no valid candidate.`);
    return node;
  }

  /** Throws if verification found the result worse than the seed. `advice` ends the message. */
  assertResultIsNotWorse(advice?: string): void {
    assertNotWorse("The result", this.summary.verification, advice);
  }

  /** The verification of the result or of a point of the front, if `node` has the candidate of one. */
  findVerification({ codeHash }: Pick<RunViewNode, "codeHash">): GainVerification | undefined {
    const { verification, front } = this.summary;
    if (codeHash === getResultNode(this.summary)?.codeHash) return verification;
    return front?.find((point) => point.codeHash === codeHash)?.verification;
  }

  /** Throws if the run has a front, and verification found `node` worse than the seed. `advice` ends the message. */
  assertPointIsNotWorse(node: RunViewNode, advice?: string): void {
    assertNotWorse(`Node ${node.nodeIndex}`, this.summary.front && this.findVerification(node), advice);
  }

  readView(): Promise<RunView> {
    return RunView.fromBatches(readEventsUntil(this.service, this.summary));
  }

  resolveNode({ nodes }: RunView, name: string): RunViewNode {
    if (!NODE_NAME_PATTERN.test(name)) throw new Error(`A node is a number, seed or best, not "${name}".`);
    const node = nodes[name === "best" ? this.best.nodeIndex : name === "seed" ? 0 : Number(name)];
    if (node) return node;
    const range = nodes.length > 0 ? `; its nodes are 0 to ${nodes.length - 1}` : "";
    throw new Error(`The run ${this.id} has no node ${name}${range}.`);
  }

  async readFiles({ nodeIndex, codeHash }: Pick<RunViewNode, "nodeIndex" | "codeHash">): Promise<Candidate> {
    if (!codeHash) throw new FatalRunError(`Node ${nodeIndex} has no source: its proposal failed.`);
    return this.service.getCandidateFiles(this.id, codeHash);
  }
}

function assertNotWorse(subject: string, verification: GainVerification | undefined, advice?: string): void {
  if (verification?.verdict === "worse")
    throw new FatalRunError(
      `${subject} is rejected as ${formatVerdict(verification)}${advice ? `\n${advice}` : ""}`,
    );
}
