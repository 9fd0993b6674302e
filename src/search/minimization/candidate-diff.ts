import { diffArrays } from "diff";
import type { HunkContribution } from "../../contract/minimization.js";
import { type Candidate, MAIN_FILE } from "../../core/candidate.js";

/** After this, a file's diff is one hunk. */
const DIFF_TIMEOUT_MS = 2000;
/** The lines of a larger hunk are paired by position. */
const MAX_ALIGNMENT_CELLS = 100_000;
const MIN_LINE_SIMILARITY = 0.3;
const PREVIEW_LENGTH = 60;

/** The smallest change that can be reverted: about one line. Lines keep their terminators. */
export interface Edit {
  /** Its position among all edits of the diff. */
  index: number;
  path: string;
  /** The index of the seed's line at which it applies. */
  start: number;
  removed: string[];
  added: string[];
  /** The index of the first edit of its hunk. */
  hunkIndex: number;
}

type LineChange = Pick<Edit, "removed" | "added">;

/** The difference between two candidates, as edits of which any subset can be applied. */
export class CandidateDiff {
  /** By path, then by line. */
  readonly edits: Edit[] = [];
  readonly #seedFiles: Map<string, string>;
  readonly #targetFiles: Map<string, string>;

  constructor(
    readonly seed: Candidate,
    readonly target: Candidate,
  ) {
    this.#seedFiles = new Map(Object.entries(seed.files));
    this.#targetFiles = new Map(Object.entries(target.files));
    for (const path of [...new Set([...this.#seedFiles.keys(), ...this.#targetFiles.keys()])].sort())
      this.#addFileEdits(path, this.#seedFiles.get(path), this.#targetFiles.get(path));
  }

  /** Returns the seed with `edits`, which are in index order. */
  apply(edits: readonly Edit[]): Candidate {
    const files = new Map(this.#seedFiles);
    for (const [path, fileEdits] of Map.groupBy(edits, (edit) => edit.path)) {
      const seedLines = splitLines(files.get(path) ?? "");
      let offset = 0;
      const parts = fileEdits.flatMap(({ start, removed, added }) => {
        const unchanged = seedLines.slice(offset, start);
        offset = start + removed.length;
        return [unchanged, added];
      });
      const lines = [...parts, seedLines.slice(offset)].flat();
      // Only a file's last line lacks a terminator, and other lines may now follow it.
      const terminated = lines.map((line, index) =>
        index < lines.length - 1 && !line.endsWith("\n") ? `${line}\n` : line,
      );
      if (this.#targetFiles.has(path)) files.set(path, terminated.join(""));
      else files.delete(path);
    }
    return { files: Object.fromEntries(files) };
  }

  #addFileEdits(path: string, before: string | undefined, after: string | undefined): void {
    if (before === after) return;
    const [seedLines, targetLines] = [splitLines(before ?? ""), splitLines(after ?? "")];
    // A deletion, or the creation of an empty file, is indivisible.
    if (after === undefined || (before === undefined && after === "")) {
      this.#addHunk(path, 0, [{ removed: seedLines, added: [] }]);
      return;
    }
    const parts = diffArrays(seedLines, targetLines, { timeout: DIFF_TIMEOUT_MS }) ?? [
      { removed: true, added: false, value: seedLines },
      { removed: false, added: true, value: targetLines },
    ];
    let start = 0;
    let change: LineChange = { removed: [], added: [] };
    for (const { removed, added, value } of [...parts, { removed: false, added: false, value: [] }]) {
      if (removed) change.removed = change.removed.concat(value);
      else if (added) change.added = change.added.concat(value);
      else {
        this.#addHunk(path, start, attachBlankLines(alignLines(change)));
        start += change.removed.length + value.length;
        change = { removed: [], added: [] };
      }
    }
  }

  #addHunk(path: string, hunkStart: number, changes: LineChange[]): void {
    const hunkIndex = this.edits.length;
    let start = hunkStart;
    for (const change of changes) {
      this.edits.push({ index: this.edits.length, path, start, hunkIndex, ...change });
      start += change.removed.length;
    }
  }
}

/** Groups `edits`, which are in index order, into runs of adjacent ones. */
export function groupIntoHunks(edits: readonly Edit[]): Edit[][] {
  const hunks: Edit[][] = [];
  for (const edit of edits) {
    const previous = hunks.at(-1)?.at(-1);
    const isAdjacent =
      previous?.hunkIndex === edit.hunkIndex && previous.start + previous.removed.length === edit.start;
    if (isAdjacent) hunks.at(-1)!.push(edit);
    else hunks.push([edit]);
  }
  return hunks;
}

/** Locates each of `hunks` in the candidate that has exactly those. */
export function describeHunks(hunks: Edit[][]): Omit<HunkContribution, "effect" | "contribution">[] {
  const lineShifts = new Map<string, number>();
  return hunks.map((hunk) => {
    const { path, start } = hunk[0]!;
    const [removed, added] = [hunk.flatMap((edit) => edit.removed), hunk.flatMap((edit) => edit.added)];
    const shift = lineShifts.get(path) ?? 0;
    lineShifts.set(path, shift + added.length - removed.length);
    const [sign, lines] = added.length > 0 || removed.length === 0 ? ["+", added] : ["-", removed];
    return {
      path: path === MAIN_FILE ? undefined : path,
      line: start + shift + 1,
      removedLineCount: removed.length,
      addedLineCount: added.length,
      preview:
        sign + (lines.find((line) => line.trim()) ?? "").trim().slice(0, PREVIEW_LENGTH).toWellFormed(),
    };
  });
}

function splitLines(text: string): string[] {
  return text.match(/[^\n]*\n|[^\n]+/g) ?? [];
}

/** Pairs each removed line with the added line that replaces it, in order, maximizing their total similarity. */
function alignLines({ removed, added }: LineChange): LineChange[] {
  const pairByPosition = (from: string[], to: string[]): LineChange[] =>
    Array.from({ length: Math.max(from.length, to.length) }, (_, index) => ({
      removed: from.slice(index, index + 1),
      added: to.slice(index, index + 1),
    }));
  if (removed.length * added.length > MAX_ALIGNMENT_CELLS) return pairByPosition(removed, added);
  const [removedTokens, addedTokens] = [removed, added].map((lines) =>
    lines.map((line) => new Set(line.match(/\w+|\S/g))),
  );
  const computeSimilarity = (row: number, column: number): number => {
    const [a, b] = [removedTokens![row]!, addedTokens![column]!];
    const similarity = a.intersection(b).size / Math.max(1, a.size, b.size);
    return similarity < MIN_LINE_SIMILARITY ? -Infinity : similarity;
  };
  // totals[row][column] is the best total for the lines from `row` and `column` on.
  const totals = Array.from({ length: removed.length + 1 }, () => new Float64Array(added.length + 1));
  const computePairedTotal = (row: number, column: number): number =>
    computeSimilarity(row, column) + totals[row + 1]![column + 1]!;
  for (let row = removed.length - 1; row >= 0; row--)
    for (let column = added.length - 1; column >= 0; column--)
      totals[row]![column] = Math.max(
        computePairedTotal(row, column),
        totals[row + 1]![column]!,
        totals[row]![column + 1]!,
      );

  const segments: LineChange[][] = [];
  let [gapRow, gapColumn] = [0, 0];
  for (let [row, column] = [0, 0]; row < removed.length && column < added.length;) {
    if (totals[row]![column] === computePairedTotal(row, column)) {
      segments.push(pairByPosition(removed.slice(gapRow, row), added.slice(gapColumn, column)));
      segments.push([{ removed: [removed[row]!], added: [added[column]!] }]);
      [gapRow, gapColumn] = [++row, ++column];
    } else if (totals[row]![column] === totals[row + 1]![column]) row++;
    else column++;
  }
  return [...segments, pairByPosition(removed.slice(gapRow), added.slice(gapColumn))].flat();
}

/** A blank line stays with the change before it, or else the one after it, so kept code keeps its spacing. */
function attachBlankLines(changes: LineChange[]): LineChange[] {
  const isBlank = ({ removed, added }: LineChange): boolean => [...removed, ...added].join("").trim() === "";
  const merged: LineChange[] = [];
  for (const change of changes) {
    const previous = merged.at(-1);
    if (previous && (isBlank(change) || isBlank(previous))) {
      previous.removed.push(...change.removed);
      previous.added.push(...change.added);
    } else merged.push(change);
  }
  return merged;
}
