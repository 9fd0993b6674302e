import { formatCodeBlock, truncateMiddle } from "../../util/text.js";
import { stripComments } from "./comments.js";
import {
  findFragment,
  findLines,
  findMostSimilarSpan,
  isNonBlank,
  type LineSpan,
  reindent,
} from "./matching.js";
import { findRegions } from "./regions.js";

/** One SEARCH/REPLACE block. `start` and `end` are offsets in the response, and include the marker lines. */
export interface EditBlock {
  /** The lines between the outer markers, including the divider. */
  lines: string[];
  start: number;
  end: number;
  closed: boolean;
}

const SEARCH_MARKER = /^\s*<{5,9} ?SEARCH>?\s*$/;
const DIVIDER = /^\s*={5,9}\s*$/;
const REPLACE_MARKER = /^\s*>{5,9} ?REPLACE\s*$/;

/** Finds the blocks in one pass, fenced or not. An unmatched marker gives a block with `closed` false. */
export function findEdits(response: string): EditBlock[] {
  const edits: EditBlock[] = [];
  if (!response.includes("SEARCH")) return edits;
  let openBlock: EditBlock | undefined;
  let start = 0;
  for (const line of response.split("\n")) {
    const end = start + line.length;
    if (SEARCH_MARKER.test(line)) {
      openBlock = { lines: [], start, end, closed: false };
      edits.push(openBlock);
    } else if (openBlock) {
      [openBlock.end, openBlock.closed] = [end, REPLACE_MARKER.test(line)];
      if (openBlock.closed) openBlock = undefined;
      else openBlock.lines.push(line);
    } else if (REPLACE_MARKER.test(line)) {
      edits.push({ lines: [], start, end, closed: false });
    }
    start = end + 1;
  }
  return edits;
}

/**
 * Splits a block into its search and replacement lines. A line of equals signs is a heading's underline, not the
 * divider, if `sourceLines` has it below the same line and a later divider exists.
 */
function splitEdit({ lines, closed }: EditBlock, sourceLines: string[]): [string[], string[]] | undefined {
  const dividers = lines.flatMap((line, index) => (DIVIDER.test(line) ? index : []));
  if (!closed || dividers.length === 0) return undefined;
  const getLinePair = (allLines: string[], index: number): string =>
    `${allLines[index - 1]?.trim()}\n${allLines[index]!.trim()}`;
  const underlinedPairs = new Set(
    dividers.length > 1
      ? sourceLines.flatMap((line, index) => (DIVIDER.test(line) ? getLinePair(sourceLines, index) : []))
      : [],
  );
  const divider =
    dividers.find((index) => !underlinedPairs.has(getLinePair(lines, index))) ?? dividers.at(-1)!;
  const last = lines.findLastIndex(isNonBlank);
  // Some models close the replacement with a second divider.
  const isUnderline = (): boolean =>
    underlinedPairs.has(getLinePair(lines, last)) || DIVIDER.test(lines[divider - 1] ?? "");
  const isExtraDivider = last > divider && last === dividers.at(-1) && !isUnderline();
  return [lines.slice(0, divider), lines.slice(divider + 1, isExtraDivider ? last : undefined)];
}

/** Returns the replacement of an edit whose SEARCH is empty, which is how some models add a file. */
export function getInsertedText({ lines, closed }: EditBlock): string | undefined {
  const divider = lines.findIndex(isNonBlank);
  if (!closed || !DIVIDER.test(lines[divider] ?? "")) return undefined;
  return lines
    .slice(divider + 1)
    .map((line) => `${line}\n`)
    .join("");
}

// Each edit is a pass over the source, so these limits keep the total time linear.
const MAX_EDITS = 100;
const MAX_EDIT_LINES = 20_000;
const CONTEXT_LINES = 2;
const MAX_QUOTE_LENGTH = 1500;

/** Completes the sentence "Edit 2 …". */
export type EditError = { editError: string };
export type LineReplacement = { span: LineSpan; lines: string[] };

/**
 * Applies `edits` in order, atomically. An `editError` is text for the repair prompt.
 * `comment` is the line comment prefix of the language, if known.
 */
export function applyEdits(code: string, edits: EditBlock[], comment?: string): { code: string } | EditError {
  return applyLineChanges(code, edits, "Edit", (sourceLines, edit) => planChange(sourceLines, edit, comment));
}

/** Plans and applies each of `changes` in turn. `noun` names one in an `editError`. */
export function applyLineChanges<Change extends { lines: string[] }>(
  code: string,
  changes: Change[],
  noun: string,
  planReplacement: (sourceLines: string[], change: Change) => LineReplacement | EditError,
): { code: string } | EditError {
  const lineCount = changes.reduce((sum, { lines }) => sum + lines.length, 0);
  if (changes.length > MAX_EDITS || lineCount > MAX_EDIT_LINES) {
    return { editError: `The limit is ${MAX_EDITS} edits, of ${MAX_EDIT_LINES} lines in all.` };
  }
  let sourceLines = code.split("\n");
  for (const [index, change] of changes.entries()) {
    const planned = planReplacement(sourceLines, change);
    if ("editError" in planned) return { editError: `${noun} ${index + 1} ${planned.editError}` };
    const { span, lines } = planned;
    sourceLines = sourceLines.slice(0, span[0]).concat(lines, sourceLines.slice(span[1]));
  }
  return { code: sourceLines.join("\n") };
}

