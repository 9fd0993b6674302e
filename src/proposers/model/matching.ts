/** The lines from `start` up to `end`. */
export type LineSpan = [start: number, end: number];

const MAX_FRAGMENT_LENGTH = 200;
const WORD_PART = /[\w$.]/;

/** Finds `search` in `sourceLines`: exactly, or else ignoring whitespace. Blank lines are skipped. */
export function findLines(sourceLines: string[], search: string[]): LineSpan[] {
  const nonBlankIndices = sourceLines
    .map((_, index) => index)
    .filter((index) => isNonBlank(sourceLines[index]!));
  const expected = search.filter(isNonBlank);
  if (expected.length === 0) return [];
  const findSpans = (getKey: (line: string) => string): LineSpan[] =>
    findSequenceStarts(
      nonBlankIndices.map((index) => getKey(sourceLines[index]!)),
      expected.map(getKey),
    ).map((offset) => [nonBlankIndices[offset]!, nonBlankIndices[offset + expected.length - 1]! + 1]);
  const exactSpans = findSpans((line) => line.trimEnd());
  return exactSpans.length > 0 ? exactSpans : findSpans((line) => line.trim().replace(/\s+/g, " "));
}

/** Finds the occurrences of `fragment` that do not split an identifier or a number. */
export function findFragment(sourceLines: string[], fragment: string): [line: number, column: number][] {
  const positions: [number, number][] = [];
  if (fragment.length > MAX_FRAGMENT_LENGTH) return positions;
  const splitsWord = (line: string, offset: number): boolean =>
    WORD_PART.test(line[offset - 1] ?? "") && WORD_PART.test(line[offset] ?? "");
  for (const [index, line] of sourceLines.entries()) {
    for (let offset = line.indexOf(fragment); offset >= 0; offset = line.indexOf(fragment, offset + 1)) {
      if (!splitsWord(line, offset) && !splitsWord(line, offset + fragment.length))
        positions.push([index, offset]);
    }
  }
  return positions;
}

/** Returns the span of `search.length` lines that shares the most trigrams with `search`. */
export function findMostSimilarSpan(sourceLines: string[], search: string[]): LineSpan {
  const expected = new Set(search.flatMap(extractTrigrams));
  const scores = sourceLines.map((line) =>
    extractTrigrams(line).reduce((sum, trigram) => sum + (expected.has(trigram) ? 1 : -0.5), 0),
  );
  const size = Math.min(search.length, sourceLines.length);
  let best = { start: 0, score: -Infinity };
  let score = 0;
  for (let end = 1; end <= sourceLines.length; end++) {
    score += scores[end - 1]! - (scores[end - 1 - size] ?? 0);
    if (end >= size && score > best.score) best = { start: end - size, score };
  }
  return [best.start, best.start + size];
}

export function isNonBlank(line: string): boolean {
  return /\S/.test(line);
}

function extractTrigrams(line: string): string[] {
  const text = line.trim().slice(0, MAX_FRAGMENT_LENGTH);
  return Array.from({ length: text.length - 2 }, (_, offset) => text.slice(offset, offset + 3));
}

/** Knuth–Morris–Pratt, which stays linear when many lines are equal. */
function findSequenceStarts(items: string[], sequence: string[]): number[] {
  const prefixTable = [0];
  const advance = (matchedCount: number, item: string): number => {
    while (matchedCount > 0 && sequence[matchedCount] !== item) matchedCount = prefixTable[matchedCount - 1]!;
    return sequence[matchedCount] === item ? matchedCount + 1 : 0;
  };
  for (let offset = 1; offset < sequence.length; offset++)
    prefixTable.push(advance(prefixTable[offset - 1]!, sequence[offset]!));
  const starts: number[] = [];
  for (let offset = 0, matchedCount = 0; offset < items.length; offset++) {
    matchedCount = advance(matchedCount, items[offset]!);
    if (matchedCount === sequence.length) starts.push(offset + 1 - matchedCount);
  }
  return starts;
}

