import { STUB_ENGINE } from "../config/run-config.js";
import type { EventOf, EventRecord, SearchEvent } from "../contract/events.js";
import type { CellPlacement } from "../core/engine.js";
import type { FailureKind } from "../core/failure.js";
import type { ParentSelection, SearchNode } from "../core/node.js";
import { listEngineEventKeys } from "../engines/registry.js";
import { VisitCounter } from "../engines/visits.js";
import type { Journal } from "../storage/journal.js";
import { readRecords } from "../storage/migrations.js";
import type { RecordOf, RunRecord, TimestampedRecord } from "../storage/records.js";
import { formatNumber } from "../util/text.js";
import { RecordValidator } from "./record-validator.js";
import { deriveSteeringEvents } from "./steering/events.js";

const SELECTED_KEYS = listEngineEventKeys("selected");
const EXPANDED_KEYS = listEngineEventKeys("expanded");

/** A batch ends at this many ancestors, since in a deep tree each `selected` event has thousands. */
const MAX_BATCH_ANCESTORS = 5000;

const LOST_EVENT: SearchEvent = {
  type: "log",
  level: "warn",
  message: "An event with this sequence number was sent, but is not in the journal.",
};

export interface EventStreamOptions {
  /** The last sequence number that the reader has received. */
  after: number;
  compact: boolean;
  /** Called with the journal offset up to which the reader has consumed all events. */
  onProgress?: (offset: number) => void;
}

/** A journal offset and the state at that offset, so that a reader can skip the earlier records. */
export interface JournalCursor {
  offset: number;
  sequence: number;
  steps: (ParentSelection | SearchNode)[];
}

/** A record's wire events, the same live and on replay. `ancestorVisits` holds only the parent's entry. */
export function deriveEvents(record: RunRecord): SearchEvent[] {
  switch (record.type) {
    case "started": {
      const { engine, scorecardHash, searchId, metadata } = record;
      const algorithm = engine === "stub" ? STUB_ENGINE : engine;
      return [
        {
          type: "search_started",
          algorithm,
          scorecardHash,
          schemaVersion: 1,
          searchId,
          metric: metadata?.metric,
          objectives: metadata?.objectives,
        },
      ];
    }
    case "log":
      return [{ type: "log", level: record.level, message: record.message }];
    case "planned":
      return [createPlanEvent(record)];
    case "readmitted": {
      const { frontChange } = record;
      const message = `Node ${frontChange.added.nodeIndex} joins the front.`;
      return [{ type: "log", level: "info", message, frontChange }];
    }
    case "lost":
      return Array(record.count).fill(LOST_EVENT);
    case "seeded": {
      const { frontChange, node } = record;
      const { codeHash, codeChars } = node;
      return [
        {
          type: "seeded",
          nodeIndex: 0,
          baselineScore: record.score ?? null,
          codeHash: codeHash!,
          codeChars: codeChars!,
          ...(frontChange && { frontChange, rawCriteria: node.values }),
        },
        ...record.placements.flatMap(createPlacementEvents),
      ];
    }
    case "dispatched": {
      const { selection, visits } = record;
      const nodeIndex = selection.parent;
      const ancestorVisits = visits === undefined ? [] : [{ nodeIndex, visits }];
      return [{ type: "selected", nodeIndex, ancestorVisits, ...pickEngineFields(selection, SELECTED_KEYS) }];
    }
    case "committed":
      return [
        createExpandedEvent(record),
        ...createEvaluatedEvents(record.node),
        ...record.placements.flatMap(createPlacementEvents),
        createMergedEvent(record),
        { type: "cost", ...record.cost },
      ];
    case "finished": {
      const cost: SearchEvent[] = record.cost ? [{ type: "cost", ...record.cost }] : [];
      return [...cost, { type: "search_finished", ...record.result }];
    }
    case "proposed":
    case "hinted":
    case "pruned":
    case "reselected":
      return deriveSteeringEvents(record);
    case "resumed":
    case "isolated":
    case "rescored":
    case "minimized":
    case "evaluated":
    case "spent":
    case "verified":
      return [];
  }
}

/** Replaces a `search_finished` event that a resume has superseded, keeping its sequence number. */
function createSupersededEvent({ status, stopReason }: EventOf<"search_finished">): SearchEvent {
  return {
    type: "log",
    level: "info",
    message: `The run ended here (${status}: ${stopReason}), and was resumed.`,
  };
}

/** The public, coarser classification in `merged` events and metrics. */
export function getFailureCategory(kind: FailureKind): NonNullable<EventOf<"merged">["category"]> {
  if (kind === "constraint_violated") return "constraint-violated";
  return kind === "cancelled" ? kind : "candidate-failed";
}

function pickEngineFields(selection: ParentSelection, keys: string[]): object {
  const fields: Record<string, unknown> = {};
  for (const key of keys) fields[key] = selection[key as keyof ParentSelection];
  return fields;
}

