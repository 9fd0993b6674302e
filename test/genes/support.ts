import { join } from "node:path";
import { addSuppliedGenes, GeneLibrary } from "../../src/genes/library/library.js";
import { getGeneStatus } from "../../src/genes/library/state.js";
import { createTempDirectory } from "../support/service.js";

export const DAY_MS = 86_400_000;

/** Creates a gene whose step is no near-duplicate of another gene's. */
export const createGene = (id, fields = {}) => ({
  type: "Gene",
  id,
  category: "optimize",
  strategy: [`Try ${id}.`],
  ...fields,
});

/** Creates a library with `genes` and a settable clock. `recordUses` takes outcomes as "++-". */
export function createLibraryFixture(genes = [], directory = join(createTempDirectory(), "mine")) {
  const clock = { now: Date.now() };
  const library = new GeneLibrary(directory, () => clock.now).refresh();
  addSuppliedGenes(library, { genes }, () => {});
  const { state } = library;
  return {
    library,
    state,
    clock,
    logPath: join(directory, "audit.jsonl"),
    getGene: (id) => state.genes.get(id),
    getStatus: (id) => getGeneStatus(state, state.genes.get(id), clock.now),
    recordUses(id, outcomes, fields = {}) {
      for (const outcome of outcomes) {
        const node = (state.lastNodeByRun.get("run") ?? 0) + 1;
        const entry = { type: "used", run: "run", node, signals: ["steady"], gene: id, ...fields };
        library.record([{ ...entry, outcome: outcome === "+" ? "success" : "failure" }]);
      }
    },
  };
}
