import { readdir } from "node:fs/promises";
import { Value } from "@sinclair/typebox/value";
import type { Settings } from "../../config/settings.js";
import { ResourceName } from "../../contract/primitives.js";
import {
  ApproveRequest,
  type DecisionLog,
  PauseRequest,
  ReportRequest,
  type ReportResult,
  RollbackRequest,
  type Target,
  type TargetList,
  type Verification,
  VerifyQuery,
} from "../../contract/targets.js";
import { validateInput } from "../../contract/validate.js";
import type { ReportInput } from "../../core/service.js";
import type { Language } from "../../languages/registry.js";
import { ignoreEnoent } from "../../storage/disk.js";
import { getErrorMessage, Refusal } from "../../util/errors.js";
import { recordReport } from "./canary.js";
import { readDecisionLog, toIsoString } from "./decisions.js";
import { TargetCorruptedError, TargetDirectory } from "./directory.js";
import { readTargetState, runTransaction, type TransactionCallback, withEntryReader } from "./ledger.js";
import { getTargetsRoot } from "./root.js";
import type { LedgerEntryOfType } from "./state.js";
import { getCurrentGeneration, getCurrentGenerationState, type TargetState } from "./state.js";
import { verifyTarget } from "./verify.js";
import { buildTargetView, summarizeTarget } from "./view.js";

/** Every operation on targets except promotion. It validates its requests and caches nothing, so any number of processes may use one. */
export class TargetStore {
  readonly #root: string;

  constructor(
    settings: Pick<Settings, "dataDir">,
    readonly clock: () => number = Date.now,
  ) {
    this.#root = getTargetsRoot(settings);
  }

  getDirectory(name: string): TargetDirectory {
    return new TargetDirectory(this.#root, name);
  }

  /** Includes corrupted targets, and those whose only promotions were rejected. */
  async listNames(): Promise<string[]> {
    const entries = (await ignoreEnoent(readdir(this.#root, { withFileTypes: true }))) ?? [];
    const names = entries.flatMap((entry) =>
      entry.isDirectory() && Value.Check(ResourceName, entry.name) ? entry.name : [],
    );
    // An unreadable directory is listed, so that it does not fail the whole listing.
    const hasContent = await Promise.all(
      names.map((name) =>
        this.getDirectory(name)
          .hasContent()
          .catch(() => true),
      ),
    );
    return names.filter((_, index) => hasContent[index]).sort();
  }

  async list(): Promise<TargetList> {
    const list: TargetList = { targets: [] };
    for (const name of await this.listNames()) {
      try {
        const state = await readTargetState(this.getDirectory(name));
        if (state.terms) list.targets.push(summarizeTarget(name, state, this.clock()));
        else if (state.entries > 0)
          list.rejected = [...(list.rejected ?? []), { name, updatedAt: toIsoString(state.at) }];
        if (state.damage) throw this.getDirectory(name).createCorruptionError(state.damage);
      } catch (error) {
        const problem = error instanceof TargetCorruptedError ? error.problem : getErrorMessage(error);
        list.damaged = [...(list.damaged ?? []), { name, problem }];
      }
    }
    return list;
  }

  async getState(name: string): Promise<TargetState> {
    return requireTarget(name, await readTargetState(this.getDirectory(name)));
  }

  async describe(name: string): Promise<Target> {
    return buildTargetView(this.getDirectory(name), await this.getState(name), this.clock());
  }

  async listDecisions(name: string): Promise<DecisionLog> {
    const directory = this.getDirectory(name);
    await directory.assertExists();
    return readDecisionLog(directory);
  }

  /** Like `describe`, but its error says that the update was committed, so that the caller does not retry. */
  async describeAfterUpdate(name: string): Promise<Target> {
    const state = await this.getState(name);
    try {
      return await buildTargetView(this.getDirectory(name), state, this.clock());
    } catch (error) {
      if (!(error instanceof TargetCorruptedError)) throw error;
      throw new Refusal(
        error.code,
        `Done: ${name} is at generation ${getCurrentGeneration(state)}. ${error.message}`,
      );
    }
  }

  async getCurrentProgram(
    name: string,
  ): Promise<{ code: string; hash: string; language: Language; generation: number }> {
    const state = await this.getState(name);
    const hash = getCurrentGenerationState(state)!.source;
    const code = await this.getDirectory(name).readSource(hash);
    return { code, hash, language: state.terms!.language, generation: getCurrentGeneration(state)! };
  }

  async getSource(name: string, generation: number | "held"): Promise<string> {
    const state = await this.getState(name);
    const found = generation === "held" ? state.hold : state.generations[generation];
    if (found) return this.getDirectory(name).readSource(found.source);
    throw generation === "held"
      ? createNoPendingApprovalError(name, "not_found")
      : createNoGenerationError(name, state, generation);
  }

  async report(name: string, input: ReportInput): Promise<ReportResult> {
    const report = validateInput(ReportRequest, input);
    return this.#runTransaction(name, (transaction) => recordReport(transaction, report));
  }

  async approve(name: string, request: ApproveRequest): Promise<Target> {
    const { hold: id, by } = validateInput(ApproveRequest, request);
    const requirePendingApproval = (state: TargetState): NonNullable<TargetState["hold"]> => {
      if (!state.hold) throw createNoPendingApprovalError(name, "conflict");
      if (state.hold.id !== id)
        throw new Refusal(
          "conflict",
          `hold is ${id}, but the pending approval of ${name} has id ${state.hold.id}. Review that one, then approve its id.`,
        );
      assertNotPaused(name, state);
      return state.hold;
    };
    const { span } = requirePendingApproval(await this.getState(name));
    const pendingEntry = await withEntryReader(this.getDirectory(name), (readEntry) =>
      readEntry<LedgerEntryOfType<"held">>(span),
    );
    const { source, origin, evidence, probation, needs: capabilities } = pendingEntry;
    await this.#runTransaction(name, ({ state, record }) => {
      requirePendingApproval(state);
      const generation = state.generations.length;
      record({
        type: "promoted",
        generation,
        source,
        origin,
        evidence,
        probation,
        approval: { by, capabilities },
      });
    });
    return this.describeAfterUpdate(name);
  }

  async rollback(name: string, input: RollbackRequest): Promise<Target> {
    const request = validateInput(RollbackRequest, input);
    await this.#runTransaction(name, ({ state, record }) => {
      const from = getCurrentGeneration(state)!;
      const { to_generation: to = state.line.at(-2), from_generation: expected = from } = request;
      const createConflict = (problem: string): Refusal =>
        new Refusal("conflict", `${name} is at generation ${from}${problem}.`);
      if (expected !== from) throw createConflict(`, not ${expected} (from_generation)`);
      if (to === undefined) throw createConflict(", the original, so there is nothing to roll back to");
      if (to === from) throw createConflict(" already (to_generation)");
      if (!state.generations[to]) throw createNoGenerationError(name, state, to);
      record({ type: "rolled_back", from, to, reason: request.reason ?? "By request.", automatic: false });
    });
    return this.describeAfterUpdate(name);
  }

