import type { HunkContribution } from "../../contract/minimization.js";
import { type CandidateDiff, describeHunks, type Edit, groupIntoHunks } from "./candidate-diff.js";
import { type Comparator, getSubsetKey, type Trial } from "./comparator.js";
import { type Group, groupByIdentifiers, groupByIndentation, splitGroup } from "./partition.js";

const MAX_COMBINATIONS = 15;
/** Losses that add up to more than this multiple of the gain show that hunks depend on each other. */
const MAX_ADDITIVE_LOSS = 1.2;

/** Delta debugging of a diff. `kept` keeps the gain at all times, so an exception may end any method. */
export class Reducer {
  kept: readonly Edit[];
  /** By subset key: the effect of each hunk of `kept` that has been measured. */
  readonly #effects = new Map<string, Pick<HunkContribution, "effect" | "contribution">>();
  /** The subsets that were rejected as invalid. */
  readonly #invalidKeys = new Set<string>();
  /** The subsets whose latest test was undecided. */
  readonly #undecidedKeys = new Set<string>();

  constructor(
    private readonly diff: CandidateDiff,
    private readonly comparator: Comparator | undefined,
  ) {
    this.kept = diff.edits;
  }

  /** Whether the noise hid the effect of reverting a hunk that is kept. */
  get hasUndecidedHunk(): boolean {
    return groupIntoHunks(this.kept).some((hunk) => this.#undecidedKeys.has(getSubsetKey(this.#omit(hunk))));
  }

  async revertHunks(): Promise<void> {
    await this.#bisect([groupByIdentifiers(this.diff, groupIntoHunks(this.kept))]);
    while (await this.#revertDependentHunks());
  }

  /** Reverts lines within the remaining hunks, then the hunks that only those needed, until neither succeeds. */
  async revertLines(): Promise<void> {
    for (;;) {
      const previous = this.kept;
      await this.#bisect(groupIntoHunks(this.kept).map(groupByIndentation));
      if (this.kept === previous) return;
      while (await this.#revertDependentHunks());
    }
  }

  /** Measures each remaining hunk by reverting it alone. */
  async measureContributions(): Promise<void> {
    for (const hunk of groupIntoHunks(this.kept)) {
      const subset = this.#omit(hunk);
      const isInvalid = this.#invalidKeys.has(getSubsetKey(subset));
      const contribution = isInvalid ? undefined : await this.comparator!.measureLoss(this.kept, subset);
      this.#effects.set(
        getSubsetKey(hunk),
        contribution === undefined ? { effect: "required" } : { effect: "gain", contribution },
      );
    }
  }

  describeKeptHunks(): HunkContribution[] {
    const hunks = groupIntoHunks(this.kept);
    return describeHunks(hunks).map((description, index) => ({
      ...description,
      ...(this.#effects.get(getSubsetKey(hunks[index]!)) ?? { effect: "unmeasured" }),
    }));
  }

  /** No group can be reverted as a whole. The largest is split first, so that a small budget still removes much. */
  async #bisect(groups: Group[]): Promise<void> {
    for (let queue = groups; ;) {
      queue = queue.filter(({ parts }) => parts.length > 1).sort((a, b) => a.parts.length - b.parts.length);
      const group = queue.pop();
      if (!group) return;
      // The later half goes first, since uses tend to follow definitions.
      const [earlier, later] = splitGroup(group);
      if ((await this.#tryRevert(later.parts.flat())).isAccepted) queue.push(earlier);
      else if ((await this.#tryRevert(earlier.parts.flat())).isAccepted) queue.push(later);
      else queue.push(earlier, later);
    }
  }

  /** Finds hunks that only a reverted hunk needed, or that only need each other. Returns whether it reverted any. */
  async #revertDependentHunks(): Promise<boolean> {
    const initial = this.kept;
    const lossFractions = new Map<Edit[], number | undefined>();
    for (const hunk of groupIntoHunks(initial).reverse()) {
      const trial = await this.#tryRevert(hunk);
      if (!trial.isAccepted) lossFractions.set(hunk, trial.lossFraction);
    }
    if (this.kept !== initial) return true;
    for (const hunks of listCombinations(lossFractions).take(MAX_COMBINATIONS))
      if ((await this.#tryRevert(hunks.flat())).isAccepted) return true;
    return false;
  }

  /** Never reverts all edits: whether the result beats the seed is for the verification to say. */
  async #tryRevert(edits: Edit[]): Promise<Trial> {
    const subset = this.#omit(edits);
    if (subset.length === 0) return { isAccepted: false, lossFraction: 1 };
    const trial = await this.comparator!.testSubset(subset);
    this.#undecidedKeys[!trial.isAccepted && trial.isUndecided ? "add" : "delete"](getSubsetKey(subset));
    if (trial.isAccepted) this.kept = subset;
    else if (trial.lossFraction === undefined) this.#invalidKeys.add(getSubsetKey(subset));
    return trial;
  }

  #omit(edits: Edit[]): Edit[] {
    const omitted = new Set(edits);
    return this.kept.filter((edit) => !omitted.has(edit));
  }
}

/** Sets of hunks that may be unneeded as a whole, although none can be reverted alone. The likeliest come first. */
function* listCombinations(lossFractions: Map<Edit[], number | undefined>): Generator<Edit[][]> {
  const hunks = [...lossFractions.keys()];
  const required = hunks.filter((hunk) => lossFractions.get(hunk) === undefined);
  if (required.length > 1) yield required;
  if (required.length > 2) for (const hunk of required) yield required.filter((other) => other !== hunk);
  if (required.length > 3) yield* listPairs(required);
  const totalLoss = hunks.reduce((sum, hunk) => sum + (lossFractions.get(hunk) ?? 0), 0);
  if (totalLoss <= MAX_ADDITIVE_LOSS) return;
  // Of two hunks that cancel each other, each tends to have a large loss.
  const getLoss = (hunk: Edit[]): number => lossFractions.get(hunk) ?? 0;
  for (const pair of listPairs(hunks.sort((a, b) => getLoss(b) - getLoss(a))))
    if (!pair.every((hunk) => required.includes(hunk))) yield pair;
}

function* listPairs<Item>(items: Item[]): Generator<Item[]> {
  for (const [index, item] of items.entries())
    for (const earlier of items.slice(0, index)) yield [earlier, item];
}
