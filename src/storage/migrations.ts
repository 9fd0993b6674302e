import type { FailureCause, FailureKind } from "../core/failure.js";
import type { Fitness } from "../core/node.js";
import { FatalRunError } from "../util/errors.js";
import type { Journal, JournalBatch } from "./journal.js";
import { JOURNAL_FORMAT, type TimestampedRecord } from "./records.js";

/**
 * As `journal.read`, with every record in the current format. The file is never rewritten: a resume appends
 * current records to older ones, so a crash can't leave it half migrated. A nonzero `start` must follow all
 * format-1 records. Reading ends at the first line that is unreadable or that `findError` rejects, and sets
 * `journal.damage`.
 */
export async function* readRecords(
  journal: Journal<TimestampedRecord>,
  follow = false,
  start = 0,
  findError?: (record: TimestampedRecord) => string | undefined,
): AsyncGenerator<JournalBatch<TimestampedRecord>> {
  let [format, sequence] = [JOURNAL_FORMAT, 0];
  const migrateRecord = (record: TimestampedRecord): TimestampedRecord => {
    if (record.type === "started" || record.type === "resumed") format = record.format ?? 1;
    if (format === JOURNAL_FORMAT) {
      sequence = record.sequence;
      return record;
    }
    if (Number.isInteger(format) && format > JOURNAL_FORMAT)
      throw new FatalRunError(`This run's journal has format ${format}; upgrade the service to open it.`);
    if (format !== 1) throw new TypeError(`The format ${format} is invalid.`);
    const stored = record as unknown as Format1Record;
    sequence = (stored.type === "started" ? stored.numberedFrom : sequence) + countEvents(stored);
    return Object.assign(migrateFormat1Record(stored), { sequence }) as TimestampedRecord;
  };
  const records: TimestampedRecord[] = [];
  const acceptEntry = (entry: TimestampedRecord | undefined): string | undefined => {
    if (entry === undefined) return "is not JSON";
    try {
      const record = migrateRecord(entry);
      const problem = findError?.(record);
      if (!problem) records.push(record);
      return problem;
    } catch (error) {
      if (error instanceof FatalRunError) throw error;
      return "is not a valid record";
    }
  };
  let [batchOffset, line] = [start, 1];
  for await (const batch of journal.read(follow, start)) {
    for (const [index, entry] of batch.entries.entries()) {
      const problem = acceptEntry(entry);
      if (problem) {
        journal.markDamaged({ line, problem }, batchOffset, index);
        yield { entries: records, offset: journal.size, isLast: true };
        return;
      }
      line++;
    }
    batchOffset = batch.offset;
    if (batch.isLast && journal.hasCorruptedTail && !journal.wasOpened && !journal.damage)
      journal.markDamaged({ line, problem: "is not JSON" }, batchOffset, 0);
    yield { ...batch, entries: records.splice(0) };
  }
}

// Format 1. Its types, event counts and message patterns describe stored data, so they never change.

/** The fields that the migration reads. All others are copied. */
type Format1Record = { at: number } & (
  | { type: "started"; numberedFrom: number }
  | { type: "resumed" | "spent" | "log" | "dispatched" }
  | { type: "measured"; measurement: Format1Measurement }
  | { type: "replied"; iteration: number; reply: Format1Reply }
  | { type: "seeded" | "landed"; node: Format1Node; terms?: object; placements: { fromIsland?: number }[] }
  | { type: "finished"; ending: object; cost?: object }
);

type Format1Measurement = {
  ok: boolean;
  hint?: string;
  blameless?: boolean;
  explicit?: boolean;
  dropped?: boolean;
};
type Format1Fitness = { score: number; excess: number; stage?: number };

interface Format1Reply {
  error?: string;
  blameless?: boolean;
  promise?: number;
  tactic?: object;
  /** The tuner's memo has the parent's fitness. */
  memo?: { base?: Format1Fitness };
}

interface Format1Node extends Format1Reply {
  codeHash?: string;
  fitness?: Format1Fitness;
  hint?: string;
  failure?: {
    category?: "candidate-failed" | "constraint-violated" | "cancelled";
    error: string;
    rejectedBy?: string;
  };
}

