import { join } from "node:path";
import { DEFAULTS } from "../../../src/config/defaults.js";
import { formatDecimal } from "../../report.js";
import { assertCount } from "../../scenario.js";
import { filterEvents, parseEventStream } from "../../search.js";
import { withService } from "../../service.js";
import { type CaseContext, type CostComparison, createServiceEnv } from "../case.js";
import { createHashTableTask } from "../repository.js";
import { compareResumeWithBaseline } from "../resume.js";
import { RUNNERS, runViaCli } from "../runners.js";
import { compareWithBaseline, type SearchCase, withPreparedSearch } from "../search.js";
import {
  createBinPackingTask,
  createCartTask,
  createCompressorTask,
  createHousePricesTask,
  createImportedTask,
  createParetoTask,
  createTaskWithLine,
} from "../tasks.js";

export async function* measureScripts({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  yield measureSearchCase("Script, JavaScript: a cart", {
    task: createCartTask(directory, "javascript"),
    count: scaleCount(100),
  });
  yield measureSearchCase("Script, Python: a cart, by MAP-Elites", {
    ...{ task: createCartTask(directory, "python"), count: scaleCount(100) },
    engine: "openevolve",
  });
  yield measureSearchCase("Script, TypeScript: bin packing", {
    task: createBinPackingTask(directory),
    count: scaleCount(30),
  });
  yield measureSearchCase("Script, Python: a compressor", {
    task: createCompressorTask(directory),
    count: scaleCount(8),
  });
}

export async function* measureDatasets({
  directory,
  scaleCount,
}: CaseContext): AsyncIterable<CostComparison> {
  const rows = scaleCount(30_000);
  for (const [language, extension] of [
    ["Python", "py"],
    ["JavaScript", "js"],
  ] as const) {
    const search = { task: createHousePricesTask(directory, extension, rows), count: 20, runner: runViaCli };
    const work = `Dataset, ${language}: 20 candidates from a CSV file, CLI`;
    yield { work, size: `${formatDecimal(rows)} rows`, ...(await compareWithBaseline(search)) };
  }
}

export async function* measureTestSuites({
  directory,
  scaleCount,
}: CaseContext): AsyncIterable<CostComparison> {
  yield measureSearchCase("Tests, pytest", {
    task: createTaskWithLine(directory, "durations", "UNUSED = ", 1),
    count: scaleCount(2),
  });
  yield measureSearchCase("Tests, `node --test`", {
    task: createTaskWithLine(directory, "semver-ranges", "const unused = ", 1),
    count: scaleCount(4),
  });
}

export async function* measureJudge({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  yield measureSearchCase("Judge", {
    task: createTaskWithLine(directory, "plain-notice", "Reference ", 3),
    count: scaleCount(100),
  });
}

export async function* measureInterfaces({
  directory,
  scaleCount,
}: CaseContext): AsyncIterable<CostComparison> {
  yield* measureEachInterface("Bin packing by the tuner", {
    task: createBinPackingTask(directory),
    count: scaleCount(20),
    tuner: true,
  });
}

export async function* measureRepository({
  directory,
  scaleCount,
}: CaseContext): AsyncIterable<CostComparison> {
  yield* measureEachInterface("A repository in C", {
    task: createHashTableTask(directory),
    count: scaleCount(4),
  });
}

export async function* measureMinimization({
  directory,
  scaleCount,
}: CaseContext): AsyncIterable<CostComparison> {
  const unneededHunkCount = scaleCount(10);
  const search = { task: createHashTableTask(directory, { unneededHunkCount }), count: 1, runner: runViaCli };
  const { product, floor } = await compareWithBaseline(search);
  const { minimization } = filterEvents(parseEventStream(product.value, "succeeded"), "search_finished")[0]!;
  assertCount("hunks before minimization", minimization!.originalHunkCount, unneededHunkCount + 1);
  assertCount("hunks after minimization", minimization!.hunks.length, 1);
  yield { work: "One expansion in C, minimized", size: `${unneededHunkCount + 1} hunks`, product, floor };
}

export async function* measureAgent({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  yield measureSearchCase("An agent: `sed` on the cart", {
    ...{ task: createCartTask(directory, "javascript"), count: scaleCount(5), runner: runViaCli },
    agent: 'sed -i "s/return [0-9.]*/return 1.$(date +%N)/" *.js',
  });
}

export async function* measureStreaming({
  directory,
  scaleCount,
}: CaseContext): AsyncIterable<CostComparison> {
  const streamedTokenCount = scaleCount(1000);
  const search = { task: createCartTask(directory, "javascript"), count: 50, streamedTokenCount };
  const size = `${formatDecimal(streamedTokenCount)} tokens`;
  yield { work: "50 streamed responses", size, ...(await compareWithBaseline(search)) };
}

export async function* measurePareto({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  yield measureSearchCase("A cart with two objectives", {
    task: createParetoTask(directory),
    count: scaleCount(50),
  });
}

export async function* measureImport({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  yield measureSearchCase("An OpenEvolve task by the tuner, CLI", {
    ...{ task: createImportedTask(directory), count: scaleCount(30) },
    ...{ tuner: true, runner: runViaCli },
  });
}

export async function* measureLargeProgram({
  directory,
  scaleCount,
}: CaseContext): AsyncIterable<CostComparison> {
  const bytes = scaleCount(10_000);
  const [task, count, label] = [
    createCartTask(directory, "javascript", { bytes }),
    300,
    `${formatDecimal(bytes / 1000)} kB`,
  ];
  const mapElitesSearch: SearchCase = { task, count, engine: "openevolve", dataDir: join(directory, "data") };
  const searches: Record<string, SearchCase> = {
    "edits, PUCT": { task, count },
    "edits, MAP-Elites": mapElitesSearch,
    "the tuner": { task, count, tuner: true },
    "edits, Python": { task: createCartTask(directory, "python", { bytes }), count: 100 },
  };
  for (const [name, search] of Object.entries(searches))
    yield { work: `A large program: ${name}`, size: label, ...(await compareWithBaseline(search)) };
  const resumed = await withPreparedSearch({ ...mapElitesSearch, responseSeed: "resume" }, (search) =>
    withService(
      (service) => compareResumeWithBaseline(service, search.request, search),
      createServiceEnv(search.dataDir),
    ),
  );
  yield { work: "A large program: resume MAP-Elites", size: label, ...resumed };
}

async function measureSearchCase(work: string, search: SearchCase): Promise<CostComparison> {
  return { work, size: formatDecimal(search.count), ...(await compareWithBaseline(search)) };
}

/** The requests get the options that a task directory has by default, so that all interfaces run the same search. */
async function* measureEachInterface(work: string, search: SearchCase): AsyncIterable<CostComparison> {
  const { c_puct, compact_events, repair_seed } = DEFAULTS.task;
  const options = { c_puct, compact_events, repair_seed };
  for (const [name, runner] of Object.entries(RUNNERS))
    yield measureSearchCase(`${work}, ${name}`, { ...search, options, runner });
}
