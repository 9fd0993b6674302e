import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { compareFitness, type ParentSelection, type SearchNode } from "../../src/core/node.js";
import { Puct } from "../../src/engines/puct/puct.js";

const { traces } = JSON.parse(
  readFileSync(new URL("../../vendor/puct/traces.json", import.meta.url), "utf8"),
);

const createFitness = (score: number | null, clippedAmount = 0) =>
  score === null ? undefined : { score, clippedAmount };

describe("the published implementation's traces", () => {
  for (const trace of traces)
    it(`replays "${trace.name}" exactly`, () => {
      const engine = new Puct(trace.cPuct);
      const nodes: SearchNode[] = [{ index: 0, fitness: createFitness(trace.seedScore) }];
      engine.add(nodes[0]!);
      for (const score of trace.scores) {
        const selection = engine.select();
        engine.dispatch(selection);
        nodes.push({ index: nodes.length, selection, fitness: createFitness(score) });
        engine.add(nodes.at(-1)!);
      }
      const best = nodes.reduce((a, b) => (compareFitness(b.fitness, a.fitness) > 0 ? b : a));
      expect(nodes.slice(1).map((node) => node.selection!.parent)).toEqual(trace.parents);
      expect(nodes.map((node) => engine.visits.getCount(node.index))).toEqual(trace.finalVisits);
      expect(best.index).toBe(trace.bestNodeIndex);
    });
});

/** A stateless reference implementation of the PUCT formula. */
function computeReferencePucts(nodes: SearchNode[], visits: number[], cPuct: number, k: number) {
  const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
  const getSortKey = ({ fitness }: SearchNode) =>
    fitness ? 10 * fitness.score + fitness.clippedAmount : -1000;
  const ranks = new Map(
    nodes.toSorted((a, b) => getSortKey(a) - getSortKey(b)).map((node, rank) => [node, rank]),
  );
  const ratings = nodes.flatMap(({ selfRating }) => selfRating ?? []);
  const mean = ratings.length > 0 ? sum(ratings) / ratings.length : 1;
  const weights = nodes.map(({ selfRating }) => (selfRating ?? mean) ** k);
  const [totalWeight, totalVisits] = [sum(weights), sum(visits)];
  return nodes.map((node, index) => {
    const rank = nodes.length === 1 ? 0.5 : ranks.get(node)! / (nodes.length - 1);
    const prior = weights[index]! / totalWeight;
    return { rank, puct: rank + (cPuct * prior * Math.sqrt(totalVisits)) / (1 + visits[index]!) };
  });
}

it.each([
  ["small", 0, 300],
  ["large", 600, 12],
])(
  "matches the reference implementation in %s trees, with priors, ties, failures and any commit order",
  async (_, minLength, numRuns) => {
    const expansion = fc.record({
      score: fc.option(fc.integer({ min: -5, max: 5 })),
      clippedAmount: fc.constantFrom(0, 0, 1, -1),
      selfRating: fc.option(fc.integer({ min: 1, max: 10 }), { nil: undefined, freq: 3 }),
      commitOffset: fc.nat(),
    });
    const run = fc.record({
      cPuct: fc.constantFrom(0, 0.03, 1, 8, 100),
      k: fc.constantFrom(0, 0.5, 1, 3),
      workers: fc.integer({ min: 1, max: 8 }),
      seedScore: fc.option(fc.integer({ min: -5, max: 5 })),
      expansions: fc.array(expansion, { minLength, maxLength: minLength + 80, size: "max" }),
    });
    const property = fc.property(run, ({ cPuct, k, workers, seedScore, expansions }) => {
      const engine = new Puct(cPuct, k);
      const nodes: SearchNode[] = [{ index: 0, fitness: createFitness(seedScore) }];
      const visits = [0];
      const inFlight: ParentSelection[] = [];
      engine.add(nodes[0]!);

      for (const { score, clippedAmount, selfRating, commitOffset } of expansions) {
        const values = computeReferencePucts(nodes, visits, cPuct, k);
        const maxPuct = Math.max(...values.map(({ puct }) => puct));
        const selection = engine.select();
        expect(engine.select()).toEqual(selection);
        expect(selection.rankScore).toBe(values[selection.parent]!.rank);
        expect(selection.puct).toBeCloseTo(maxPuct, 10);
        // With priors the order of summing differs, so rounding may break an exact tie either way.
        if (k > 0) expect(values[selection.parent]!.puct).toBeCloseTo(maxPuct, 10);
        else expect(selection.parent).toBe(values.findIndex(({ puct }) => puct === maxPuct));

        engine.dispatch(selection);
        for (
          let ancestor: number | undefined = selection.parent;
          ancestor !== undefined;
          ancestor = nodes[ancestor]!.selection?.parent
        )
          visits[ancestor]!++;
        if (inFlight.push(selection) < workers) continue;
        const [committed] = inFlight.splice(commitOffset % workers, 1);
        nodes.push({
          index: nodes.length,
          selection: committed,
          fitness: createFitness(score, clippedAmount),
          selfRating,
        });
        visits.push(1);
        engine.add(nodes.at(-1)!);
      }
      expect(nodes.map(({ index }) => engine.visits.getCount(index))).toEqual(visits);
    });
    await fc.assert(property, { seed: 1, numRuns });
  },
);
