import { joinSources } from "../../core/candidate.js";
import type { CandidateDiff, Edit } from "./candidate-diff.js";

// Bisection needs the fewest evaluations if parts that work only together stay in the same half.

const IDENTIFIER_PATTERN = /[A-Za-z_]\w*/g;
/** A line that continues the statement before it. */
const CONTINUATION_PATTERN = /^\s*(?:[)\]}]|(?:else|elif|except|finally|catch|end)\b)/;

/** Parts of a diff that are reverted as wholes. */
export interface Group {
  parts: Edit[][];
  /** By part: the cost of a split before it. */
  splitCosts: number[];
}

/** Splits at the lowest cost, and among equal costs nearest to the middle. `group` has at least two parts. */
export function splitGroup({ parts, splitCosts }: Group): [Group, Group] {
  const getImbalance = (index: number): number => Math.abs(index - parts.length / 2);
  let best = 1;
  for (let index = 2; index < parts.length; index++)
    if ((splitCosts[index]! - splitCosts[best]! || getImbalance(index) - getImbalance(best)) < 0)
      best = index;
  return [
    { parts: parts.slice(0, best), splitCosts: splitCosts.slice(0, best) },
    { parts: parts.slice(best), splitCosts: splitCosts.slice(best) },
  ];
}

/** Makes hunks neighbors if they share an identifier that the diff introduces or eliminates, as in a renaming. */
export function groupByIdentifiers({ seed, target }: CandidateDiff, hunks: Edit[][]): Group {
  const listIdentifiers = (text: string): Set<string> => new Set(text.match(IDENTIFIER_PATTERN));
  const changedNames = listIdentifiers(joinSources(seed)).symmetricDifference(
    listIdentifiers(joinSources(target)),
  );
  const hunkIndexesByName = new Map<string, number[]>();
  for (const [index, hunk] of hunks.entries()) {
    const text = hunk.flatMap(({ removed, added }) => [...removed, ...added]).join("\n");
    for (const name of listIdentifiers(text).intersection(changedNames))
      hunkIndexesByName.getOrInsert(name, []).push(index);
  }
  const parents = hunks.map((_, index) => index);
  const findRoot = (index: number): number => {
    let root = index;
    while (parents[root] !== root) root = parents[root]!;
    return root;
  };
  for (const indexes of hunkIndexesByName.values()) {
    // A name in most hunks is rather a word of their comments.
    if (indexes.length > Math.max(3, hunks.length / 3)) continue;
    for (const index of indexes) parents[findRoot(index)] = findRoot(indexes[0]!);
  }
  const clusters = [...Map.groupBy(hunks, (_, index) => findRoot(index)).values()];
  return {
    parts: clusters.flat(),
    splitCosts: clusters.flatMap((cluster) => cluster.map((_, index) => Math.sign(index))),
  };
}

/** The edits of one hunk, which are split between its outermost statements first. */
export function groupByIndentation(hunk: Edit[]): Group {
  const splitCosts = hunk.map(({ added, removed }) => {
    const line = [...added, ...removed].find((each) => each.trim()) ?? "";
    return line.search(/\S|$/) + (CONTINUATION_PATTERN.test(line) ? 1000 : 0);
  });
  return { parts: hunk.map((edit) => [edit]), splitCosts };
}
