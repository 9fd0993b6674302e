import { expect, it } from "vitest";
import { PlateauTracker } from "../../src/search/plateau.js";

const SEED = { index: 0, fitness: { score: 1, clippedAmount: 0 } };

function createTrackerFixture(nodesSinceBest) {
  const tracker = new PlateauTracker();
  let nodeCount = 1;
  const addNode = (fields = {}, isBest = false) => {
    const node = { ...SEED, index: nodeCount++, selection: { parent: 0 }, ...fields };
    tracker.addNode(node, isBest);
    return node;
  };
  tracker.addNode(SEED, true);
  while (nodeCount <= nodesSinceBest) addNode();
  return { tracker, addNode };
}

it.each([
  [2, "improving"],
  [3, "steady"],
  [9, "steady"],
  [10, "plateau"],
  [29, "plateau"],
  [30, "long_plateau"],
])("after %i nodes without a new best, the phase is %s", (nodesSinceBest, phase) => {
  expect(createTrackerFixture(nodesSinceBest).tracker.phase).toBe(phase);
});

it("counts failed nodes but not canceled ones, and resets at a new best", () => {
  const { tracker, addNode } = createTrackerFixture(0);
  for (const kind of ["cancelled", "model_error", "timeout"])
    addNode({ fitness: undefined, failure: { kind } });
  expect(tracker.nodesSinceBest).toBe(2);
  addNode({}, true);
  expect(tracker.nodesSinceBest).toBe(0);
});

it("counts no attempt at an idea for an outage, and keeps its first best node", () => {
  const { tracker, addNode } = createTrackerFixture(10);
  tracker.addPlan({ ideas: [{ id: 1, title: "A", description: "" }] });
  tracker.addProposal(11, 1);
  expect(tracker.ideas[0].pendingIterations).toEqual(new Set([11]));
  addNode({ iteration: 11, ideaId: 1, failure: { kind: "model_error", isInfrastructureError: true } });
  const bestNodes = [addNode({ ideaId: 1 }, true), addNode({ ideaId: 1 }, true)];
  expect(tracker.ideas).toMatchObject([
    { pendingIterations: new Set(), attempts: bestNodes, firstBestNode: bestNodes[0] },
  ]);
  expect(tracker.nodesSincePlan).toBe(3);
});
