// Prints the CPU time that a large gene library costs.
import { rmSync } from "node:fs";
import { join } from "node:path";
import { CATEGORIES } from "../../src/contract/genes.js";
import type { GeneLogEntry } from "../../src/genes/library/audit-log.js";
import { addSuppliedGenes, GeneLibrary } from "../../src/genes/library/library.js";
import { isInactive } from "../../src/genes/library/state.js";
import { chooseGene } from "../../src/genes/selection.js";
import { toSignalMask } from "../../src/genes/signals.js";
import { createRandom } from "../../src/util/random.js";
import { withTempDirectory } from "../processes.js";
import { formatDecimal } from "../report.js";

const [GENES, USES, BATCH] = [10_000, 1_000_000, 10_000];
const random = createRandom("gene speed");
const randomInteger = (limit: number): number => Math.floor(random() * limit);
const genes = Array.from({ length: GENES }, (_, index) => ({
  id: `gene-${index}`,
  category: CATEGORIES[index % CATEGORIES.length]!,
  strategy: [Array.from({ length: 30 }, () => `word${randomInteger(2000)}`).join(" ")],
}));
let nodeCount = 0;
const createUseEntry = (): GeneLogEntry => ({
  ...{
    type: "used",
    run: "run",
    node: ++nodeCount,
    signals: ["steady"],
    gene: `gene-${randomInteger(GENES)}`,
  },
  outcome: random() < 0.4 ? "success" : "failure",
});

await withTempDirectory(async (directory) => {
  const library = new GeneLibrary(directory);
  printCpuTime("Add 10,000 genes", 1, () => addSuppliedGenes(library, { genes }, console.error));
  while (nodeCount < USES) library.record(Array.from({ length: BATCH }, createUseEntry));
  const { state } = new GeneLibrary(directory).refresh();
  printCpuTime("Select a gene", 2000, () => {
    const now = library.now();
    chooseGene(
      state.genes.values(),
      (gene) => !isInactive(state, gene, now),
      "optimize",
      toSignalMask(["steady"]),
      random,
    );
  });
  printCpuTime("Log a use", 50_000, () => library.record([createUseEntry()]));
  printCpuTime("Open", 1, () => new GeneLibrary(directory).refresh());
  rmSync(join(directory, "audit.jsonl.snapshot"));
  printCpuTime("Open without the snapshot", 1, () => new GeneLibrary(directory).refresh());
});

function printCpuTime(work: string, repeats: number, action: () => unknown): void {
  const start = process.cpuUsage();
  for (let count = 0; count < repeats; count++) action();
  const { user, system } = process.cpuUsage(start);
  console.log(`${work}: ${formatDecimal((user + system) / 1000 / repeats, 2)} ms`);
}
