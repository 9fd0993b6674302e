import type { CellPlacement, Engine } from "../../core/engine.js";
import { compareFitness, type Fitness, type ParentSelection, type SearchNode } from "../../core/node.js";
import type { Random } from "../../util/random.js";
import { computeJaccardDistance, createTokenSet } from "../../util/tokens.js";
import { findPartitionPoint } from "../partition-point.js";
import { BUILT_IN_DIMENSIONS, FeatureGrid, type ProgramFeatures } from "./features.js";

interface MapElitesConfig {
  islandCount: number;
  featureBins: number;
  /** Undefined selects `BUILT_IN_DIMENSIONS`. */
  featureDimensions: string[] | undefined;
  archiveSize: number;
  exploitationRatio: number;
  migrationInterval: number;
}

export interface IslandSelection extends ParentSelection {
  island: number;
}

interface Elite {
  node: number;
  fitness: Fitness;
  program: ProgramFeatures;
  /** One bin per feature dimension, the same on every island. */
  cell: number[];
  cellKey: string;
}

/** MAP-Elites on a ring of islands, each with a grid over the feature dimensions. */
export class MapElites implements Engine<IslandSelection> {
  readonly #archive: EliteArchive;
  /** Set when the seed is added. */
  #grid!: FeatureGrid;
  readonly #validChildCounts: number[];
  #migrationThreshold: number;
  /** The last result of `#getFeatures`, which `computeCoordinates` and `add` share. */
  #latest: { node: SearchNode; program: ProgramFeatures } | undefined;

  /** `getCode` is called only for the seed and for valid nodes. */
  constructor(
    private readonly config: MapElitesConfig,
    private readonly getCode: (node: SearchNode) => string,
  ) {
    this.#archive = new EliteArchive(config.islandCount);
    this.#validChildCounts = new Array(config.islandCount).fill(0);
    this.#migrationThreshold = config.migrationInterval;
  }

  select(iteration: number, random: Random): IslandSelection {
    const island = (iteration - 1) % this.config.islandCount;
    const islandElites = this.#archive.getIslandElites(island);
    const topElites = this.#archive.getTopElites(this.config.archiveSize);
    const pool = islandElites.length > 0 ? islandElites : topElites;
    const parent = pool[random() < this.config.exploitationRatio ? 0 : Math.floor(random() * pool.length)];
    // An invalid seed occupies no cell, but is the only possible parent.
    if (!parent) return { parent: 0, island, inspirations: [] };
    return { parent: parent.node, island, inspirations: findFarthestElite(parent, topElites) };
  }

  selectWithParent(iteration: number, parent: number): IslandSelection {
    const island = (iteration - 1) % this.config.islandCount;
    const inspiration = this.#archive.getIslandElites(island).find(({ node }) => node !== parent);
    return { parent, island, inspirations: inspiration ? [inspiration.node] : [] };
  }

  computeCoordinates(node: SearchNode): number[] {
    return this.#grid.computeCoordinates(this.#getFeatures(node));
  }

  add(node: SearchNode & { selection?: IslandSelection }): CellPlacement[] {
    const { index, selection, fitness } = node;
    if (node.isPruned || (selection && !fitness)) return [];
    const program = this.#getFeatures(node);
    const { featureBins, featureDimensions } = this.config;
    if (!selection)
      this.#grid = new FeatureGrid(featureBins, featureDimensions ?? BUILT_IN_DIMENSIONS, program);
    if (!fitness) return [];

    const cell = this.#grid.assignCell(program, node.coordinates);
    const island = selection?.island ?? 0;
    const placements = this.#insertElite(
      { node: index, fitness, program, cell, cellKey: cell.join() },
      island,
    );
    // Counts increase by 1, so the first island to reach the threshold has the maximum count.
    if (selection && ++this.#validChildCounts[island]! === this.#migrationThreshold)
      placements.push(...this.#migrateElites());
    return placements;
  }

  /** A built-in dimension needs no metric, unless the seed reported one of that name. */
  validateMetrics(values: Record<string, number>, seedValues: Record<string, number>): string | undefined {
    const missing = this.config.featureDimensions?.find(
      (name) =>
        !Object.hasOwn(values, name) &&
        (Object.hasOwn(seedValues, name) || !BUILT_IN_DIMENSIONS.includes(name)),
    );
    return (
      missing && `The result has no finite metric "${missing}", which feature_dimensions names as an axis.`
    );
  }

  #getFeatures(node: SearchNode): ProgramFeatures {
    if (this.#latest?.node === node) return this.#latest.program;
    const measure = (): ReturnType<ProgramFeatures["measureSource"]> => {
      const code = this.getCode(node);
      return { length: code.length, tokens: createTokenSet(code) };
    };
    // A replay needs the sources of only the last few nodes and the top elites.
    let measured = node.coordinates ? undefined : measure();
    const metrics = (this.config.featureDimensions && node.values) ?? {};
    const program = { measureSource: () => (measured ??= measure()), metrics };
    this.#latest = { node, program };
    return program;
  }

  #insertElite(elite: Elite, island: number): CellPlacement[] {
    const [complexityBin = 0, diversityBin = 0] = elite.cell;
    return this.#archive.tryInsert(elite, island)
      ? [{ node: elite.node, island, complexityBin, diversityBin }]
      : [];
  }

