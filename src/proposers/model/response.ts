import type { PromptContext } from "../../core/domain.js";
import type { FailureKind } from "../../core/failure.js";
import { LANGUAGE_DEFINITIONS, type LanguageSyntax } from "../../languages/registry.js";
import { formatCodeBlock, truncateMiddle } from "../../util/text.js";
import { findMisreading, findUnfencedTextMisreading, hasEditSyntax } from "./ambiguity.js";
import { applyEdits, type EditBlock, type EditError, findEdits } from "./edits.js";
import { type FencedBlock, findFencedBlocks, joinNestedBlocks } from "./fences.js";
import { applyPatch } from "./hunks.js";
import { findPatch, type Patch } from "./patch.js";
import { extractProgram, isCompleteProgram } from "./program.js";
import { mergeRegions, mergeRewrite } from "./protected-text.js";

/** The request that a response answers. */
export interface ParseContext {
  language: PromptContext["language"];
  parent: string;
  /** The failed attempt, in a repair. Edits apply to it. */
  attempt?: string;
  requestsSelfRating?: boolean;
}

// No message quotes the response, so equal causes give equal errors. Prompts include these messages.
export const FAILURES = {
  truncated: {
    kind: "bad_reply",
    error: "The reply was truncated at the token limit; raise max_tokens_per_call.",
  },
  empty: { kind: "bad_reply", error: "The reply was empty." },
  onlyThinking: { kind: "bad_reply", error: "The reply was empty apart from the model's thinking." },
  noCode: { kind: "bad_reply", error: "The reply held no program (no_code)." },
  mismatch: {
    kind: "bad_reply",
    error: "The reply's edits don't fit the program, so none was applied (edit_mismatch).",
  },
  ambiguous: {
    kind: "bad_reply",
    error: "The reply may have been misread, so it was not scored (ambiguous_reply).",
  },
  outside: {
    kind: "bad_reply",
    error: "The reply's edits change text outside the EVOLVE-BLOCK markers (protected_region).",
  },
  dependency: {
    kind: "bad_reply",
    error:
      "The reply's program needs lines that it added outside the EVOLVE-BLOCK markers (protected_region).",
  },
  markers: {
    kind: "bad_reply",
    error: "The reply's program lost or added EVOLVE-BLOCK markers (protected_region).",
  },
  readOnly: {
    kind: "bad_reply",
    error: "The reply changes a file that does not match sources (read_only_file).",
  },
  unchanged: { kind: "unchanged", error: "The reply left the program unchanged." },
  onlyProtected: {
    kind: "unchanged",
    error: "The reply left the program unchanged between its EVOLVE-BLOCK markers.",
  },
} as const;

const MAX_ECHO_LENGTH = 4000;
export const MARKER_INSTRUCTION =
  "Keep every EVOLVE-BLOCK marker line, add none, and change only the text between them.";
export const UNKNOWN_FORMAT = "It has edits in an unknown format. Use SEARCH/REPLACE blocks, or a rewrite.";
const TWO_VERSIONS = "It has both a diff and a whole version, and they differ. Give only one.";
const NESTED_FENCES =
  "Its fences may be nested, so the end of the text is unclear. Give one block, in a fence of more backticks than any inside it.";
