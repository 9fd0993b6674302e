import { TypeCompiler } from "@sinclair/typebox/compiler";
import { expect } from "vitest";
import { EventRecord } from "../../src/contract/events.js";

const schema = TypeCompiler.Compile(EventRecord);

/** Asserts the invariants of a complete stream, as docs/api.md#what-a-stream-guarantees states them. */
export function checkInvariants(records) {
  const events = records.map(({ event }) => event);
  const getEvents = (type) => events.filter((event) => event.type === type);
  expect(records.filter((record) => !schema.Check(record))).toEqual([]);
  expect(records.map(({ sequence }) => sequence)).toEqual(records.map((_, index) => index + 1));
  expect(getEvents("search_started")).toEqual([events[0]]);
  expect(getEvents("search_finished")).toEqual([events.at(-1)]);

  const nodes = getEvents("expanded");
  const finished = events.at(-1);
  expect(nodes.map(({ nodeIndex }) => nodeIndex)).toEqual(nodes.map((_, index) => index + 1));
  expect(new Set(nodes.map(({ iteration }) => iteration)).size).toBe(nodes.length);
  expect(nodes.filter(({ valid, score }) => valid !== (score !== null))).toEqual([]);
  expect(nodes.filter(({ valid, error }) => !valid && !error)).toEqual([]);
  expect(getEvents("evaluated").map(({ nodeIndex, reward }) => [nodeIndex, reward])).toEqual(
    nodes.filter(({ valid }) => valid).map(({ nodeIndex, score }) => [nodeIndex, score]),
  );
  expect(getEvents("merged").length).toBe(nodes.length);
  expect(finished.candidates).toBe(nodes.length + getEvents("seeded").length);
  if (finished.stopReason === "max_iters") {
    expect(nodes.length).toBe(finished.expansionsPlanned);
    expect(getEvents("selected").length).toBe(nodes.length);
  }
  const lastAccepted = getEvents("merged").findLast(({ accepted }) => accepted);
  if (lastAccepted) expect(finished.bestNodeIndex).toBe(lastAccepted.nodeIndex);
  const tokens = getEvents("cost").map((cost) => cost.tokens);
  expect(tokens).toEqual(tokens.toSorted((a, b) => a - b));
}