const TAB_WIDTH = 4;
const OPENS_BLOCK = /[:{([\\]\s*(?:#|\/\/|$)/;

/**
 * Reindents `replace` to fit `matchedLines`, if `search` is indented differently. Returns undefined if the
 * indentation levels are ambiguous.
 */
export function reindent(replace: string[], search: string[], matchedLines: string[]): string[] | undefined {
  const [searchIndents, matchedIndents] = [search, matchedLines].map((lines) =>
    lines.filter(isNonBlank).map(getIndent),
  ) as [string[], string[]];
  if (searchIndents.every((indent, index) => indent === matchedIndents[index])) return replace;
  const isAlreadyIndented =
    searchIndents[0] !== matchedIndents[0] && getIndent(replace.find(isNonBlank) ?? "") === matchedIndents[0];
  if (isAlreadyIndented) return replace;

  const [firstLine = "", nextLine] = replace.filter(isNonBlank);
  if (
    searchIndents.length > 1 &&
    searchIndents.every((indent, index) => index === 0 || indent === matchedIndents[index])
  ) {
    if (getIndent(firstLine) !== searchIndents[0]) return replace;
    const lacksBody =
      nextLine !== undefined &&
      OPENS_BLOCK.test(firstLine) &&
      !isValidNextIndent(firstLine, matchedIndents[0]!, nextLine);
    return lacksBody ? undefined : indentFirstLine(replace, matchedIndents[0]!);
  }
  if (
    searchIndents.length === 1 &&
    searchIndents[0] === "" &&
    getIndent(firstLine) === "" &&
    nextLine !== undefined
  ) {
    const unindentedLines = detectMissingIndent(replace, matchedIndents[0]!);
    if (unindentedLines !== "all") return unindentedLines && indentFirstLine(replace, matchedIndents[0]!);
  }
  return remapIndentation(replace, search, searchIndents, matchedIndents);
}

/** Infers from `replace` which lines lack `indent`, since a one-line SEARCH does not show it. */
function detectMissingIndent(replace: string[], indent: string): "first" | "all" | undefined {
  const [firstLine, ...rest] = replace.filter(isNonBlank) as [string, string, ...string[]];
  const isFirstOnly =
    isValidNextIndent(firstLine, indent, rest[0]) && rest.every((line) => line.startsWith(indent));
  // After a blank line, an unindented line may belong to the top level.
  const mayBeTopLevel = !isNonBlank(replace[replace.indexOf(firstLine) + 1]!) && getIndent(rest[0]) === "";
  const isAll = isValidNextIndent(firstLine, "", rest[0]) && !mayBeTopLevel;
  if (isFirstOnly === isAll) return undefined;
  return isFirstOnly ? "first" : "all";
}

/** Whether `nextLine` has the level that must follow `line`, if `line` is indented by `indent`. */
function isValidNextIndent(line: string, indent: string, nextLine: string): boolean {
  return nextLine.startsWith(indent) && getIndent(nextLine).length > indent.length === OPENS_BLOCK.test(line);
}

function indentFirstLine(lines: string[], indent: string): string[] {
  const first = lines.findIndex(isNonBlank);
  return lines.map((line, index) => (index === first ? indent + line.trimStart() : line));
}

/** Maps each indentation level of the SEARCH to the corresponding level in the source. */
function remapIndentation(
  replace: string[],
  search: string[],
  searchIndents: string[],
  matchedIndents: string[],
): string[] | undefined {
  const levels = new Map(searchIndents.map((indent, index) => [indent.length, matchedIndents[index]!]));
  if (searchIndents.some((indent, index) => levels.get(indent.length) !== matchedIndents[index]))
    return undefined;
  const minLevel = Math.min(...levels.keys());
  const usesTabs = matchedIndents.some((indent) => indent.includes("\t"));
  const scale = usesTabs && !search.concat(replace).some((line) => line[0] === "\t") ? TAB_WIDTH : 1;

  return replace.map((line) => {
    if (!isNonBlank(line)) return "";
    const width = getIndent(line).length;
    let level = Math.max(width, minLevel);
    while (!levels.has(level)) level--;
    const base = levels.get(level)!;
    const length = Math.max(0, base.length + Math.round((width - level) / scale));
    return base.slice(0, length).padEnd(length, usesTabs ? "\t" : " ") + line.slice(width);
  });
}

export function getIndent(line: string): string {
  return /^[ \t]*/.exec(line)![0];
}
