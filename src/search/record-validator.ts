import type { FrontChange } from "../contract/front.js";
import type { Usage } from "../core/model.js";
import type { SearchNode, ValidNode } from "../core/node.js";
import { findEngine } from "../engines/registry.js";
import { LANGUAGES } from "../languages/registry.js";
import { MAX_LOST_EVENTS_PER_RECORD, type RunRecord, type TimestampedRecord } from "../storage/records.js";

const CODE_HASH_PATTERN = /^sha256:[0-9a-f]{64}$/;
const MAX_TIMESTAMP = 8.64e15;

/**
 * Checks stored records in order: that each has the fields that readers depend on, and follows from those before it.
 * It is not a TypeBox schema, because the read-only commands don't load TypeBox.
 */
export class RecordValidator {
  #sequence: number | undefined;
  #nodeCount = 0;
  #dispatchedCount = 0;
  #ideaCount = 0;
  readonly #inFlight = new Set<number>();

  constructor(private readonly countEvents: (record: RunRecord) => number) {}

  /** Returns why `record` is invalid, if it is. May throw a `TypeError` for a record of the wrong shape. */
  findError(record: TimestampedRecord): string | undefined {
    const isFirst = this.#sequence === undefined;
    if ((record.type === "started") !== isFirst) return "is out of order";
    if (!isCount(record.at) || record.at > MAX_TIMESTAMP || !this.#acceptFields(record))
      return "is not a valid record";
    const eventCount = this.countEvents(record);
    this.#sequence = isFirst ? Math.max(eventCount, record.sequence) : this.#sequence! + eventCount;
    return isCount(record.sequence) && record.sequence === this.#sequence ? undefined : "is out of order";
  }

  #acceptFields(record: RunRecord): boolean {
    switch (record.type) {
      case "started":
        return (
          isString(record.searchId) &&
          (record.engine === "stub" || findEngine(record.engine) !== undefined) &&
          LANGUAGES.includes(record.language) &&
          [record.expansions, record.numberedFrom].every(isCount)
        );
      case "resumed":
        return isCount(record.expansions);
      case "log":
        return isString(record.level) && isString(record.message);
      case "isolated":
        return isString(record.mode);
      case "minimized": {
        const { node, minimization } = record;
        const isResultNode =
          !node ||
          (node.index === this.#nodeCount && this.#isSelection(node.selection!) && isValidNode(node));
        return isResultNode && Array.isArray(minimization.hunks);
      }
      case "hinted":
        return isString(record.text);
      case "pruned":
        return (
          [record.nodeIndex, ...record.nodeIndexes].every(
            (index) => isCount(index) && index > 0 && index < this.#nodeCount,
          ) &&
          (record.best === undefined || this.#isBest(record.best))
        );
      case "reselected":
        return this.#isBest(record.best);
      case "readmitted":
        return this.#isFrontChange(record.frontChange);
      case "rescored":
        return record.best === undefined || this.#isBest(record.best);
      case "lost":
        return isCount(record.count) && record.count <= MAX_LOST_EVENTS_PER_RECORD;
      case "evaluated": {
        const { codeHash, role, result } = record;
        return (
          isCodeHash(codeHash) &&
          ["rollout", "gate", "test"].includes(role) &&
          isOptionalUsage(result.usage) &&
          (result.ok === true
            ? isNumberMap(result.values)
            : result.ok === false && isString(result.error) && isString(result.errorSummary))
        );
      }
      case "seeded":
        return (
          this.#nodeCount === 0 &&
          isCodeHash(record.node.codeHash) &&
          [record.node.failure ? (record.score ?? 0) : record.score, record.spread].every(Number.isFinite) &&
          record.fingerprint.constructor === Object &&
          this.#acceptNode(record.node) &&
          (!record.frontChange || this.#isFrontChange(record.frontChange))
        );
      case "dispatched":
        this.#inFlight.add(record.iteration);
        return record.iteration === ++this.#dispatchedCount && this.#isSelection(record.selection);
      case "proposed": {
        const { iteration, proposal } = record;
        return (
          this.#inFlight.has(iteration) &&
          isOptionalUsage(proposal.usage) &&
          (proposal.codeHash === undefined ? isString(proposal.error) : isCodeHash(proposal.codeHash))
        );
      }
      case "verified": {
        const { verdict, metric, notes } = record.result.verification;
        return isCodeHash(record.codeHash) && [verdict, metric.name, ...notes].every(isString);
      }
      case "planned":
        return (
          isUsage(record.usage) &&
          record.base < this.#nodeCount &&
          record.ideas.every(
            ({ id, title, description }) => id === ++this.#ideaCount && [title, description].every(isString),
          )
        );
      case "spent":
        return isUsage(record.usage);
      case "committed":
        return (
          this.#inFlight.delete(record.node.iteration) &&
          this.#isSelection(record.node.selection!) &&
          typeof record.accepted === "boolean" &&
          isUsage(record.cost) &&
          this.#acceptNode(record.node) &&
          (!record.frontChange || this.#isFrontChange(record.frontChange))
        );
      case "finished":
        return isString(record.result.status) && isString(record.result.stopReason);
      default:
        record satisfies never;
        return false;
    }
  }

  #acceptNode(node: SearchNode): boolean {
    if (node.index !== this.#nodeCount++ || !isCount(node.depth)) return false;
    if (node.coordinates?.every(Number.isFinite) === false) return false;
    if (node.status === "valid") return isValidNode(node);
    const hasExpectedCode =
      node.status === "invalid" ? isCodeHash(node.codeHash) : node.status === "no_candidate";
    return hasExpectedCode && isString(node.failure.kind) && isString(node.failure.errorSummary);
  }

  #isFrontChange({ added, removedIndexes }: FrontChange): boolean {
    const isNodeIndex = (index: number): boolean => isCount(index) && index < this.#nodeCount;
    return (
      [added.nodeIndex, ...removedIndexes].every(isNodeIndex) &&
      isCodeHash(added.codeHash) &&
      isNumberMap(added.values)
    );
  }

  #isBest(node: ValidNode): boolean {
    return node.index < this.#nodeCount && isValidNode(node);
  }

  #isSelection({ parent, inspirations = [] }: NonNullable<SearchNode["selection"]>): boolean {
    return [parent, ...inspirations].every((index) => isCount(index) && index < this.#nodeCount);
  }
}

function isValidNode({ codeHash, fitness, values }: ValidNode): boolean {
  return isCodeHash(codeHash) && Number.isFinite(fitness.score) && isNumberMap(values);
}

function isString(value: unknown): value is string {
  return typeof value === "string";
}

function isCount(value: number): boolean {
  return Number.isSafeInteger(value) && value >= 0;
}

function isCodeHash(value: unknown): boolean {
  return isString(value) && CODE_HASH_PATTERN.test(value);
}

function isNumberMap(values: object): boolean {
  return values.constructor === Object && Object.values(values).every(Number.isFinite);
}

function isUsage({ tokens, cents }: Usage): boolean {
  return Number.isFinite(tokens) && Number.isFinite(cents);
}

function isOptionalUsage(usage: Usage | undefined): boolean {
  return usage === undefined || isUsage(usage);
}
