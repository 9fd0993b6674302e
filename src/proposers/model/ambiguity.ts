// Checks for a response that parses, but probably not as its author meant. Each returns the reason for the repair.
import type { LanguageSyntax } from "../../languages/registry.js";
import { truncateMiddle } from "../../util/text.js";
import type { FencedBlock } from "./fences.js";

/** A marker line of any known edit format. */
const EDIT_SYNTAX =
  /^[ \t]{0,20}(?:[<>+-]{3,9} ?(?:SEARCH|REPLACE|ORIGINAL|UPDATED)\b|@@ -\d+(?:,\d+)? \+\d)|\*\*\* (?:Begin Patch|Update File:)/m;
const OMISSION_WORD =
  /\b(?:existing|unchanged|omitted|rest of|remainder of|remaining|same as|as before|previous)\b/i;
const OMISSION_PHRASE =
  /^\W*(?:the )?(?:rest|remainder)(?: of [\w ]{1,40}?)? (?:(?:is|remains?|stays?) )?(?:unchanged|(?:the )?same|as before)\W*$/i;
const MAX_PLACEHOLDER_LENGTH = 120;
const PREFACE =
  /^\W{0,4}(?:(?:sure|certainly|of course)[,!.]|here(?:['’]s| is) (?:the|an?|my|your) (?:\w+ ){0,3}(?:version|text|prompt|rewrite)|summary(?:\*\*)?:)/i;
const FENCE_ADVICE = "Put the whole text in one block, in a fence of more backticks than any inside it.";

export function hasEditSyntax(text: string): boolean {
  return EDIT_SYNTAX.test(text);
}

/** Finds a line of `code` that is an edit marker or stands for omitted text, unless `knownSources` have its like. */
export function findMisreading(
  code: string,
  knownSources: string[],
  syntax?: LanguageSyntax,
): string | undefined {
  const knownText = knownSources.join("\n");
  const changedLines = dropCommonEnds(code.split("\n"), knownSources[0]?.split("\n") ?? []);
  if (changedLines.some(hasEditSyntax) && !hasEditSyntax(knownText))
    return "It has edit markers that could not be applied. Use SEARCH/REPLACE blocks, or a rewrite.";
  const placeholder = changedLines
    .map((line) => line.trim())
    .filter((line) => line.length <= MAX_PLACEHOLDER_LENGTH && isPlaceholder(line, syntax?.comment))
    .slice(0, 100)
    .find((line) => !knownText.includes(line));
  return (
    placeholder && `The line \`${placeholder}\` stands for omitted text. Write that text out, or use edits.`
  );
}

/** Returns `lines` without the first and last lines that equal those of `knownLines`. */
function dropCommonEnds(lines: string[], knownLines: string[]): string[] {
  const start = lines.findIndex((line, index) => line !== knownLines[index]);
  const shift = knownLines.length - lines.length;
  const end = lines.findLastIndex((line, index) => line !== knownLines[index + shift]) + 1;
  return start < 0 ? [] : lines.slice(start, end);
}

function isPlaceholder(line: string, comment = "#"): boolean {
  const text = line.startsWith(comment) ? line.slice(comment.length) : line;
  return (
    OMISSION_PHRASE.test(text) ||
    (/^(?:\/\*|<!--)?[ ([]*(?:\.\.\.(?!\w)|…)/.test(text) && OMISSION_WORD.test(text))
  );
}

/** For a candidate that is plain text: finds a sign that `body` is more or less than the response's new text. */
export function findUnfencedTextMisreading(
  response: string,
  blocks: FencedBlock[],
  body: string,
  parent: string,
): string | undefined {
  if (blocks.length === 0) {
    const firstLine = body.trimStart().split("\n", 1)[0]!;
    if (!PREFACE.test(firstLine) || PREFACE.test(parent.trimStart())) return undefined;
    return `The line \`${truncateMiddle(firstLine, 80)}\` may or may not be part of the text. ${FENCE_ADVICE}`;
  }
  const parentLines = new Set(parent.split("\n").filter((line) => /\w/.test(line)));
  const measureSharedText = (text: string): number =>
    text.split("\n").reduce((sum, line) => sum + (parentLines.has(line) ? line.length : 0), 0);
  const outsideText = [...blocks, { start: response.length }]
    .map(({ start }, index) => response.slice(blocks[index - 1]?.end ?? 0, start))
    .join("\n");
  const hasLostFences = parent.includes("```") && !body.includes("```") && outsideText.length > body.length;
  if (!hasLostFences && measureSharedText(outsideText) <= measureSharedText(body)) return undefined;
  return `Part of the text seems to be outside the fence. ${FENCE_ADVICE}`;
}
