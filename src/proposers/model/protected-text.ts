import type { LanguageSyntax } from "../../languages/registry.js";
import { formatCodeBlock, truncateMiddle } from "../../util/text.js";
import { stripComments } from "./comments.js";
import { findLines, getIndent, isNonBlank } from "./matching.js";
import { findTopLevelNames } from "./program.js";
import { findRegions, getProtectedSegments, parseMarker, restoreProtectedText } from "./regions.js";

/** An import in any language, or a path in Go's import list. */
const IMPORT_LINE = /^\s*(?:(?:import|use|using|#include)\b|from \S+ import |library\(|(?:\w+ )?"[\w./-]+"$)/;
const CONTINUES_STATEMENT = /^@|[,([{\\=]$/;
const MAX_QUOTE_LENGTH = 600;

export interface MergedProgram {
  /** The parent's protected text, around the new regions. */
  code: string;
  /** Whether the protected text was changed, other than by imports that `code` includes. */
  hasDroppedChanges: boolean;
  /** Set if the regions need lines that were dropped: the explanation for a repair. */
  dependencyError?: string;
  /** What was dropped or moved, for the summary. */
  note?: string;
}

/**
 * Takes the regions from `program` and the rest from `parent`. New imports outside the regions move to the start of
 * the first one. Returns undefined if the region counts differ.
 */
export function mergeRegions(
  parent: string,
  program: string,
  syntax?: LanguageSyntax,
): MergedProgram | undefined {
  const code = restoreProtectedText(parent, program);
  if (code === undefined) return undefined;
  if (code === program) return { code, hasDroppedChanges: false };

  const [oldSegments, newSegments] = [getProtectedSegments(parent), getProtectedSegments(program)];
  const [oldText, newText] = [oldSegments.join(""), newSegments.join("")];
  const imports = findMovableImports(code, oldText, newText, syntax);
  const removeImports = (text: string): string[] =>
    (imports.length > 0 ? text.replace(syntax!.importStatement!, "") : text).split("\n").filter(isNonBlank);
  const getCodeLines = (lines: string[]): string[] =>
    stripComments(lines, syntax?.comment).filter((line) => isNonBlank(line) && !parseMarker(line));
  const keptLines = new Set(getCodeLines(code.split("\n")).map((line) => line.trim()));
  const droppedLines = getCodeLines(removeImports(newText)).filter((line) => !keptLines.has(line.trim()));
  const neededLines = syntax ? findNeededLines(droppedLines, code, syntax) : [];

  const offset = findRegions(code)[0]![0];
  const notes = [
    imports.length > 0 && "imports moved inside the markers",
    droppedLines.length > 0 && "changes outside the markers dropped",
  ];
  return {
    code: code.slice(0, offset) + imports.map((statement) => `${statement}\n`).join("") + code.slice(offset),
    hasDroppedChanges:
      imports.length === 0 ||
      oldSegments.some(
        (text, index) => removeImports(text).join("\n") !== removeImports(newSegments[index]!).join("\n"),
      ),
    dependencyError:
      neededLines.length > 0
        ? `Text outside the EVOLVE-BLOCK markers cannot change, so these lines cannot be added there. Move them between the markers, or do without them:\n${formatCodeBlock(truncateMiddle(neededLines.join("\n"), MAX_QUOTE_LENGTH))}`
        : undefined,
    note: notes.filter(Boolean).join("; ") || undefined,
  };
}

/** Like `mergeRegions`, for a whole new text, which may have omitted marker lines. */
export function mergeRewrite(
  parent: string,
  rewrite: string,
  syntax?: LanguageSyntax,
): MergedProgram | undefined {
  return (
    mergeRegions(parent, rewrite, syntax) ??
    mergeRegions(parent, restoreMarkers(parent, rewrite, syntax?.comment), syntax)
  );
}

/** Returns the import statements that `newText` has and `code` lacks, if its first region can take them. */
function findMovableImports(
  code: string,
  oldText: string,
  newText: string,
  syntax?: LanguageSyntax,
): string[] {
  if (!syntax?.importStatement) return [];
  const findImports = (text: string): Set<string> => new Set(text.match(syntax.importStatement!));
  const newImports = findImports(newText);
  // Only Python allows a name to be imported twice, by the old statement and by its extended version.
  if (syntax.comment !== "#" && !findImports(oldText).isSubsetOf(newImports)) return [];
  const lines = stripComments(code.split("\n"), syntax.comment).filter(isNonBlank);
  const markerIndex = lines.findIndex((line) => parseMarker(line) === "START");
  const nextLine = lines.slice(markerIndex).find((line) => !parseMarker(line)) ?? "";
  const isTopLevel =
    !getIndent(nextLine) &&
    !nextLine.startsWith("from __future__") &&
    !CONTINUES_STATEMENT.test(lines[markerIndex - 1] ?? "");
  return isTopLevel ? [...newImports.difference(findImports(code))] : [];
}

/** Returns those of `droppedLines` that import something, or define a name that `code` uses and doesn't define. */
function findNeededLines(droppedLines: string[], code: string, syntax: LanguageSyntax): string[] {
  const undefinedNames = new Set(code.match(/[\w$]+/g)).difference(findTopLevelNames(code, syntax));
  return droppedLines.filter(
    (line) => IMPORT_LINE.test(line) || !findTopLevelNames(line, syntax).isDisjointFrom(undefinedNames),
  );
}

/**
 * Inserts the marker lines that `rewrite` lacks, where the parent's protected text shows their position.
 * Returns `rewrite` if a position is unclear.
 */
function restoreMarkers(parent: string, rewrite: string, comment?: string): string {
  const segments = getProtectedSegments(parent).map((text) => text.replace(/\n$/, "").split("\n"));
  const lines = rewrite.trimEnd().split("\n");
  const hasMarkers = lines.some(parseMarker);
  // Without any marker, a rewrite may be an excerpt, unless it repeats the protected text.
  const addMarkers = (input: string[], ordered: string[][], opener: string): string[] | undefined =>
    closeRegions(input, ordered, opener, hasMarkers, comment);
  const addEndMarkers = (input?: string[]): string[] | undefined =>
    input && addMarkers(input, segments, "START");
  const addStartMarkers = (input: string[]): string[] | undefined =>
    addMarkers(
      input.toReversed(),
      segments.map((segment) => segment.toReversed()).reverse(),
      "END",
    )?.reverse();

  const restored =
    hasMarkers || segments.length > 2
      ? (addEndMarkers(lines) ?? addStartMarkers(lines))
      : addEndMarkers(addStartMarkers([...lines, segments[1]![0]!])?.slice(0, -1));
  return restored ? `${restored.join("\n")}\n` : rewrite;
}

/** Adds the closing marker after each `opener` that lacks it. On reversed input, this adds START markers. */
function closeRegions(
  lines: string[],
  segments: string[][],
  opener: string,
  mayOmitProtectedText: boolean,
  comment?: string,
): string[] | undefined {
  const openerIndices = lines.flatMap((line, index) => (parseMarker(line) === opener ? index : []));
  if (openerIndices.length !== segments.length - 1) return undefined;
  const parts = [lines.slice(0, openerIndices[0])];
  for (const [regionIndex, start] of openerIndices.entries()) {
    const [openerLine, ...rest] = lines.slice(start, openerIndices[regionIndex + 1]);
    if (rest.some(parseMarker)) {
      parts.push([openerLine!], rest);
      continue;
    }
    const [closerLine, ...segment] = segments[regionIndex + 1]!;
    const protectedLines = segment.filter((line) => isNonBlank(line) && !parseMarker(line));
    const boundary = findProtectedTextStart(rest, protectedLines, mayOmitProtectedText, comment);
    if (boundary === undefined) return undefined;
    const regionLength = rest.slice(0, boundary).findLastIndex(isNonBlank) + 1;
    parts.push([openerLine!], rest.slice(0, regionLength), [closerLine!], rest.slice(regionLength));
  }
  return parts.flat();
}

/** Returns the index in `lines` at which `protectedLines` start, which may have been changed or omitted. */
function findProtectedTextStart(
  lines: string[],
  protectedLines: string[],
  mayBeOmitted: boolean,
  comment?: string,
): number | undefined {
  if (protectedLines.length === 0) return lines.length;
  const copies = findLines(lines, protectedLines);
  if (copies.length === 1 || copies.at(-1)?.[1] === lines.findLastIndex(isNonBlank) + 1)
    return copies.at(-1)![0];
  const codeLines = protectedLines.filter((line) => !(comment && line.trimStart().startsWith(comment)));
  const countSharedLines = (start: number): number =>
    new Set(lines.slice(start)).intersection(new Set(codeLines.filter((line) => /\w/.test(line)))).size;
  for (const firstLine of [protectedLines.slice(0, 1), codeLines.slice(0, 1)]) {
    const spans = findLines(lines, firstLine);
    if (spans.length === 1 && countSharedLines(spans[0]![0]) * 2 >= codeLines.length) return spans[0]![0];
  }
  return mayBeOmitted && countSharedLines(0) === 0 ? lines.length : undefined;
}
