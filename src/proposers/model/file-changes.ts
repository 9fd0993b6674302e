import { replaceRanges } from "../../util/text.js";
import { type EditBlock, findEdits } from "./edits.js";
import { type FencedBlock, findFencedBlocks, hasDiffTag, joinNestedBlocks } from "./fences.js";
import type { PathLabel, PathResolver } from "./file-paths.js";

/** One change that a response makes to one file. `start` and `end` are offsets in the response. */
export type ResponseChange = { label: PathLabel | undefined; start: number; end: number } & (
  | { kind: "edit"; edit: EditBlock }
  | { kind: "block"; body: string; tag: string }
  /** `lines` are the hunks, without file headers. */
  | { kind: "patch"; lines: string[]; mayHaveProse: boolean; isNewFile: boolean; newPath?: string }
  | { kind: "delete" }
  | { kind: "unterminated_patch" }
);

type PatchChange = Extract<ResponseChange, { kind: "patch" }>;

const PATCH_START =
  /^(?:diff --git |--- \S.*\n\+\+\+ |\*\*\* (?:Begin Patch|(?:Update|Add|Delete) File:)|@@ -\d)/m;
/** A diff's own lines have a prefix, so none of these is part of one. */
const BARE_PATCH_END = /^(?:```|~~~|<{5,9} ?SEARCH|DELETE: )|^(?<=^\*\*\* End Patch[ \t]{0,9}\n)/m;
const ENVELOPE_COMMAND = /^\*\*\* (Begin Patch|End Patch|(?:Update|Add|Delete) File:|Move to:)(.*)/;
const GIT_HEADER = /^diff --git "?a\/(.+?)"? "?b\/(.+?)"?$/;
const DELETE_LINE = /^[ \t*#>-]{0,10}(?:delete|remove)(?: file)?\**:?\**[ \t]+(.{1,300})$/gim;
const FENCE_LINE = /^\s*(?:```|~~~)/;
/** The number of characters before a change that are searched for its path. */
const LABEL_SEARCH_LENGTH = 1000;

/** Moves a path on a SEARCH marker's line to the line before it. */
export function normalizeSearchMarkers(response: string): string {
  return response.replace(/^(<{5,9} ?SEARCH):? +(\S.*)$/gm, "$2\n$1");
}

/** Finds the changes in `response`, in order. A change that names no file has no `label`. */
export function findFileChanges(response: string, resolver: PathResolver): ResponseChange[] {
  const changes: ResponseChange[] = [];
  // Each change is blanked out once it is found, so that its content is not read as the start of another.
  let text = response;
  const findLabel = (start: number): PathLabel | undefined => findLabelBefore(text, start, resolver);

  const edits = findEdits(response);
  text = blankSpans(text, edits);
  for (const edit of edits)
    changes.push({ kind: "edit", edit, label: findLabel(edit.start), start: edit.start, end: edit.end });

  const patchSpans = findBarePatches(text);
  text = blankSpans(text, patchSpans);
  for (const span of patchSpans)
    changes.push(
      ...splitPatch(response.slice(span.start, span.end), span, findLabel(span.start), true, resolver),
    );

  const blocks = joinNestedBlocks(text, findFencedBlocks(text), "", true);
  const blockText = text;
  text = blankSpans(text, blocks);
  for (const block of blocks) {
    // A block that holds a blanked change only wraps it.
    if (block.body.includes(BLANK)) continue;
    const infoLabel = parseInfoString(blockText, block, resolver);
    const label = infoLabel ?? findLabel(block.start);
    if (isPatchBlock(block, label)) changes.push(...splitPatch(block.body, block, label, false, resolver));
    else changes.push(toBlockChange(block, label, resolver));
  }

  for (const { index: start, 0: line, 1: argument } of text.matchAll(DELETE_LINE)) {
    const path = resolver.parseExplicitPath(argument!);
    // A summary may read "Remove np.sqrt".
    if (path && (line.includes("DELETE") || resolver.hasPath(path)))
      changes.push({ kind: "delete", label: { path, isExplicit: true }, start, end: start + line.length });
  }
  return changes.sort((a, b) => a.start - b.start);
}

/** No response or source file has this character. */
const BLANK = "\0";

function blankSpans(text: string, spans: { start: number; end: number }[]): string {
  return replaceRanges(
    text,
    spans.map(({ start, end }) => ({ start, end, text: BLANK.repeat(end - start) })),
  );
}

/** Reads the last line before `start` that is not blank or a plain fence. */
function findLabelBefore(text: string, start: number, resolver: PathResolver): PathLabel | undefined {
  const lines = text.slice(Math.max(0, start - LABEL_SEARCH_LENGTH), start).split("\n");
  let hasSkippedSentence = false;
  for (const line of lines.reverse()) {
    if (line.includes(BLANK)) return undefined;
    const label = resolver.parseLabel(line);
    if (label) return hasSkippedSentence ? { ...label, isExplicit: false } : label;
    if (!line.trim() || FENCE_LINE.test(line)) continue;
    // A heading with the path may be followed by a sentence about the change.
    if (hasSkippedSentence) return undefined;
    hasSkippedSentence = true;
  }
  return undefined;
}

function parseInfoString(
  text: string,
  { start }: FencedBlock,
  resolver: PathResolver,
): PathLabel | undefined {
  const path = resolver.parseExplicitPath(text.slice(start, text.indexOf("\n", start)));
  return path ? { path, isExplicit: true } : undefined;
}