function createExpandedEvent({ node, error }: RecordOf<"committed">): SearchEvent {
  const { parent, inspirations } = node.selection!;
  return {
    type: "expanded",
    nodeIndex: node.index,
    parentIndex: parent,
    depth: node.depth,
    score: node.fitness?.score ?? null,
    valid: node.fitness !== undefined,
    iteration: node.iteration,
    changeSummary: node.summary,
    codeHash: node.codeHash,
    codeChars: node.codeChars,
    error,
    pruned: node.isPruned,
    promise: node.selfRating,
    worker: node.worker,
    ...pickEngineFields(node.selection!, EXPANDED_KEYS),
    programId: node.codeHash?.slice(7, 23),
    inspirationIndexes: inspirations,
    model: node.model,
    operator: node.operator,
    baseIndex: node.base,
    ideaId: node.ideaId,
    tuning: node.tuning,
    geneId: node.strategy?.geneId,
    signals: node.strategy?.signals,
  };
}

function createPlanEvent({ ideas, base: baseIndex, model, usage, error }: RecordOf<"planned">): SearchEvent {
  const plan = { ideas, baseIndex, model, tokens: usage.tokens, cents: usage.cents };
  const planner = model ? `The planner (${model})` : "The planner";
  if (error) return { type: "log", level: "warn", message: `${planner} gave no ideas. ${error}`, plan };
  const message = `${planner} proposes: ${ideas.map(({ title }) => title).join("; ")}.`;
  return { type: "log", level: "info", message, plan };
}

function createEvaluatedEvents(node: SearchNode): SearchEvent[] {
  if (node.status !== "valid") return [];
  const { index, fitness, criteria, values, rolloutScore } = node;
  const scores = { reward: fitness.score, gateScore: fitness.score, rolloutScore };
  return [{ type: "evaluated", nodeIndex: index, ...scores, criteria, rawCriteria: values }];
}

function createMergedEvent({
  node: { index: nodeIndex, fitness, failure, isPruned },
  error,
  accepted,
  frontChange,
}: RecordOf<"committed">): SearchEvent {
  if (failure) {
    const { kind, rejectedBy } = failure;
    const category = getFailureCategory(kind);
    return { type: "merged", nodeIndex, accepted, reason: error!.split("\n", 1)[0]!, category, rejectedBy };
  }
  const score = formatNumber(fitness.score);
  if (frontChange) {
    const reason = accepted ? "It joins the front, and is the new best." : "It joins the front.";
    return { type: "merged", nodeIndex, accepted, reason, frontChange };
  }
  return accepted
    ? { type: "merged", nodeIndex, accepted, reason: `${score} is the new best.` }
    : {
        type: "merged",
        nodeIndex,
        accepted,
        reason: isPruned ? "Its branch is pruned." : `${score} does not beat the best.`,
        category: "below-threshold",
      };
}

function createPlacementEvents({ node: nodeIndex, fromIsland, ...cell }: CellPlacement): SearchEvent[] {
  if (fromIsland === undefined) return [{ type: "inserted", nodeIndex, ...cell, via: "insert" }];
  return [
    { type: "migrated", nodeIndex, fromIsland, toIsland: cell.island },
    { type: "inserted", nodeIndex, ...cell, via: "migration" },
  ];
}

export function createRecordValidator(): RecordValidator {
  return new RecordValidator((record) => deriveEvents(record).length);
}

/** Replays a journal as numbered events, then follows it to its end. */
export async function* streamEvents(
  journal: Journal<TimestampedRecord>,
  { after, compact, onProgress }: EventStreamOptions,
  cursor: JournalCursor = { offset: 0, sequence: 0, steps: [] },
): AsyncGenerator<EventRecord[]> {
  const visits = compact ? undefined : replayVisits(cursor.steps);
  const validator = journal.wasOpened || cursor.offset > 0 ? undefined : createRecordValidator();
  const batches = readRecords(journal, true, cursor.offset, (record) => validator?.findError(record));
  for await (const { entries, offset, isLast } of batches) {
    let batch: EventRecord[] = [];
    let ancestorCount = 0;
    for (const record of entries) {
      const events = deriveEvents(record);
      let sequence = record.sequence - events.length;
      let createdAt: string | undefined;
      for (let event of events) {
        if (visits) updateVisits(visits, event);
        if (++sequence <= after) continue;
        if (event.type === "search_finished" && !(isLast && record === entries.at(-1)))
          event = createSupersededEvent(event);
        if (visits && event.type === "selected" && event.ancestorVisits.length > 0) {
          event.ancestorVisits = visits.getAncestorVisits(event.nodeIndex);
          ancestorCount += event.ancestorVisits.length;
        }
        createdAt ??= new Date(record.at).toISOString();
        batch.push({ createdAt, event, sequence });
      }
      if (ancestorCount > MAX_BATCH_ANCESTORS) {
        yield batch;
        [batch, ancestorCount] = [[], 0];
      }
    }
    if (batch.length > 0) yield batch;
    onProgress?.(offset);
  }
}

function replayVisits(steps: JournalCursor["steps"]): VisitCounter {
  const visits = new VisitCounter();
  for (const step of steps) {
    if ("index" in step) visits.add(step.selection?.parent);
    else visits.backpropagateVisit(step.parent);
  }
  return visits;
}

function updateVisits(visits: VisitCounter, event: SearchEvent): void {
  if (event.type === "seeded") visits.add();
  else if (event.type === "expanded") visits.add(event.parentIndex);
  else if (event.type === "selected" && event.ancestorVisits.length > 0)
    visits.backpropagateVisit(event.nodeIndex);
}
