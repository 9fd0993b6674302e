import { Value } from "@sinclair/typebox/value";
import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { toRunConfig } from "../../src/config/to-run-config.js";
import { RunRequest } from "../../src/contract/request.js";
import { RunOptions } from "../../src/contract/run-options.js";
import type { CellPlacement } from "../../src/core/engine.js";
import { type IslandSelection, MapElites } from "../../src/engines/map-elites/map-elites.js";
import { createRandom, type Random } from "../../src/util/random.js";
import { computeJaccardDistance, createTokenSet } from "../../src/util/tokens.js";

interface Node {
  code: string;
  score: number | null;
}

const getCellKey = (placement: CellPlacement) => `${placement.complexityBin},${placement.diversityBin}`;

/** An engine, and the grids that a client would reconstruct from its placements. */
function createFixture(overrides: Partial<RunOptions>, seed: Node) {
  const options = { ...(Value.Default(RunOptions, {}) as RunOptions), ...overrides };
  const nodes: Node[] = [];
  const grids = Array.from({ length: options.islands }, () => new Map<string, number>());
  const cells = new Map<number, string>();
  const engine = new MapElites(
    toRunConfig({ ...Value.Default(RunRequest, {}), algorithm: "openevolve", options }).engine,
    ({ index }) => {
      expect(index).toBe(nodes.length - 1);
      expect(index === 0 || nodes[index]!.score !== null).toBe(true);
      return nodes[index]!.code;
    },
  );
  const sortByScore = (indices: Iterable<number>) =>
    [...new Set(indices)].sort((a, b) => nodes[b]!.score! - nodes[a]!.score! || a - b);

  function addNode(node: Node, selection?: IslandSelection) {
    const index = nodes.push(node) - 1;
    const fitness = node.score === null ? undefined : { score: node.score, clippedAmount: 0 };
    return engine.add({ index, selection, fitness });
  }

  function applyPlacements(placements: CellPlacement[]) {
    for (const placement of placements) {
      const [grid, cell] = [grids[placement.island]!, getCellKey(placement)];
      expect(nodes[placement.node]!.score).toBeGreaterThan(nodes[grid.get(cell)!]?.score ?? -Infinity);
      expect(cells.get(placement.node) ?? cell).toBe(cell);
      for (const bin of [placement.complexityBin, placement.diversityBin])
        expect(Number.isInteger(bin) && bin >= 0 && bin < options.feature_bins).toBe(true);
      cells.set(placement.node, cell);
      grid.set(cell, placement.node);
    }
  }

  const seeded = addNode(seed);
  applyPlacements(seeded);
  const getIslandElites = (island: number) => sortByScore(grids[island]!.values());
  const getArchive = () =>
    sortByScore(grids.flatMap((grid) => [...grid.values()])).slice(0, options.archive_size);
  return {
    engine,
    options,
    nodes,
    grids,
    cells,
    seeded,
    addNode,
    applyPlacements,
    getIslandElites,
    getArchive,
  };
}

