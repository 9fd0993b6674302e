import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { CATEGORIES, type Gene } from "../../../src/contract/genes.js";
import { BUNDLED_GENES } from "../../../src/genes/bundled.js";
import { SIGNALS } from "../../../src/genes/signals.js";
import { createRandom } from "../../../src/util/random.js";
import { formatDecimal } from "../../report.js";
import { assertCount } from "../../scenario.js";
import { filterEvents, parseEventStream } from "../../search.js";
import {
  type CaseContext,
  type CostComparison,
  measureBaselineScript,
  measureEvolve,
  measureMedian,
} from "../case.js";
import { runViaHttp } from "../runners.js";
import { withPreparedSearch } from "../search.js";
import { createCartTask } from "../tasks.js";

const WORDS = [...new Set(BUNDLED_GENES.flatMap(({ strategy }) => strategy.join(" ").split(" ")))];

export async function* measureGenes({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  const [count, dataDir, path] = [scaleCount(1000), join(directory, "data"), join(directory, "genes.json")];
  const label = `${formatDecimal(count)} genes`;
  writeFileSync(path, JSON.stringify(Array.from({ length: count }, (_, index) => createGene(index))));
  const readCost = await measureMedian(() => measureBaselineScript("read.mjs", path));

  const add = await measureEvolve(dataDir, "genes", "add", path, "--library", "many");
  yield { work: "`evolve genes add`", size: label, product: add, floor: readCost };
  const list = await measureMedian(() => measureEvolve(dataDir, "genes", "list"));
  assertCount("listed genes", list.value.match(/^made-/gm)!.length, count);
  yield { work: "`evolve genes list`", size: label, product: list, floor: readCost };

  const search = { task: createCartTask(directory, "javascript"), count: 300 };
  const product = await withPreparedSearch(
    { ...search, dataDir, options: { gene_library: "many" } },
    runViaHttp,
  );
  const nodes = filterEvents(parseEventStream(product.value, "succeeded"), "expanded");
  if (!nodes.some(({ geneId }) => geneId?.startsWith("made-")))
    throw new Error("no expansion used a gene from the library");
  const floor = await withPreparedSearch({ ...search, options: { strategy: "off" } }, runViaHttp);
  yield { work: "300 expansions with a gene library", size: label, product, floor };
}

function createGene(index: number): Gene {
  const random = createRandom("gene", index);
  const pickRandom = <Item>(items: readonly Item[]): Item => items[Math.floor(random() * items.length)]!;
  const createStep = (): string => Array.from({ length: 14 }, () => pickRandom(WORDS)).join(" ");
  return {
    id: `made-${index}`,
    category: pickRandom(CATEGORIES),
    signals_match: [pickRandom(SIGNALS), pickRandom(SIGNALS)],
    strategy: [createStep(), createStep(), createStep()],
  };
}
