import type { SearchEvent } from "../../contract/events.js";
import type { Steering } from "../../contract/steering.js";
import { toNodeReference } from "../../core/node.js";
import type { RecordOf } from "../../storage/records.js";

/** Clients reject unknown event types, so steering is reported in a field of `log` events. */
export function deriveSteeringEvents(
  record: RecordOf<"hinted" | "proposed" | "pruned" | "reselected">,
): SearchEvent[] {
  switch (record.type) {
    case "hinted":
      return createEvents(`Hint: ${record.text}`, { action: "hint", text: record.text });
    case "proposed": {
      const { iteration, proposal } = record;
      if (proposal.operator !== "submit") return [];
      return createEvents(`Expansion ${iteration} scores a submitted candidate.`, {
        action: "submit",
        iteration,
        codeHash: proposal.codeHash!,
      });
    }
    case "pruned": {
      const { nodeIndex, nodeIndexes } = record;
      const best = record.best && toNodeReference(record.best);
      return createEvents(`The branch of node ${nodeIndex} is pruned.`, {
        action: "prune",
        nodeIndex,
        nodeIndexes,
        best,
      });
    }
    case "reselected":
      return createEvents(`Node ${record.best.index} is the best of the nodes that are not pruned.`, {
        action: "reselect",
        best: toNodeReference(record.best),
      });
  }
}

function createEvents(message: string, steering: Steering): SearchEvent[] {
  return [{ type: "log", level: "info", message, steering }];
}