describe("any run", () => {
  const node = fc.record({
    code: fc.array(fc.constantFrom(..."abcdefghijkl"), { minLength: 1 }).map((words) => words.join(" ")),
    score: fc.option(fc.integer({ min: -9, max: 9 }), { freq: 4 }),
  });
  const runs = fc.record({
    options: fc.record({
      islands: fc.integer({ min: 1, max: 5 }),
      feature_bins: fc.integer({ min: 1, max: 5 }),
      archive_size: fc.integer({ min: 1, max: 8 }),
      migration_interval: fc.integer({ min: 1, max: 5 }),
      exploitation_ratio: fc.constantFrom(0, 0.7, 1),
    }),
    workers: fc.integer({ min: 1, max: 5 }),
    seed: node,
    children: fc.array(fc.tuple(node, fc.nat()), { maxLength: 60, size: "max" }),
  });
  type Run = ReturnType<typeof createFixture>;

  /** Every run also checks, in `applyPlacements`, that a cell's score only rises and that a program keeps its cell. */
  async function forAllRuns(checks: {
    onSelect?(run: Run, selection: IslandSelection, iteration: number): void;
    onCommit?(run: Run, committed: IslandSelection[], placements: CellPlacement[]): void;
  }) {
    const property = fc.property(runs, ({ options, workers, seed, children }) => {
      const run = createFixture(options, seed);
      const [inFlight, committed]: [IslandSelection[][]] = [[], []];
      children.forEach(([child, commitOffset], index) => {
        const selection = run.engine.select(index + 1, createRandom(index));
        checks.onSelect?.(run, selection, index + 1);
        if (inFlight.push(selection) < workers) return;
        committed.push(...inFlight.splice(commitOffset % workers, 1));
        const placements = run.addNode(child, committed.at(-1));
        run.applyPlacements(placements.filter(({ fromIsland }) => fromIsland === undefined));
        checks.onCommit?.(run, committed, placements);
        run.applyPlacements(placements.filter(({ fromIsland }) => fromIsland !== undefined));
      });
    });
    await fc.assert(property, { seed: 1, numRuns: 100 });
  }

  it("selects islands round-robin, without changing its state", async () => {
    await forAllRuns({
      onSelect({ engine, options }, selection, iteration) {
        expect(selection.island).toBe((iteration - 1) % options.islands);
        expect(engine.select(iteration, createRandom(iteration - 1))).toEqual(selection);
      },
    });
  });

  it("samples the elites that the placements report: the island's, or the archive's if it is empty", async () => {
    await forAllRuns({
      onSelect({ engine, options, getIslandElites, getArchive }, { parent, island }, iteration) {
        const pool = [getIslandElites(island!), getArchive(), [0]].find((nodes) => nodes.length > 0)!;
        expect(options.exploitation_ratio === 1 ? [pool[0]] : pool).toContain(parent);
        if (options.exploitation_ratio > 0) return;
        const drawn = pool.map(
          (_, index) => engine.select(iteration, () => (index + 0.5) / pool.length).parent,
        );
        expect(drawn).toEqual(pool);
      },
    });
  });

  it("offers the archive member farthest from the parent as inspiration", async () => {
    await forAllRuns({
      onSelect({ nodes, getArchive }, { parent, inspirations }) {
        const getWords = (index: number) => new Set(nodes[index]!.code.split(" "));
        const computeSimilarity = (index: number) =>
          [...getWords(index)].filter((word) => getWords(parent).has(word)).length /
          new Set([...getWords(index), ...getWords(parent)]).size;
        const others = getArchive().filter((index) => index !== parent);
        expect(inspirations).toEqual(
          others.sort((a, b) => computeSimilarity(a) - computeSimilarity(b)).slice(0, 1),
        );
      },
    });
  });

  it("inserts a child on its own island, unless its cell's elite is at least as fit", async () => {
    await forAllRuns({
      onCommit({ nodes, getIslandElites }, committed, placements) {
        const [island, { score }] = [committed.at(-1)!.island!, nodes.at(-1)!];
        const inserts = placements.filter(({ fromIsland }) => fromIsland === undefined);
        if (score === null) expect(placements).toEqual([]);
        else expect(nodes[getIslandElites(island)[0]!]!.score).toBeGreaterThanOrEqual(score);
        if (inserts.length > 0) expect(placements[0]).toMatchObject({ node: committed.length, island });
        expect(inserts.length).toBeLessThanOrEqual(1);
      },
    });
  });

  it("migrates each island's best to the next whenever the maximum child count reaches a multiple of migration_interval", async () => {
    await forAllRuns({
      onCommit({ options, nodes, grids, cells, getIslandElites }, committed, placements) {
        const getMaxChildCount = (selections: IslandSelection[]) => {
          const valid = selections.filter((_, index) => nodes[index + 1]!.score !== null);
          return Math.max(...grids.map((_, index) => valid.filter(({ island }) => island === index).length));
        };
        const isMigrationDue =
          getMaxChildCount(committed) > getMaxChildCount(committed.slice(0, -1)) &&
          getMaxChildCount(committed) % options.migration_interval === 0;
        const expected = grids.flatMap((_, fromIsland) => {
          const [node, island] = [getIslandElites(fromIsland)[0], (fromIsland + 1) % grids.length];
          if (!isMigrationDue || node === undefined) return [];
          const occupant = nodes[grids[island]!.get(cells.get(node)!)!];
          return !occupant || nodes[node]!.score! > occupant.score! ? [{ node, island, fromIsland }] : [];
        });
        expect(placements.filter(({ fromIsland }) => fromIsland !== undefined)).toMatchObject(expected);
      },
    });
  });
});

it("inserts a valid seed on island 0, and gives an invalid one no cell", () => {
  expect(createFixture({}, { code: "a", score: 0 }).seeded).toEqual([
    { node: 0, island: 0, complexityBin: 2, diversityBin: 0 },
  ]);
  expect(createFixture({}, { code: "a", score: null }).seeded).toEqual([]);
});

