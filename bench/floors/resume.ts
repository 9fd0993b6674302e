import { readdirSync, readFileSync } from "node:fs";
import { extname, join } from "node:path";
import type { RunSummary } from "../../src/contract/summary.js";
import { assertCount } from "../scenario.js";
import { filterEvents, parseEventStream } from "../search.js";
import type { BenchmarkService } from "../service.js";
import { scoreFiles } from "./baseline-scoring.js";
import { type CostComparison, getRunDirectory, measureCost, RUN_ID, readLines } from "./case.js";
import { measureRun } from "./runners.js";
import type { PreparedSearch } from "./search.js";

/**
 * Extends a finished run by one expansion, on a new service. The floor parses the journal. For a real `search`,
 * it also reads the sources, calls the model, and scores the new candidate in a new process.
 */
export async function compareResumeWithBaseline(
  service: BenchmarkService,
  request: object,
  search?: PreparedSearch,
): Promise<Pick<CostComparison, "product" | "floor">> {
  const { candidates, lastSequence }: RunSummary = JSON.parse(await service.get(`/runs/${RUN_ID}`));
  const { journalPath, candidateDir } = getRunDirectory(service.dataDir);
  const fileCount = readdirSync(candidateDir).length;
  const product = await measureRun(service, {
    ...request,
    expansions: candidates,
    resume_from_sequence: lastSequence,
  });
  const [node] = filterEvents(parseEventStream(product.value, "succeeded"), "expanded");
  assertCount("as the new node's index", node!.nodeIndex, candidates);
  const floor = await measureCost(() => {
    for (const line of readLines(journalPath)) JSON.parse(line);
    if (search) for (const name of readdirSync(candidateDir)) readFileSync(join(candidateDir, name), "utf8");
  });
  if (!search) return { product, floor };
  assertCount("candidate files", readdirSync(candidateDir).length, fileCount + 1);
  const fileName = node!.codeHash!.replace("sha256:", "") + extname(search.task.file.seed);
  const expansion = await scoreFiles(search, [[join(candidateDir, fileName), "proposal"]]);
  if (!(Math.abs(expansion.value[0]! - node!.score!) < 1e-9))
    throw new Error(`expected the score ${expansion.value[0]}, got ${node!.score}`);
  return { product, floor: { ms: floor.ms + expansion.ms } };
}