  /** All migrants are selected before any is inserted, so that each moves by one island only. */
  #migrateElites(): CellPlacement[] {
    const { islandCount, migrationInterval } = this.config;
    this.#migrationThreshold += migrationInterval;
    const migrants = Array.from(
      { length: islandCount },
      (_, island) => this.#archive.getIslandElites(island)[0],
    );
    return migrants.flatMap((migrant, fromIsland) => {
      const placements = migrant ? this.#insertElite(migrant, (fromIsland + 1) % islandCount) : [];
      return placements.map((placement) => ({ ...placement, fromIsland }));
    });
  }
}

/** Returns at most one node index: the elite most distant from `parent`, or the fittest of a tie. */
function findFarthestElite(parent: Elite, elites: Elite[]): number[] {
  let farthest = { nodes: [] as number[], distance: -1 };
  for (const elite of elites) {
    if (elite === parent) continue;
    const distance = computeJaccardDistance(
      parent.program.measureSource().tokens,
      elite.program.measureSource().tokens,
    );
    if (distance > farthest.distance) farthest = { nodes: [elite.node], distance };
  }
  return farthest.nodes;
}

/** The islands' grids, with one elite per cell. A program that occupies no cell is discarded. */
class EliteArchive {
  readonly #islands: { cells: Map<string, Elite>; ranking: Elite[] }[];
  /** All elites, each once even if it occupies cells on several islands. */
  readonly #ranking: Elite[] = [];
  readonly #cellCounts = new Map<Elite, number>();

  constructor(islandCount: number) {
    this.#islands = Array.from({ length: islandCount }, () => ({ cells: new Map(), ranking: [] }));
  }

  /** In descending order of fitness. */
  getIslandElites(island: number): readonly Elite[] {
    return this.#islands[island]!.ranking;
  }

  /** Over all islands, in descending order of fitness. */
  getTopElites(count: number): Elite[] {
    return this.#ranking.slice(0, count);
  }

  /** Returns false unless `elite` has a strictly higher fitness than its cell's occupant. */
  tryInsert(elite: Elite, island: number): boolean {
    const { cells, ranking } = this.#islands[island]!;
    const occupant = cells.get(elite.cellKey);
    if (compareFitness(elite.fitness, occupant?.fitness) <= 0) return false;
    if (occupant) {
      ranking.splice(findRankIndex(occupant, ranking), 1);
      this.#release(occupant);
    }
    cells.set(elite.cellKey, elite);
    ranking.splice(findRankIndex(elite, ranking), 0, elite);
    this.#retain(elite);
    return true;
  }

  #retain(elite: Elite): void {
    const cellCount = this.#cellCounts.get(elite) ?? 0;
    this.#cellCounts.set(elite, cellCount + 1);
    if (cellCount === 0) this.#ranking.splice(findRankIndex(elite, this.#ranking), 0, elite);
  }

  #release(elite: Elite): void {
    const cellCount = this.#cellCounts.get(elite)! - 1;
    this.#cellCounts.set(elite, cellCount);
    if (cellCount > 0) return;
    this.#cellCounts.delete(elite);
    this.#ranking.splice(findRankIndex(elite, this.#ranking), 1);
  }
}

/** The index of `elite` in `ranking`, or its insertion index. Ties are in node order. */
function findRankIndex(elite: Elite, ranking: Elite[]): number {
  return findPartitionPoint(
    ranking,
    (other) => (compareFitness(other.fitness, elite.fitness) || elite.node - other.node) > 0,
  );
}