it("bins a length relative to the seed's, however long that is", () => {
  for (const seedLength of [100, 100_000]) {
    const bins = [0.4, 0.9, 1.1, 3].map((ratio) => {
      const { addNode } = createFixture({}, { code: "x".repeat(seedLength), score: 0 });
      return addNode({ code: "x".repeat(seedLength * ratio), score: 1 }, { parent: 0, island: 1 })[0]!
        .complexityBin;
    });
    expect(bins).toEqual([0, 1, 2, 3]);
  }
});

it("replays nodes with coordinates into the same state, reading only a few sources", () => {
  const { engine: config } = toRunConfig({
    ...Value.Default(RunRequest, {}),
    algorithm: "openevolve",
    options: Value.Default(RunOptions, {}),
  });
  const random = createRandom("replay");
  const sources = Array.from({ length: 301 }, () =>
    Array.from({ length: 5 + random() * 40 }, () => `w${Math.floor(random() * 80)}`).join(" "),
  );
  const readIndexes = new Set<number>();
  const live = new MapElites(config, ({ index }) => sources[index]!);
  const replayed = new MapElites(config, ({ index }) => {
    readIndexes.add(index);
    return sources[index]!;
  });
  for (let index = 0; index < 300; index++) {
    const selection = index > 0 ? live.select(index, random) : undefined;
    const node = { index, selection, fitness: { score: random(), clippedAmount: 0 } };
    if (selection) node.coordinates = live.computeCoordinates(node);
    expect(replayed.add(JSON.parse(JSON.stringify(node)))).toEqual(live.add(node));
  }
  expect([...readIndexes]).toEqual([0]);

  expect(replayed.select(300, createRandom("next"))).toEqual(live.select(300, createRandom("next")));
  expect(replayed.computeCoordinates({ index: 300 })).toEqual(live.computeCoordinates({ index: 300 }));
  expect(readIndexes.size).toBeLessThan(35);
});

it("measures distance by words and symbols, in any script, whatever the spacing", () => {
  const computeDistance = (a: string, b: string) =>
    computeJaccardDistance(createTokenSet(a), createTokenSet(b));
  expect(computeDistance("total_1 = f(x)", "total_1=f(\n x )")).toBe(0);
  expect(computeDistance("größe + да", "größe - да")).toBe(0.5);
  expect(computeDistance("天地人", "天地山")).toBe(0.5);
});

describe("a realistic run", () => {
  function generateLines(count: number, random: Random) {
    const generateName = () => `name_${Math.floor(400 * random() ** 2)}`;
    return Array.from(
      { length: count },
      () => `    ${generateName()} = ${generateName()}(${generateName()}, ${random().toFixed(2)})`,
    );
  }

  it.each([
    { scenario: "drift", seedLines: 80, growth: 0 },
    { scenario: "grow", seedLines: 60, growth: 3 },
    { scenario: "shrink", seedLines: 150, growth: -3 },
    { scenario: "grow from a minimal seed", seedLines: 2, growth: 0 },
  ])("spreads the elites over both axes when programs $scenario", ({ seedLines, growth }) => {
    for (let seed = 0; seed < 5; seed++) {
      const random = createRandom(seed);
      const run = createFixture({}, { code: generateLines(seedLines, random).join("\n"), score: 0 });
      for (let iteration = 1; iteration <= 200; iteration++) {
        const selection = run.engine.select(iteration, random);
        const parent = run.nodes[selection.parent]!;
        const lines = parent.code.split("\n");
        const deletedCount = Math.floor(20 * random() ** 2);
        const insertedCount =
          lines.length < 30 ? 70 : Math.max(0, deletedCount + growth + Math.round(8 * random() - 4));
        lines.splice(
          Math.floor(random() * (lines.length - deletedCount)),
          deletedCount,
          ...generateLines(insertedCount, random),
        );
        run.applyPlacements(
          run.addNode({ code: lines.join("\n"), score: parent.score! + random() - 0.7 }, selection),
        );
      }
      for (const grid of run.grids) {
        const getBins = (axis: number) => new Set([...grid.keys()].map((cell) => cell.split(",")[axis]));
        expect(getBins(0).size).toBeGreaterThanOrEqual(3);
        expect(getBins(1).size).toBeGreaterThanOrEqual(3);
        expect(grid.size).toBeGreaterThanOrEqual(8);
      }
    }
  });
});
