import { stripComments } from "./comments.js";
import {
  applyLineChanges,
  describeMismatch,
  type EditError,
  type LineReplacement,
  preferEditableSpans,
} from "./edits.js";
import { findLines, isNonBlank, type LineSpan, reindent } from "./matching.js";
import type { Hunk, PatchContent } from "./patch.js";

export const UNTERMINATED_PATCH = "The patch lacks its `*** End Patch` line.";

/** The effect of the hunks that were already applied. */
interface PatchPosition {
  /** The index of the line after the previous hunk. */
  cursor: number;
  /** The number of lines added, less those removed. */
  lineDelta: number;
}

/** Applies the hunks in order, atomically. Each is located by its text, as a SEARCH is. */
export function applyPatch(
  code: string,
  patch: PatchContent,
  comment?: string,
): { code: string } | EditError {
  const { hunks, fileNames, isUnterminated } = patch;
  if (fileNames.size > 1)
    return { editError: `The patch changes ${fileNames.size} files, but there is only one.` };
  if (isUnterminated) return { editError: UNTERMINATED_PATCH };
  if (hunks.length === 0) return { editError: "The patch has no line that starts with + or -." };
  const position: PatchPosition = { cursor: 0, lineDelta: 0 };
  return applyLineChanges(code, hunks, "Hunk", (sourceLines, hunk) => {
    const change = planHunk(sourceLines, hunk, position, comment);
    if ("editError" in change) return change;
    position.cursor = change.span[0] + change.lines.length;
    position.lineDelta += position.cursor - change.span[1];
    return change;
  });
}

function planHunk(
  sourceLines: string[],
  hunk: Hunk,
  position: PatchPosition,
  comment?: string,
): LineReplacement | EditError {
  const [oldLines, newLines] = [getSide(hunk, "+"), getSide(hunk, "-")];
  if (!oldLines.some(isNonBlank)) return planByLineNumber(sourceLines, hunk, position);
  let [sourceKeys, oldKeys] = [sourceLines, oldLines];
  let spans = findLines(sourceKeys, oldKeys);
  if (spans.length === 0) {
    [sourceKeys, oldKeys] = [stripComments(sourceLines, comment), stripComments(oldLines, comment)];
    spans = findLines(sourceKeys, oldKeys);
  }
  const leadingCount = oldKeys.findIndex(isNonBlank);
  spans = narrowSpans(sourceLines, preferEditableSpans(sourceLines, spans), hunk, leadingCount, position);
  const indentedLines = spans.length === 1 && reindent(newLines, oldKeys, sourceKeys.slice(...spans[0]!));
  if (!indentedLines) return describeMismatch(sourceLines, oldLines, spans);

  /** Whether the old line at `oldIndex`, which is blank or a comment, has its like at `index` in the source. */
  const isCounterpart = (oldIndex: number, index: number): boolean =>
    index >= 0 &&
    index < sourceLines.length - 1 &&
    !isNonBlank(sourceKeys[index]!) &&
    isNonBlank(sourceLines[index]!) === isNonBlank(oldLines[oldIndex]!);
  let start = spans[0]![0];
  for (let oldIndex = leadingCount - 1; oldIndex >= 0 && isCounterpart(oldIndex, start - 1); oldIndex--)
    start--;

  // Context lines are copied from the source, so only the hunk's changes take effect.
  const lines: string[] = [];
  let [index, oldIndex, newIndex] = [start, 0, 0];
  for (const [lineIndex, [prefix]] of hunk.lines.entries()) {
    if (prefix === "+") {
      lines.push(indentedLines[newIndex++]!);
      continue;
    }
    const isMatched = isNonBlank(oldKeys[oldIndex]!);
    while (isMatched && !isNonBlank(sourceKeys[index]!)) lines.push(sourceLines[index++]!);
    if (isMatched || isCounterpart(oldIndex, index)) {
      if (prefix === " ") lines.push(sourceLines[index]!);
      index++;
    } else if (prefix === " " && hunk.lines[lineIndex + 1]?.[0] === "+") {
      // The source lacks this line, so it is an addition without its "+".
      lines.push(indentedLines[newIndex]!);
    }
    oldIndex++;
    if (prefix === " ") newIndex++;
  }
  return { span: [start, index], lines };
}

function getSide({ lines }: Hunk, excludedPrefix: string): string[] {
  return lines.filter((line) => line[0] !== excludedPrefix).map((line) => line.slice(1));
}

/** Chooses among several matches by the hunk's line number, its anchors, or the order of the hunks. */
function narrowSpans(
  sourceLines: string[],
  spans: LineSpan[],
  { range, anchors, isAtEndOfFile }: Hunk,
  leadingCount: number,
  { cursor, lineDelta }: PatchPosition,
): LineSpan[] {
  if (spans.length < 2) return spans;
  if (isAtEndOfFile) return spans.slice(-1);
  const numberedSpan =
    range && spans.find(([start]) => start - leadingCount === range.oldStart - 1 + lineDelta);
  if (numberedSpan) return [numberedSpan];
  let anchorIndex = -1;
  for (const anchor of anchors) {
    const previousIndex = anchorIndex;
    anchorIndex = sourceLines.findIndex(
      (line, index) => index > previousIndex && startsWithWords(line, anchor),
    );
    if (anchorIndex < 0) return spans;
  }
  const laterSpans = spans.filter(([start]) => start >= Math.max(cursor, anchorIndex));
  if (laterSpans.length === 0) return spans;
  return anchors.length > 0 ? laterSpans.slice(0, 1) : laterSpans;
}

/** The anchor "def f" must not match "def f2". */
function startsWithWords(line: string, prefix: string): boolean {
  const text = line.trimStart();
  return text.startsWith(prefix) && !/^\w\w$/.test(text.slice(prefix.length - 1, prefix.length + 1));
}

/** A hunk without text to match is applied only if all four numbers of its header are consistent. */
function planByLineNumber(
  sourceLines: string[],
  hunk: Hunk,
  { lineDelta }: PatchPosition,
): LineReplacement | EditError {
  const [oldCount, lines] = [getSide(hunk, "+").length, getSide(hunk, "-")];
  const { range } = hunk;
  // An empty range starts at the line before it.
  const start = range ? range.oldStart - Math.sign(oldCount) + lineDelta : -1;
  const span: LineSpan = [start, start + oldCount];
  const isConsistent =
    range?.oldCount === oldCount &&
    range.newCount === lines.length &&
    range.newStart - Math.sign(lines.length) === start &&
    start >= 0 &&
    span[1] < sourceLines.length &&
    !sourceLines.slice(...span).some(isNonBlank);
  // `@@ -0,0` also heads a whole new file.
  const mayBeWholeFile = range?.oldStart === 0 && lines.length * 2 >= sourceLines.length - 1;
  if (isConsistent && !mayBeWholeFile) return { span, lines };
  return { editError: "has no context. Include the unchanged lines around the change." };
}
