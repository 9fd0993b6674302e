import type { EventOf, EventRecord, SearchEvent } from "../src/contract/events.js";
import {
  delayResponses,
  formatRewriteResponse,
  type MockModelServer,
  type ModelResponder,
  withMockModel,
} from "./model.js";
import { assertCount, type BenchmarkEngine } from "./scenario.js";
import type { BenchmarkService } from "./service.js";
import { formatWorkloadProgram, type ScoreFunction, STATEMENT, type Workload } from "./workloads.js";

/** The work that the service and OpenEvolve are both given. */
export interface BenchmarkJob {
  workload: Workload;
  scores: ScoreFunction;
  count: number;
  workers: number;
  /** Milliseconds for each model call, in order of arrival; none if absent. */
  delays?: number[];
}

export interface BenchmarkSearch extends BenchmarkJob {
  engine: BenchmarkEngine;
  options?: object;
}

/** Resolves to the unparsed stream, so that a caller can stop its clock before `verifyStream` reads it. */
export function runSearch(service: BenchmarkService, search: BenchmarkSearch): Promise<string> {
  const responder: ModelResponder = (serial) =>
    formatRewriteResponse(formatWorkloadProgram(search.workload, search.scores, serial));
  return withMockModel(delayResponses(responder, search.delays), (model) =>
    service.post("/runs", buildSearchRequest(search, model)),
  );
}

export function buildSearchRequest(
  { workload, scores, count, workers, engine, options }: BenchmarkSearch,
  model: MockModelServer,
): object {
  return {
    algorithm: engine,
    expansions: count,
    workers,
    language: workload.language,
    statement: STATEMENT,
    baseline_code: formatWorkloadProgram(workload, scores, 0),
    script: workload.evaluator,
    llm: { url: `${model.baseUrl}/chat/completions`, token: "unused" },
    options,
  };
}

/** Throws unless every program that the model wrote is reported once, with the score that it returns. */
export function verifyStream(stream: string, { count, scores }: BenchmarkJob): EventRecord[] {
  const records = parseEventStream(stream, "succeeded");
  const valid = filterEvents(records, "expanded").filter((node) => node.valid);
  assertCount("distinct valid candidates", new Set(valid.map((node) => node.codeHash)).size, count);
  const actual = Float64Array.from(valid, (node) => node.score!).sort();
  const expected = Float64Array.from({ length: count }, (_, index) => scores(index + 1)).sort();
  assertCount("correct scores", actual.filter((score, index) => score === expected[index]).length, count);
  return records;
}

/** Throws unless the run ended with `status`. */
export function parseEventStream(stream: string, status: string): EventRecord[] {
  const records = stream.split("\n").flatMap((line): EventRecord[] => (line ? [JSON.parse(line)] : []));
  assertRunStatus(records, status);
  return records;
}

export function assertRunStatus(records: EventRecord[], status: string): void {
  const actualStatus = filterEvents(records, "search_finished")[0]?.status;
  if (actualStatus === status) return;
  const logs = filterEvents(records, "log").map((log) => log.message);
  throw new Error(
    `the run's status is ${actualStatus ?? "missing"}, expected ${status}. ${logs.slice(-3).join(" ")}`,
  );
}

export function filterEvents<Name extends SearchEvent["type"]>(
  records: EventRecord[],
  type: Name,
): EventOf<Name>[] {
  return records.map(({ event }) => event).filter((event): event is EventOf<Name> => event.type === type);
}