/** Without a label, a comment on the block's first line may give its path. */
function toBlockChange(
  { body, tag, start, end }: FencedBlock,
  label: PathLabel | undefined,
  resolver: PathResolver,
): ResponseChange {
  const firstLine = body.split("\n", 1)[0]!;
  const path = label?.isExplicit ? undefined : resolver.parseExplicitPath(firstLine);
  return path
    ? {
        kind: "block",
        body: body.slice(firstLine.length + 1),
        tag,
        label: { path, isExplicit: true },
        start,
        end,
      }
    : { kind: "block", body, tag, label, start, end };
}

/** Returns the spans of the patches that start outside every fenced block. */
function findBarePatches(text: string): { start: number; end: number }[] {
  const unfencedText = blankSpans(text, findFencedBlocks(text));
  const startPattern = new RegExp(PATCH_START.source, "gm");
  const endPattern = new RegExp(`${BARE_PATCH_END.source}|${BLANK}`, "gm");
  const spans: { start: number; end: number }[] = [];
  for (let match = startPattern.exec(unfencedText); match; match = startPattern.exec(unfencedText)) {
    endPattern.lastIndex = match.index + 1;
    const end = endPattern.exec(text)?.index ?? text.length;
    spans.push({ start: match.index, end: end - Number(text[end - 1] === "\n") });
    startPattern.lastIndex = end;
  }
  return spans;
}

/** One line, such as a shell command, may precede the headers. */
function isPatchBlock(block: FencedBlock, label: PathLabel | undefined): boolean {
  if (label?.isExplicit && /\.(?:diff|patch)$/.test(label.path)) return false;
  const offset = block.body.search(PATCH_START);
  return hasDiffTag(block) || (offset >= 0 && !block.body.slice(0, offset).trim().includes("\n"));
}

/** Splits a unified diff or an `apply_patch` envelope by file. Hunks before any file header belong to `label`. */
function splitPatch(
  patch: string,
  { start, end }: { start: number; end: number },
  label: PathLabel | undefined,
  isBare: boolean,
  resolver: PathResolver,
): ResponseChange[] {
  const changes: ResponseChange[] = [];
  const lines = patch.trimEnd().split("\n");
  const toLabel = (text: string): PathLabel => ({ path: resolver.resolvePath(text), isExplicit: true });
  let isInEnvelope = false;
  const startFile = (fileLabel: PathLabel | undefined, isNewFile = false): PatchChange => {
    const mayHaveProse = isBare && !isInEnvelope;
    const change: PatchChange = {
      kind: "patch",
      label: fileLabel,
      lines: [],
      mayHaveProse,
      isNewFile,
      start,
      end,
    };
    changes.push(change);
    return change;
  };
  const deleteFile = (path: string): undefined => {
    changes.push({ kind: "delete", label: toLabel(path), start, end });
  };
  const hasFileHeaders = /^(?:diff --git |\+\+\+ \S|\*\*\* \w+ File:)/m.test(patch);
  let current = hasFileHeaders ? undefined : startFile(label);
  /** Set between a `diff --git` line and its first hunk, where the other headers repeat its paths. */
  let gitPaths: string[] | undefined;
  for (let index = 0; index < lines.length; index++) {
    const line = lines[index]!;
    const [, command, argument = ""] = ENVELOPE_COMMAND.exec(line) ?? [];
    const gitHeader = GIT_HEADER.exec(line);
    if (line.startsWith("@@")) gitPaths = undefined;
    if (command === "Move to:") {
      if (current) current.newPath = resolver.resolvePath(argument);
    } else if (command?.endsWith("Patch")) {
      [isInEnvelope, current] = [command === "Begin Patch", undefined];
    } else if (command) {
      current =
        command === "Delete File:"
          ? deleteFile(argument)
          : startFile(toLabel(argument), command === "Add File:");
    } else if (gitHeader) {
      gitPaths = gitHeader.slice(1);
      const mode = lines[index + 1] ?? "";
      current = mode.startsWith("deleted file")
        ? deleteFile(gitPaths[0]!)
        : startFile(toLabel(gitPaths[0]!), mode.startsWith("new file"));
      if (current && gitPaths[0] !== gitPaths[1]) current.newPath = resolver.resolvePath(gitPaths[1]!);
    } else if (line.startsWith("--- ") && lines[index + 1]?.startsWith("+++ ")) {
      const [oldPath, newPath] = [line, lines[++index]!].map((header) =>
        header.slice(4).split("\t")[0]!.trim(),
      );
      // The header of a git diff may lack its mode line.
      if (gitPaths && !current) continue;
      if (gitPaths) changes.pop();
      const stripPrefix = (path: string): string => path.replace(/^"?[ab]\/|"$/g, "");
      const movedPath: string | undefined = gitPaths && current?.newPath;
      if (newPath === "/dev/null") current = deleteFile(oldPath!);
      else if (oldPath === "/dev/null") current = startFile(toLabel(stripPrefix(newPath!)), true);
      else current = startFile(toLabel(movedPath ? oldPath! : newPath!));
      if (current && movedPath) current.newPath = movedPath;
      gitPaths = undefined;
    } else if (!gitPaths) {
      current?.lines.push(line);
    }
  }
  return isInEnvelope ? [{ kind: "unterminated_patch", label: undefined, start, end }] : changes;
}
