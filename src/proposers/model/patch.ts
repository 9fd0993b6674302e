import { type FencedBlock, hasDiffTag } from "./fences.js";
import { isNonBlank } from "./matching.js";

export interface Hunk {
  /** Each starts with " ", "-" or "+". */
  lines: string[];
  /** The header's numbers, if any. Models miscount, so they only choose among equal matches. */
  range?: { oldStart: number; oldCount: number; newStart: number; newCount: number };
  /** The text after `@@`: lines that precede the hunk, outermost first. */
  anchors: string[];
  isAtEndOfFile?: boolean;
}

/** A unified diff or an `apply_patch` envelope. `start` and `end` are offsets in the response. */
export interface Patch {
  hunks: Hunk[];
  fileNames: Set<string>;
  /** Set if the patch creates its one file from nothing, which makes it a rewrite. */
  newFileText?: string;
  /** An envelope was opened and not closed, so hunks may be missing. */
  isUnterminated: boolean;
  /** The response's blocks that are not part of the patch. */
  otherBlocks: FencedBlock[];
  start: number;
  end: number;
}

export type PatchContent = Omit<Patch, "otherBlocks" | "start" | "end">;

const HUNK_HEADER = /^@@(?: ?-(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? ?@@|(?: .{0,40}?)? ?@@|(?= |$))(.*)/;
const ENVELOPE_LINE = /^\*\*\* (Begin Patch|End Patch|End of File|(?:Update|Add|Delete) File:|Move to:)(.*)/;
const PATCH_START = /^(?:@@(?: |$|-\d)|\*\*\* (?:Begin Patch|Update File:)|diff --git |--- .*\n\+\+\+ )/m;
const METADATA_LINE = /^(?:diff -|index \w|Index: |={20}|(?:new|deleted|old) (?:file )?mode )/;
const OMISSION_LINE = /^ ?(?:\.\.\.|…)$/;
const SENTENCE = /^[A-Z][\w'’]*,? [\w'’` ,()-]{8,400}[.!:]$/;

/** The lines of the source that a patch applies to, for telling diff lines from literal text. */
class SourceIndex {
  readonly #exactLines: Set<string>;
  readonly #trimmedLines: Set<string>;

  constructor(text: string) {
    const lines = text.split("\n").filter(isNonBlank);
    this.#exactLines = new Set(lines.map((line) => line.trimEnd()));
    this.#trimmedLines = new Set(lines.map((line) => line.trim()));
  }

  hasExactLine(line: string): boolean {
    return this.#exactLines.has(line.trimEnd());
  }

  hasLine(line: string): boolean {
    return this.#trimmedLines.has(line.trim());
  }

  /** Whether `line` is `prefix` followed by a source line, and is not a source line itself. */
  isPrefixedLine(line: string, prefix: string): boolean {
    return line.startsWith(prefix) && this.hasExactLine(line.slice(1)) && !this.hasExactLine(line);
  }
}

/** Finds a patch to `source` in `response`, fenced or bare, with or without headers. */
export function findPatch(response: string, blocks: FencedBlock[], source: string): Patch | undefined {
  if (!/^[ \t]*[+-]/m.test(response)) return undefined;
  const index = new SourceIndex(source);
  const hasHeaders = /^(?:@@ -\d|\*\*\* Begin Patch)/m.test(source);
  // In a bare diff of Markdown, a fence in a context line looks like the start of a block.
  const realBlocks = blocks.filter(
    ({ start, marker }) => !(response.startsWith(` ${marker}`, start) && source.includes(marker)),
  );
  let start = hasHeaders ? -1 : response.search(PATCH_START);
  if (start < 0 || realBlocks.some((block) => block.start < start && start < block.end)) {
    const parts = blocks.filter((block) => isPatchBlock(block, index, hasHeaders));
    const lines = response.split("\n");
    if (realBlocks.length === 0 && refersToSource(lines, index)) start = findFirstDiffLine(lines, index);
    else if (parts.length === 0) return undefined;
    else return parseFencedPatch(parts, blocks, index);
  }
  const patchLines = response.slice(start).split("\n");
  const { lineCount, ...patch } = parsePatch([patchLines], index, true);
  const end = start + patchLines.slice(0, lineCount).join("\n").length;
  return {
    ...patch,
    otherBlocks: blocks.filter((block) => block.end < start || block.start > end),
    start,
    end,
  };
}

/** Parses the hunks of one file, whose headers have been removed. */
export function parseFilePatch(lines: string[], source: string, mayHaveProse: boolean): PatchContent {
  // The header keeps lines before the first `@@` in a hunk of their own.
  return parsePatch([["@@", ...lines]], new SourceIndex(source), mayHaveProse);
}

function parseFencedPatch(parts: FencedBlock[], blocks: FencedBlock[], source: SourceIndex): Patch {
  const lineLists = parts.map(({ body }) => body.trimEnd().split("\n"));
  const otherBlocks = [...new Set(blocks).difference(new Set(parts))];
  return {
    ...parsePatch(lineLists, source, false),
    otherBlocks,
    start: parts[0]!.start,
    end: parts.at(-1)!.end,
  };
}

/** If the source has diff headers itself, as a patch file does, they are no evidence. */
function isPatchBlock(block: FencedBlock, source: SourceIndex, sourceHasHeaders: boolean): boolean {
  const lines = block.body.split("\n");
  if (refersToSource(lines, source)) return true;
  if (sourceHasHeaders || !lines.some((line) => /^[+-]/.test(line))) return false;
  // One line, such as a file name or a shell command, may precede the headers.
  const headerOffset = block.body.search(PATCH_START);
  return hasDiffTag(block) || (headerOffset >= 0 && !block.body.slice(0, headerOffset).trim().includes("\n"));
}

/** Whether `lines` read as a diff of `source`, and not as a new text whose list items start with "-" or "+". */
function refersToSource(lines: string[], source: SourceIndex): boolean {
  const newLines = lines.filter((line) => isNonBlank(line) && !source.hasExactLine(line));
  if (newLines.some((line) => source.isPrefixedLine(line, "-") && /\w/.test(line) && !/^- \S/.test(line)))
    return true;
  if (!newLines.some((line) => line[0] === "+")) return false;
  const isQuoted = (line: string): boolean =>
    line[0] === "-" ? source.hasLine(line.slice(1)) : source.isPrefixedLine(line, " ");
  if (newLines.some(isQuoted)) return true;
  // Additions among context lines that lack their leading space.
  const keptLines = lines.filter((line) => source.hasExactLine(line));
  return (
    keptLines.length > 0 &&
    !keptLines.some((line) => line[0] === "+") &&
    newLines.every((line) => /^\+(?! \S|\d)/.test(line))
  );
}

/** Returns the offset of the first line of a bare diff without headers. */
function findFirstDiffLine(lines: string[], source: SourceIndex): number {
  let first = lines.findIndex(
    (line) => line[0] === "+" || (line[0] === "-" && source.hasLine(line.slice(1))),
  );
  const isHunkLine = (line: string): boolean => /^(?: |-(?! \S)|$)/.test(line) || source.hasLine(line);
  while (first > 0 && isHunkLine(lines[first - 1]!)) first--;
  return lines.slice(0, first).reduce((sum, line) => sum + line.length + 1, 0);
}

/**
 * Parses the lines of each of `parts`. With `mayHaveProse`, a hunk may be followed by text that is not part of it.
 * `lineCount` is the number of lines of the last part, without that text.
 */
function parsePatch(
  parts: string[][],
  source: SourceIndex,
  mayHaveProse: boolean,
): PatchContent & { lineCount: number } {
  const hunks: Hunk[] = [];
  const fileNames = new Set<string>();
  let [isUnterminated, isNewFile, lineCount] = [false, false, 0];
  for (const lines of parts) {
    const hasHeaders = PATCH_START.test(lines.join("\n"));
    /** Undefined where lines are skipped: before the first header, and after the envelope. */
    let header: Omit<Hunk, "lines"> | undefined = hasHeaders ? undefined : { anchors: [] };
    let bodyStart = 0;
    /** Ends the current hunk before line `end`, and starts the next one after it. */
    const startHunk = (end: number, nextHeader: typeof header): void => {
      const body = header ? lines.slice(bodyStart, end) : [];
      const length =
        mayHaveProse && !isUnterminated ? findHunkLength(body, header?.range, source) : body.length;
      const hunkLines = body.slice(0, length);
      const hasChange = hunkLines.some((line) => /^[+-]/.test(line));
      if (hasChange) hunks.push({ ...header!, lines: normalizeHunkLines(hunkLines, source) });
      // Consecutive `@@` lines narrow the location down.
      else if (header && nextHeader && header.anchors.length < 10)
        nextHeader.anchors.unshift(...header.anchors);
      if (header) lineCount = bodyStart + length;
      [header, bodyStart] = [nextHeader, end + 1];
    };
    for (let index = 0; index < lines.length; index++) {
      const line = lines[index]!;
      const [, command, argument = ""] = ENVELOPE_LINE.exec(line) ?? [];
      const hunkHeader = HUNK_HEADER.exec(line);
      if (command) {
        if (command === "End of File" && header) header.isAtEndOfFile = true;
        startHunk(index, command === "End Patch" ? undefined : { anchors: [] });
        if (command.endsWith("Patch")) isUnterminated = command === "Begin Patch";
        if (command.endsWith("File:")) fileNames.add(parseFileName(argument));
        isNewFile ||= command === "Add File:";
        lineCount = index + 1;
      } else if (hunkHeader) {
        startHunk(index, parseHunkHeader(hunkHeader));
      } else if (isFileHeader(line, lines[index + 1], source)) {
        startHunk(index, { anchors: [] });
        isNewFile ||= line.startsWith("--- /dev/null");
        fileNames.add(parseFileName(lines[++index]!.slice(4)));
        bodyStart++;
      } else if (METADATA_LINE.test(line) && !source.hasLine(line)) {
        startHunk(index, undefined);
      } else if (header && OMISSION_LINE.test(line) && !source.hasLine(line)) {
        startHunk(index, { anchors: [] });
      }
    }
    startHunk(lines.length, undefined);
  }
  const isRewrite = isNewFile && fileNames.size === 1 && hunks.length === 1 && !isUnterminated;
  const newFileText = isRewrite ? hunks[0]!.lines.map((line) => line.slice(1)).join("\n") : undefined;
  return { hunks, fileNames, newFileText, isUnterminated, lineCount };
}

/** Removing the SQL comment "-- a" gives a line that starts like a file header. */
function isFileHeader(line: string, nextLine: string | undefined, source: SourceIndex): boolean {
  return line.startsWith("--- ") && nextLine?.startsWith("+++ ") === true && !source.hasLine(line.slice(1));
}

function parseFileName(text: string): string {
  return text.trim().split("\t")[0]!.split("/").at(-1)!;
}

function parseHunkHeader([
  ,
  oldStart,
  oldCount = "1",
  newStart,
  newCount = "1",
  anchor,
]: RegExpExecArray): Omit<Hunk, "lines"> {
  const range = oldStart
    ? {
        oldStart: Number(oldStart),
        oldCount: Number(oldCount),
        newStart: Number(newStart),
        newCount: Number(newCount),
      }
    : undefined;
  return { range, anchors: anchor!.trim() ? [anchor!.trim()] : [] };
}

/**
 * Returns the number of lines before the prose that follows a bare hunk. A doubtful line stays in the hunk, which
 * then fails to match.
 */
function findHunkLength(body: string[], range: Hunk["range"], source: SourceIndex): number {
  const isChange = (line: string): boolean =>
    line[0] === "+" || (line[0] === "-" && (!/^- \S/.test(line) || source.hasLine(line.slice(1))));
  const lastChange = body.findLastIndex(
    (line) => (isChange(line) && !/^---+$/.test(line)) || source.isPrefixedLine(line, "-"),
  );
  const newLineCount = body.slice(0, lastChange + 1).filter((line) => !/^[-\\]/.test(line)).length;
  return body.concat("").findIndex((line, index) => {
    if (index === body.length) return true;
    if (index <= lastChange || /^(?:[ \\]|$)/.test(line) || source.hasLine(line)) return false;
    // Directly after an added line, this may be another one that lacks its "+".
    return body[index - 1]?.[0] !== "+" || newLineCount === range?.newCount || SENTENCE.test(line);
  });
}

/** Gives each context line its leading space, which models often omit, and drops blank context at the ends. */
function normalizeHunkLines(lines: string[], source: SourceIndex): string[] {
  const content = lines.filter((line) => !line.startsWith("\\ No newline"));
  return content.slice(content.findIndex(Boolean), content.findLastIndex(Boolean) + 1).map((line) => {
    if (/^[+-]/.test(line)) return line;
    const lacksPrefix = line[0] !== " " || (source.hasExactLine(line) && !source.hasExactLine(line.slice(1)));
    return lacksPrefix ? ` ${line}` : line;
  });
}