  async setPaused(name: string, paused: boolean, request: PauseRequest): Promise<Target> {
    const { reason } = validateInput(PauseRequest, request);
    await this.#runTransaction(name, ({ state, record }) => {
      if (state.paused !== paused) record({ type: paused ? "paused" : "resumed", reason });
    });
    return this.describeAfterUpdate(name);
  }

  async verify(name: string, head?: string): Promise<Verification> {
    return verifyTarget(this.getDirectory(name), validateInput(VerifyQuery, { head }).head);
  }

  #runTransaction<Result>(name: string, callback: TransactionCallback<Result>): Promise<Result> {
    return runTransaction(this.getDirectory(name), this.clock, (transaction) =>
      callback({ ...transaction, state: requireTarget(name, transaction.state) }),
    );
  }
}

export function assertNotPaused(name: string, { paused }: TargetState): void {
  if (paused) throw new Refusal("paused", `Promotions to ${name} are paused; resume them first.`);
}

function requireTarget(name: string, state: TargetState): TargetState {
  if (state.terms) return state;
  const reason = state.entries > 0 ? ": no promotion to it has passed" : "";
  throw new Refusal("not_found", `There is no target ${name}${reason}.`);
}

function createNoGenerationError(name: string, { generations }: TargetState, generation: number): Refusal {
  return new Refusal(
    "not_found",
    `${name} has no generation ${generation}; it has 0 to ${generations.length - 1}.`,
  );
}

function createNoPendingApprovalError(name: string, code: "conflict" | "not_found"): Refusal {
  const advice = "A pending approval expires when the current generation changes; promote the run again.";
  return new Refusal(code, `${name} has no pending approval. ${advice}`);
}
