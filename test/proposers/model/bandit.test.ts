import * as fc from "fast-check";
import { expect, it } from "vitest";
import { Bandit } from "../../../src/proposers/model/model-pool.js";
import { createRandom } from "../../../src/util/random.js";

const NAMES = ["a", "b"];
const DEFAULT_ARM = { probability: 0.1, gain: 1, tokens: 1000 };

/** Simulates a hill climb by two models. `getArms` returns their parameters at a step. */
function simulateHillClimb(getArms, seed, steps = 600) {
  const random = createRandom("climb", seed);
  const bandit = new Bandit(NAMES, "tokens");
  const nodes = [{ index: 0, fitness: { score: 0, clippedAmount: 0 } }];
  let best = nodes[0]!;
  for (let index = 1; index <= steps; index++) {
    const [a, b] = bandit.computeWeightFactors(nodes);
    const armIndex = Number(random() * (a + b) >= a);
    const { probability, gain, tokens } = { ...DEFAULT_ARM, ...getArms(index)[armIndex] };
    const score = best.fitness.score + (random() < probability ? gain * (0.5 + random()) : -1);
    const node = {
      index,
      fitness: { score, clippedAmount: 0 },
      selection: { parent: best.index },
      model: NAMES[armIndex],
      usage: { tokens, cents: 0 },
    };
    nodes.push(node);
    if (score > best.fitness.score) best = node;
  }
  return { nodes, bandit };
}

function computeShareOfA(getArms) {
  const lateNodes = Array.from({ length: 10 }, (_, seed) =>
    simulateHillClimb(getArms, seed).nodes.slice(-200),
  ).flat();
  return lateNodes.filter(({ model }) => model === "a").length / lateNodes.length;
}

it.each([
  ["improves more often", () => [{ probability: 0.3 }, { probability: 0.05 }]],
  ["improves by more", () => [{ gain: 100 }, {}]],
  ["costs less", () => [{ tokens: 200 }, {}]],
  ["costs more, but is worth it", () => [{ probability: 0.4, tokens: 2000 }, { probability: 0.02 }]],
  ["competes with one that is free and useless", () => [{ probability: 0.3 }, { probability: 0, tokens: 0 }]],
  [
    "has become the better one",
    (step) =>
      step < 200 ? [{ probability: 0 }, { probability: 0.3 }] : [{ probability: 0.3 }, { probability: 0.02 }],
  ],
])("favors a model that %s, and still tries the other", (_, getArms) => {
  expect(computeShareOfA(getArms)).toBeGreaterThan(0.7);
  expect(computeShareOfA(getArms)).toBeLessThan(1);
});

it("leaves the weights alone until something improves", () => {
  const { bandit, nodes } = simulateHillClimb(() => [{ probability: 0, tokens: 5 }, { probability: 0 }], 0);
  expect(bandit.computeWeightFactors(nodes)).toEqual([1, 1]);
});

it("gives equal factors in any unit of score, and from the nodes alone", async () => {
  const property = fc.property(
    fc.nat(),
    fc.integer({ min: -12, max: 12 }),
    fc.integer({ min: -99, max: 99 }),
    (seed, power, origin) => {
      const { nodes, bandit } = simulateHillClimb(() => [{ gain: 5 }, { probability: 0.2 }], seed, 100);
      const rescaled = nodes.map((node) => ({
        ...node,
        fitness: { score: (node.fitness.score + origin) * 10 ** power, clippedAmount: 0 },
      }));
      expect(new Bandit(NAMES, "tokens").computeWeightFactors(nodes)).toEqual(
        bandit.computeWeightFactors(nodes),
      );
      expect(new Bandit(NAMES, "tokens").computeWeightFactors(rescaled)).toEqual(
        bandit.computeWeightFactors(nodes).map((rate) => expect.closeTo(rate, 6)),
      );
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 50 });
});