/** The first match wins. A hint that matches none is an `invalid_result`. */
const FORMAT_1_HINT_PATTERNS: [RegExp, FailureKind][] = [
  [/^Timed out after /, "timeout"],
  [/^Used more than \d+ MiB of memory/, "out_of_memory"],
  [/^Wrote more than /, "output_limit"],
  [/^The process ended before /, "crash"],
  [/^Not (scored|graded): /, "tampering"],
  [/^Use only the standard library/, "missing_dependency"],
  [/^The candidate (is blank|has \d+ characters)/, "invalid_source"],
  [/^(The judge|Too few of the judge)/, "judge_error"],
  [/^Dropped after /, "dropped"],
  [/^\w+($| at \S+:\d+| \(scripted)|^\w*(Error|Exception|Exit)\b/, "exception"],
];

function migrateFormat1Record(record: Format1Record): object {
  switch (record.type) {
    case "measured": {
      const { measurement, ...rest } = record;
      return { ...rest, type: "evaluated", result: migrateMeasurement(measurement) };
    }
    case "replied": {
      const { at, iteration, reply } = record;
      const { blameless: isInfrastructureError, ...proposal } = reply;
      const kind =
        reply.error === undefined ? undefined : classifyProposalError(reply.error, reply.blameless);
      return {
        type: "proposed",
        at,
        iteration,
        proposal: { ...migrateMetadata(proposal), kind, isInfrastructureError },
      };
    }
    case "seeded":
    case "landed": {
      const { node, terms, ...rest } = record;
      const specific = terms ? { fingerprint: terms } : { type: "committed", error: node.failure?.error };
      return { ...rest, ...specific, node: migrateNode(node) };
    }
    case "finished":
      return { type: "finished", at: record.at, result: record.ending, cost: record.cost };
    default:
      return record;
  }
}

function migrateMeasurement({
  hint,
  blameless,
  explicit,
  dropped: _dropped,
  ...rest
}: Format1Measurement): object {
  if (rest.ok) return { ...rest, isReportedError: explicit };
  return { ...rest, ...classifyHint(hint!), errorSummary: hint, isInfrastructureError: blameless };
}

function migrateNode(node: Format1Node): object {
  const { fitness, failure, hint, blameless, ...rest } = node;
  if (fitness) return { ...migrateMetadata(rest), status: "valid", fitness: migrateFitness(fitness) };
  const details = { errorSummary: hint, isInfrastructureError: blameless, rejectedBy: failure!.rejectedBy };
  const status = node.codeHash ? "invalid" : "no_candidate";
  return { ...migrateMetadata(rest), status, failure: { ...classifyNode(node), ...details } };
}

function migrateMetadata({ promise, tactic, memo, ...rest }: Format1Reply): object {
  const migratedMemo = memo?.base ? { ...memo, base: migrateFitness(memo.base) } : memo;
  return { ...rest, selfRating: promise, strategy: tactic, memo: migratedMemo };
}

function migrateFitness({ score, excess, stage }: Format1Fitness): Fitness {
  return { score, clippedAmount: excess, stage };
}

function countEvents(record: Format1Record): number {
  switch (record.type) {
    case "started":
    case "log":
    case "dispatched":
      return 1;
    case "seeded":
    case "landed": {
      // A node has `seeded`; or `expanded`, `merged`, `cost` and, if it is valid, `evaluated`.
      const nodeEventCount = record.type === "seeded" ? 1 : record.node.fitness ? 4 : 3;
      const migrationCount = record.placements.filter(({ fromIsland }) => fromIsland !== undefined).length;
      return nodeEventCount + record.placements.length + migrationCount;
    }
    case "finished":
      return record.cost ? 2 : 1;
    default:
      return 0;
  }
}

function classifyNode({ failure, codeHash, hint = "", blameless }: Format1Node): FailureCause {
  if (failure!.category === "cancelled") return { kind: "cancelled" };
  if (failure!.category === "constraint-violated") return { kind: "constraint_violated" };
  return codeHash ? classifyHint(hint) : { kind: classifyProposalError(failure!.error, blameless) };
}

function classifyHint(hint: string): FailureCause {
  const kind = FORMAT_1_HINT_PATTERNS.find(([pattern]) => pattern.test(hint))?.[1] ?? "invalid_result";
  // A test suite's load error follows the hint of any kind.
  const errorName = hint.match(/\b[A-Z]\w*Error\b/g)?.at(-1);
  return { kind, ...(errorName && { errorName }) };
}

function classifyProposalError(error: string, isModelError = false): FailureKind {
  if (isModelError) return "model_error";
  if (error.startsWith("The program has no numeric literal")) return "no_tunable_literals";
  return error.startsWith("The reply left the program unchanged") ? "unchanged" : "bad_reply";
}