const FENCE_LINE = /^[ \t]*(?:```|~~~).*/gm;

export interface ResponseFailure {
  kind: FailureKind;
  error: string;
  diagnosis?: string;
}

export interface ResponseMetadata {
  summary?: string;
  selfRating?: number;
}

/** `note` tells how the code differs from what the response wrote. It is appended to the summary. */
type ParseOutcome = { code: string; note?: string } | ResponseFailure;
type ParsedResponse = ParseOutcome & ResponseMetadata;

/** Removes the thinking from a response. `answer` also lacks a trailing self-rating. */
export function extractAnswer(
  response: { text: string; truncated: boolean },
  requestsSelfRating?: boolean,
): { answer: string; fullText: string } | ResponseFailure {
  // Even a complete block may be a draft inside untagged thinking.
  if (response.truncated) return FAILURES.truncated;
  if (!response.text.trim()) return FAILURES.empty;
  const fullText = stripThinking(normalizeLineEndings(response.text));
  if (!fullText?.trim()) return FAILURES.onlyThinking;
  return { answer: requestsSelfRating ? stripTrailingSelfRating(fullText) : fullText, fullText };
}

/** Reads the prose `before` and `after` a response's code. */
export function extractMetadata(
  before: string,
  after: string,
  requestsSelfRating?: boolean,
): ResponseMetadata {
  return {
    summary: extractSummary(before.replace(FENCE_LINE, ""), after.replace(FENCE_LINE, "")),
    selfRating: requestsSelfRating ? parseSelfRating(`${before}\n${after}`) : undefined,
  };
}

/** Parses a program or edits, a summary and a self-rating from `response`, in linear time. */
export function parseResponse(
  response: { text: string; truncated: boolean },
  parseContext: ParseContext,
): ParsedResponse {
  const { parent, attempt, requestsSelfRating } = parseContext;
  const extracted = extractAnswer(response, requestsSelfRating);
  if ("error" in extracted) return extracted;
  const { answer, fullText } = extracted;
  const knownSources = (attempt === undefined ? [parent] : [parent, attempt]).map(normalizeWhitespace);
  const { syntax } = LANGUAGE_DEFINITIONS[parseContext.language];
  const change =
    parseEdits(answer, knownSources, syntax) ?? parsePatchOrRewrite(answer, knownSources, syntax);
  if (!change) return hasEditSyntax(answer) ? reportAmbiguity(UNKNOWN_FORMAT) : FAILURES.noCode;

  const [before, after] = [answer.slice(0, change.start), fullText.slice(change.end)];
  const { summary, selfRating } = extractMetadata(before, after, requestsSelfRating);
  if ("error" in change.outcome) return { summary, selfRating, ...change.outcome };
  const { code, note } = change.outcome;
  const misreading = findMisreading(code, knownSources, syntax);
  if (misreading) return { summary, selfRating, ...reportAmbiguity(misreading, code) };
  const annotatedSummary = note
    ? truncateMiddle(`${summary ?? ""} (${note})`.trim(), MAX_SUMMARY_LENGTH)
    : summary;
  return { summary: annotatedSummary, selfRating, code };
}

function reportAmbiguity(reason: string, echo?: string): ParseOutcome {
  return { ...FAILURES.ambiguous, diagnosis: echo ? formatDiagnosis(echo, reason) : reason };
}

/** Echoing its answer lets the model correct it instead of starting over. */
function formatDiagnosis(echo: string, reason: string): string {
  return `${formatCodeBlock(truncateMiddle(echo, MAX_ECHO_LENGTH))}\n${reason}`;
}

/** The parsed change. The prose is before `start` and after `end`. */
interface ParsedChange {
  outcome: ParseOutcome;
  start: number;
  end: number;
}

function parseEdits(
  answer: string,
  knownSources: string[],
  syntax?: LanguageSyntax,
): ParsedChange | undefined {
  const edits = findEdits(answer);
  if (edits.length === 0 || isEditInProgramText(edits[0]!, answer, knownSources.at(-1)!)) return undefined;
  const [start, end] = [edits[0]!.start, edits.at(-1)!.end];
  const result = applyEdits(knownSources.at(-1)!, edits, syntax?.comment);
  return { outcome: validateEditResult(result, answer.slice(start, end), knownSources, syntax), start, end };
}

/** A program may contain edit blocks as literal text. Its rewrite then has them inside its fence. */
function isEditInProgramText({ start }: EditBlock, answer: string, base: string): boolean {
  if (findEdits(base).length === 0) return false;
  const enclosingBlock = findFencedBlocks(answer).find((block) => block.start < start && start < block.end);
  return enclosingBlock !== undefined && !enclosingBlock.body.trimStart().startsWith("<<<<<");
}

function validateEditResult(
  result: { code: string } | EditError,
  editText: string,
  knownSources: string[],
  syntax?: LanguageSyntax,
): ParseOutcome {
  const explain = (reason: string): string => formatDiagnosis(editText, `No edit was applied. ${reason}`);
  if ("editError" in result) return { ...FAILURES.mismatch, diagnosis: explain(result.editError) };
  if (!result.code.trim()) return FAILURES.noCode;
  const merged = mergeRegions(knownSources.at(-1)!, normalizeWhitespace(result.code), syntax);
  if (!merged || merged.hasDroppedChanges)
    return { ...FAILURES.outside, diagnosis: explain(merged?.dependencyError ?? MARKER_INSTRUCTION) };
  return knownSources.includes(merged.code) ? FAILURES.unchanged : merged;
}

function parsePatchOrRewrite(
  answer: string,
  knownSources: string[],
  syntax?: LanguageSyntax,
): ParsedChange | undefined {
  const base = knownSources.at(-1)!;
  const blocks = findFencedBlocks(answer);
  const patch = findPatch(answer, blocks, base);
  if (!patch)
    return parseRewrite(answer, joinNestedBlocks(answer, blocks, base, !!syntax), knownSources, syntax);

  const otherBlocks = patch.otherBlocks.filter(
    ({ body }) => !knownSources.includes(normalizeWhitespace(body)),
  );
  const program =
    otherBlocks.length > 0 ? extractProgram(answer, otherBlocks, knownSources, syntax) : undefined;
  const start = Math.min(patch.start, patch.otherBlocks[0]?.start ?? Infinity);
  const end = Math.max(patch.end, patch.otherBlocks.at(-1)?.end ?? 0);
  const isRewrite =
    program &&
    isCompleteProgram(program.body, base, syntax) &&
    !findMisreading(program.body, knownSources, syntax);
  if (!isRewrite) return { outcome: validatePatch(patch, answer, knownSources, syntax), start, end };
  // A diff beside a whole program illustrates it, or is an earlier draft. One that follows it may amend it.
  const programLines = new Set(program.body.split("\n").map((line) => line.trim()));
  const isIllustration = patch.hunks.every(({ lines }) =>
    lines.every((line) => line[0] !== "+" || programLines.has(line.slice(1).trim())),
  );
  const isFinal = isIllustration || (syntax && program.start > patch.start);
  const outcome = isFinal
    ? validateRewrite(program.body, knownSources, syntax)
    : reportAmbiguity(TWO_VERSIONS);
  return { outcome, start, end };
}

function validatePatch(
  patch: Patch,
  answer: string,
  knownSources: string[],
  syntax?: LanguageSyntax,
): ParseOutcome {
  if (patch.newFileText) return validateRewrite(patch.newFileText, knownSources, syntax);
  const result = applyPatch(knownSources.at(-1)!, patch, syntax?.comment);
  return validateEditResult(result, answer.slice(patch.start, patch.end), knownSources, syntax);
}

function parseRewrite(
  answer: string,
  blocks: FencedBlock[],
  knownSources: string[],
  syntax?: LanguageSyntax,
): ParsedChange | undefined {
  const program = extractProgram(answer, blocks, knownSources, syntax);
  if (!program?.body.trim()) return undefined;
  const misreading = program.isAmbiguous
    ? NESTED_FENCES
    : !syntax && findUnfencedTextMisreading(answer, blocks, program.body, knownSources.at(-1)!);
  const outcome = misreading
    ? reportAmbiguity(misreading, answer)
    : validateRewrite(program.body, knownSources, syntax);
  return { outcome, start: (blocks[0] ?? program).start, end: (blocks.at(-1) ?? program).end };
}

function validateRewrite(body: string, knownSources: string[], syntax?: LanguageSyntax): ParseOutcome {
  const [parent, rewrite] = [knownSources[0]!, normalizeWhitespace(body)];
  if (knownSources.includes(rewrite)) return FAILURES.unchanged;
  const merged = mergeRewrite(parent, rewrite, syntax);
  if (!merged) return { ...FAILURES.markers, diagnosis: formatDiagnosis(rewrite, MARKER_INSTRUCTION) };
  if (merged.dependencyError)
    return { ...FAILURES.dependency, diagnosis: formatDiagnosis(rewrite, merged.dependencyError) };
  return knownSources.includes(merged.code) ? FAILURES.onlyProtected : merged;
}

function normalizeLineEndings(text: string): string {
  return text.replaceAll("\r\n", "\n");
}

/** No blank lines at the start, and one newline at the end. */
function normalizeWhitespace(code: string): string {
  const firstLine = code.lastIndexOf("\n", code.search(/\S/)) + 1;
  return `${normalizeLineEndings(code.slice(firstLine)).trimEnd()}\n`;
}

const MAX_SUMMARY_LENGTH = 200;
/** The number of characters on each side of the program that are searched for a summary. */
const SUMMARY_SEARCH_LENGTH = 2000;

const SELF_RATING_LINE = /^[ \t>#*_`-]*promise[ *_]*:[ *_`<]*(?!1-10)(\d+(?:\.\d+)?).*/gim;
const SUMMARY_LABEL =
  /^(?:(?:one-line |change )?summary(?: of (?:the )?changes?)?|changes?)(?:\*\*)?(?::(?:\*\*)?|$)/i;
const FILLER = /^(?:sure|certainly|okay|ok|of course|here(?:['’]s| is| are))\b|:$/i;

/** Reads the last `PROMISE: <1-10>` line. */
function parseSelfRating(prose: string): number | undefined {
  const rating = [...prose.matchAll(SELF_RATING_LINE)].at(-1)?.[1];
  return rating === undefined ? undefined : Math.min(Math.max(Number(rating), 1), 10);
}

/** Without a closing fence, the rating would become the program's last line. */
function stripTrailingSelfRating(text: string): string {
  const lastLine = text.trimEnd().lastIndexOf("\n") + 1;
  return parseSelfRating(text.slice(lastLine)) === undefined ? text : text.slice(0, lastLine);
}

/** Returns the line labeled as the summary, or else the first informative line, without Markdown. */
function extractSummary(before: string, after: string): string | undefined {
  const lines = `${before.slice(0, SUMMARY_SEARCH_LENGTH)}\n${after.slice(0, SUMMARY_SEARCH_LENGTH)}`
    .replace(SELF_RATING_LINE, "")
    .split("\n")
    .filter((line) => /\p{L}/u.test(line));
  const labelIndex = lines.findIndex((line) => SUMMARY_LABEL.test(stripMarkdown(line)));
  const plainLines = lines.map((line) => stripMarkdown(stripMarkdown(line).replace(SUMMARY_LABEL, "")));
  const summary =
    (labelIndex >= 0 && (plainLines[labelIndex] || plainLines[labelIndex + 1])) ||
    plainLines.find((text, index) => text && !FILLER.test(text) && !lines[index]!.startsWith("#")) ||
    plainLines.find(Boolean);
  return summary ? truncateMiddle(summary, MAX_SUMMARY_LENGTH) : undefined;
}

/** Removes heading markers, list markers and emphasis, but preserves `x**2` and `__init__`. */
function stripMarkdown(line: string): string {
  return line
    .trim()
    .replace(/^(?:#+|[>*-]|\d+\.) +/, "")
    .replace(/^\*\*(.+?)\*\*(?![\w(])/, "$1")
    .replace(/^([*_])(.+)\1$/, "$2");
}

const OPENING_TAG = /^\s*<think(?:ing)?>/;
const CLOSING_TAG = /<\/think(?:ing)?>/g;

/**
 * Returns what follows the model's thinking, or undefined if the thinking never ends. Many chat
 * templates supply the opening tag themselves, and a program may hold either tag as its own text.
 */
export function stripThinking(text: string): string | undefined {
  const hasOpeningTag = OPENING_TAG.test(text);
  if (!text.includes("</think")) return hasOpeningTag ? undefined : text;

  const blocks = [...findFencedBlocks(text), ...findEdits(text)].sort((a, b) => a.start - b.start);
  const lastBlockStart = blocks.at(-1)?.start ?? -1;
  let blockIndex = 0;
  let firstEnd: number | undefined;
  for (const { index, 0: tag } of text.matchAll(CLOSING_TAG)) {
    const end = index + tag.length;
    firstEnd ??= end;
    while (blocks[blockIndex] && blocks[blockIndex]!.end <= index) blockIndex++;
    const block = blocks[blockIndex];
    const previousCharacter = text[index - 1] ?? "\n";
    const isQuoted = "\"'`".includes(previousCharacter) && text[end] === previousCharacter;
    if (isQuoted || (block?.closed && block.start <= index)) continue;
    if (hasOpeningTag || previousCharacter === "\n" || index < lastBlockStart) return text.slice(end);
  }
  if (!hasOpeningTag) return text;
  // An unmatched fence in the thinking can make the closing tag look like part of a block.
  return firstEnd === undefined ? undefined : text.slice(firstEnd);
}