function planChange(sourceLines: string[], edit: EditBlock, comment?: string): LineReplacement | EditError {
  const parts = splitEdit(edit, sourceLines);
  if (!parts) return { editError: "lacks one of its three marker lines." };
  if (!parts[0].some(isNonBlank)) {
    return { editError: "has an empty SEARCH. To insert, search for a line nearby and repeat it." };
  }
  const [search, replace] = dropSharedPadding(...parts);
  const spans = preferEditableSpans(sourceLines, findLines(sourceLines, search));
  if (spans.length > 1) return describeMismatch(sourceLines, search, spans);
  const [span] = spans;
  const lines = span && reindent(replace, search, sourceLines.slice(...span));
  if (lines) return { span, lines };
  if (span) return describeMismatch(sourceLines, search, spans);
  return (
    planFragmentChange(sourceLines, search, replace, comment) ??
    planChangeIgnoringComments(sourceLines, search, replace, comment)
  );
}

/** Explains why `search` was not applied, given the `spans` that it matches. */
export function describeMismatch(sourceLines: string[], search: string[], spans: LineSpan[]): EditError {
  const excerpt = formatSpanExcerpt(sourceLines, spans[0] ?? findMostSimilarSpan(sourceLines, search));
  return {
    editError:
      spans.length > 1
        ? `matches ${spans.length} places; add lines that tell them apart. The first:\n${excerpt}`
        : `matches nothing. The nearest text:\n${excerpt}`,
  };
}

/** Comment lines at either end of `search` stand for as many comment lines around the match. */
function planChangeIgnoringComments(
  sourceLines: string[],
  search: string[],
  replace: string[],
  comment?: string,
): LineReplacement | EditError {
  const [sourceCode, searchCode] = [stripComments(sourceLines, comment), stripComments(search, comment)];
  const spans = preferEditableSpans(sourceLines, findLines(sourceCode, searchCode));
  const lines = spans.length === 1 && reindent(replace, searchCode, sourceCode.slice(...spans[0]!));
  if (!lines) return describeMismatch(sourceLines, search, spans);
  const isComment = (index: number): boolean =>
    isNonBlank(sourceLines[index] ?? "") && !isNonBlank(sourceCode[index]!);
  let [start, end] = spans[0]!;
  const minStart = start - searchCode.findIndex(isNonBlank);
  const maxEnd = end + searchCode.length - 1 - searchCode.findLastIndex(isNonBlank);
  while (start > minStart && isComment(start - 1)) start--;
  while (end < maxEnd && isComment(end)) end++;
  return { span: [start, end], lines };
}

/** Blank lines around a SEARCH are not matched, so the replacement must not add them again. */
function dropSharedPadding(search: string[], replace: string[]): [string[], string[]] {
  const [first, last] = [search.findIndex(isNonBlank), search.findLastIndex(isNonBlank)];
  let [start, end] = [0, replace.length];
  while (start < first && start < end && !isNonBlank(replace[start]!)) start++;
  while (replace.length - end < search.length - 1 - last && start < end && !isNonBlank(replace[end - 1]!))
    end--;
  return [search.slice(first, last + 1), replace.slice(start, end)];
}

/** Among several matches, prefers those that overlap an EVOLVE-BLOCK region. */
export function preferEditableSpans(sourceLines: string[], spans: LineSpan[]): LineSpan[] {
  const regions = spans.length > 1 ? findRegions(sourceLines.join("\n")) : [];
  if (regions.length === 0) return spans;
  const offsets = [0];
  for (const line of sourceLines) offsets.push(offsets.at(-1)! + line.length + 1);
  let regionIndex = 0;
  const editableSpans = spans.filter(([start, end]) => {
    while (regions[regionIndex] && regions[regionIndex]![1] <= offsets[start]!) regionIndex++;
    return (regions[regionIndex]?.[0] ?? Infinity) < offsets[end]!;
  });
  return editableSpans.length > 0 ? editableSpans : spans;
}

/** An edit of part of one line, such as a statement without its comment. */
function planFragmentChange(
  sourceLines: string[],
  search: string[],
  replace: string[],
  comment?: string,
): LineReplacement | undefined {
  if (search.length !== 1 || replace.length !== 1) return undefined;
  const fragment = search[0]!.trim();
  const positions = findFragment(sourceLines, fragment);
  if (positions.length !== 1) return undefined;
  const [index, column] = positions[0]!;
  const line = sourceLines[index]!;
  const [before, after] = [line.slice(0, column), line.slice(column + fragment.length)];
  // An indented SEARCH must match a whole line. A match in a comment is rejected, since it may quote old code.
  const isMatch = /^\s/.test(search[0]!)
    ? !isNonBlank(before) && isBlankOrComment(after.trim(), comment)
    : !(comment && before.includes(comment));
  return isMatch ? { span: [index, index + 1], lines: [before + replace[0]!.trim() + after] } : undefined;
}

function isBlankOrComment(suffix: string, comment = "#"): boolean {
  return (
    !suffix ||
    suffix.startsWith(comment) ||
    (suffix.startsWith("/*") && suffix.indexOf("*/") === suffix.length - 2)
  );
}

function formatSpanExcerpt(sourceLines: string[], [start, end]: LineSpan): string {
  const lines = sourceLines.slice(Math.max(0, start - CONTEXT_LINES), end + CONTEXT_LINES);
  return formatCodeBlock(truncateMiddle(lines.join("\n"), MAX_QUOTE_LENGTH));
}
