import { mkdtempSync } from "node:fs";
import { dirname, join } from "node:path";
import type { EventRecord } from "../../src/contract/events.js";
import { loadTask } from "../../src/tasks/task.js";
import { createRandom } from "../../src/util/random.js";
import { formatEditResponse, type ModelResponder, withMockModel } from "../model.js";
import { assertCount, type BenchmarkEngine } from "../scenario.js";
import { filterEvents, parseEventStream } from "../search.js";
import { scoreBaseline } from "./baseline-scoring.js";
import { type ResourceCost, RUN_ID, type Timed } from "./case.js";
import { runViaHttp } from "./runners.js";
import { type BenchmarkTask, WORKER_COUNT } from "./tasks.js";

export interface SearchCase {
  task: BenchmarkTask;
  count: number;
  engine?: BenchmarkEngine;
  tuner?: boolean;
  /** The shell command of a coding agent, which proposes instead of the model. Only for `runViaCli`. */
  agent?: string;
  /** The tokens of prose that precede each response, which is then streamed. */
  streamedTokenCount?: number;
  /** Seeds the mock model's edits. A resume needs its own, or it gets the candidates that it already has. */
  responseSeed?: string;
  options?: object;
  dataDir?: string;
  /** By default HTTP. */
  runner?: SearchRunner;
}

/** A search that is ready to start. */
export interface PreparedSearch extends SearchCase {
  engine: BenchmarkEngine;
  dataDir: string;
  request: Record<string, unknown>;
  /** Absent for the tuner and for an agent. */
  modelUrl?: string;
}

/** Runs the search. `value` is its event records as NDJSON. */
export type SearchRunner = (prepared: PreparedSearch) => Promise<Timed<string>>;

/** Times a search, then scores the same candidates in unsandboxed processes. The scores must agree. */
export function compareWithBaseline(
  search: SearchCase,
): Promise<{ product: Timed<string>; floor: ResourceCost }> {
  return withPreparedSearch(search, async (prepared) => {
    const product = await (search.runner ?? runViaHttp)(prepared);
    const records = parseEventStream(product.value, "succeeded");
    const children = filterEvents(records, "expanded");
    assertCount("expansions", children.length, search.count);
    const valid = children.filter((node) => node.valid);
    // The tuner produces a few invalid programs, which the floor skips.
    if (!search.tuner || valid.length < 0.9 * search.count)
      assertCount("valid candidates", valid.length, search.count);
    const scores = readScores(records);
    const floor = await scoreBaseline(prepared, records, [...scores.keys()]);
    const matchingScores = [...scores.values()].filter(
      (score, index) => Math.abs(score - floor.value[index]!) < 1e-9,
    );
    assertCount("scores that agree with the floor's", matchingScores.length, scores.size);
    return { product, floor };
  });
}

/** The score of the seed and of each valid candidate, by hash. In a Pareto run, their first objective. */
function readScores(records: EventRecord[]): Map<string, number> {
  const { codeHash, baselineScore, rawCriteria } = filterEvents(records, "seeded")[0]!;
  const objective = filterEvents(records, "search_started")[0]!.objectives?.[0]?.name;
  const criteriaByNode = new Map(
    filterEvents(records, "evaluated").map((each) => [each.nodeIndex, each.rawCriteria]),
  );
  const scores = new Map([[codeHash, objective ? rawCriteria![objective]! : baselineScore!]]);
  for (const { valid, nodeIndex, codeHash, score } of filterEvents(records, "expanded"))
    if (valid) scores.set(codeHash!, objective ? criteriaByNode.get(nodeIndex)![objective]! : score!);
  return scores;
}

/** The mock model is available while `use` runs. */
export async function withPreparedSearch<Result>(
  search: SearchCase,
  use: (prepared: PreparedSearch) => Promise<Result>,
): Promise<Result> {
  const { task, count, engine = "puct", tuner, agent, options, streamedTokenCount } = search;
  const tempDirectory = mkdtempSync(join(dirname(task.directory), "search-"));
  const { request: taskRequest } = await loadTask(task.directory, tempDirectory);
  const { dataDir = join(tempDirectory, "data") } = search;
  const useModel = ({ baseUrl }: { baseUrl: string }): Promise<Result> => {
    const llm = {
      url: `${baseUrl}/chat/completions`,
      token: "unused",
      stream: streamedTokenCount !== undefined,
    };
    const request = {
      ...taskRequest,
      ...{ search_id: RUN_ID, algorithm: engine, expansions: count, workers: WORKER_COUNT, llm },
      judge: task.file.judge && llm,
      options: { ...task.file.options, ...options, ...(tuner && { proposer: "tuner" }) },
    };
    return use({ ...search, engine, dataDir, request, modelUrl: tuner || agent ? undefined : baseUrl });
  };
  return withMockModel(task.responder ?? createResponder(search), useModel, streamedTokenCount);
}

/** Responds with an edit of the number after `parameterPrefix`, or with a grade for a judge's prompt. */
function createResponder({
  task: { parameterPrefix = "" },
  responseSeed = "dial",
}: SearchCase): ModelResponder {
  const line = new RegExp(`(?<=\\\\n|")([ a-z]*${parameterPrefix})[\\d.]+(.*?)(?=\\\\n)`);
  return (serial, body) => {
    const prompt = body();
    if (prompt.includes("You grade a candidate")) return "7";
    const [matchedLine, before, after] = line.exec(prompt) ?? [];
    // A gene library also asks for rewrites of its genes.
    if (!matchedLine) return "No change.";
    const digits = Math.floor(1e9 * (1 + createRandom(responseSeed, serial)()));
    return formatEditResponse(
      matchedLine,
      `${before}${parameterPrefix.endsWith(" ") ? digits / 1e9 : digits}${after}`,
    );
  };
}
