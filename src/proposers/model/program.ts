import type { LanguageSyntax, LinePatterns } from "../../languages/registry.js";
import type { FencedBlock } from "./fences.js";

const ELLIPSIS = /\.\.\.(?![\w[(])|…/;
/** A placeholder line for omitted code. */
const PLACEHOLDER = /^(#|\/\/)? ?(\.\.\.(?![\w[(])|…)/;

/**
 * Finds the program among `blocks`, which may also contain copies of `knownSources` (the parent first), drafts,
 * examples and output. A response without blocks may be a bare program.
 */
export function extractProgram(
  response: string,
  blocks: FencedBlock[],
  knownSources: string[],
  syntax?: LanguageSyntax,
): Pick<FencedBlock, "body" | "start" | "end" | "isAmbiguous"> | undefined {
  if (blocks.length === 0) {
    const span = findUnfencedProgram(response, syntax);
    return span && { body: response.slice(...span), start: span[0], end: span[1] };
  }
  const nonEmptyBlocks = blocks.filter((block) => block.body.trim());
  const eligible = syntax ? nonEmptyBlocks.filter((block) => mayBeCode(block, syntax)) : nonEmptyBlocks;
  if (eligible.length <= 1) return eligible[0];

  const trimmedSources = knownSources.map((code) => code.trim());
  const quotedBlock = eligible.find((block) => trimmedSources.includes(block.body.trim()));
  const newBlocks = eligible.filter((block) => !trimmedSources.includes(block.body.trim()));
  if (!syntax) return filterByMaxScore(newBlocks, (block) => block.body.length).at(-1) ?? quotedBlock;

  const parentNames = findTopLevelNames(knownSources[0]!, syntax);
  const countParentNames = (block: FencedBlock): number =>
    [...findTopLevelNames(block.body, syntax)].filter((name) => parentNames.has(name)).length;
  const mostCompleteBlocks = filterByMaxScore(newBlocks, countParentNames);
  if (mostCompleteBlocks[0] && countParentNames(mostCompleteBlocks[0]) > 0)
    return pickFinalVersion(mostCompleteBlocks, knownSources[0]!, syntax);
  // Next to a copy of the parent, a block that defines none of its names is an example.
  if (quotedBlock && parentNames.size > 0) return quotedBlock;
  const taggedBlocks = filterByMaxScore(newBlocks, (block) => Number(syntax.tags.includes(block.tag)));
  // Without line patterns for the language, the names may just be unrecognized.
  if (!syntax.lines) return pickFinalVersion(taggedBlocks, knownSources[0]!, syntax) ?? quotedBlock;
  return filterByMaxScore(taggedBlocks, (block) => block.body.length).at(-1) ?? quotedBlock;
}

function mayBeCode({ tag, body }: FencedBlock, { tags, lines }: LanguageSyntax): boolean {
  return !tag || tags.includes(tag) || (tag !== "diff" && lines !== undefined && lines.statement.test(body));
}

/** Whether `code` may replace `parent`: it has all its top-level names, and over half its length. */
export function isCompleteProgram(code: string, parent: string, syntax?: LanguageSyntax): boolean {
  if (code.length * 2 <= parent.length) return false;
  return !syntax || findTopLevelNames(parent, syntax).isSubsetOf(findTopLevelNames(code, syntax));
}

/** Returns the names that `code` defines at its top level. */
export function findTopLevelNames(code: string, { definition }: LanguageSyntax): Set<string> {
  return new Set(Array.from(code.matchAll(definition), (match) => match[1] ?? match[2]!));
}

/**
 * A later version corrects an earlier one, unless it is an excerpt: it has a placeholder, or is under
 * half as long and not complete and new in itself.
 */
function pickFinalVersion(
  versions: FencedBlock[],
  parent: string,
  syntax: LanguageSyntax,
): FencedBlock | undefined {
  const longest = filterByMaxScore(versions, (block) => block.body.length)[0]?.body ?? "";
  const names = [...findTopLevelNames(longest, syntax)];
  const getTrimmedLines = (code: string): string[] => code.split("\n").map((line) => line.trim());
  const knownLines = new Set(getTrimmedLines(`${parent}\n${longest}`));
  return versions.findLast(({ body }) => {
    if (getTrimmedLines(body).some((line) => PLACEHOLDER.test(line) && !knownLines.has(line))) return false;
    if (body.length * 2 > longest.length) return true;
    const definedNames = findTopLevelNames(body, syntax);
    const isComplete =
      names.length > 0 && names.every((name) => definedNames.has(name)) && !ELLIPSIS.test(body);
    return isComplete && getTrimmedLines(body).some((line) => !knownLines.has(line));
  });
}

function filterByMaxScore(blocks: FencedBlock[], getScore: (block: FencedBlock) => number): FencedBlock[] {
  const scores = blocks.map(getScore);
  const maxScore = scores.reduce((maximum, score) => Math.max(maximum, score), 0);
  return blocks.filter((_, index) => scores[index] === maxScore);
}

const REFUSAL = /^(?:I['’]m sorry|I am sorry|Sorry,|I can['’]t|I cannot)/;
const PROSE_LINE = /^(?:[-*] |\*\*|\d+\. |[A-Z][\w'’-]*(?:[.!:]$|[,:]? [\w`(]))/;
/** An indented line, an assignment, or the end of a bracket, statement, long string or comment. */
const CODE_LINE =
  /^\s+(?![-*] )\S|^\w+(?:, ?\w+)*(?:: [\w.[\]|]+(?:(?:,| \|) [\w.[\]]+)*)? ?=|^[)\]}]|[;}]$|"""|'{3}|\*\/|^[^`]*`[^`]*$/;

/** Returns the program's offsets in a response that has no fence. */
function findUnfencedProgram(
  response: string,
  syntax?: LanguageSyntax,
): [start: number, end: number] | undefined {
  if (!syntax) return REFUSAL.test(response.trimStart()) ? undefined : [0, response.length];
  if (!syntax.lines) return undefined;
  const statementStart = response.search(syntax.lines.statement);
  if (statementStart < 0) return undefined;
  const preambleStart = response.slice(0, statementStart).search(syntax.lines.preamble);
  return [preambleStart < 0 ? statementStart : preambleStart, findProgramEnd(response, syntax.lines)];
}

/** Returns the offset of the first prose line after the last line that is certainly code. */
function findProgramEnd(response: string, { statement }: LinePatterns): number {
  let end = response.length;
  let start = response.length + 1;
  for (const rawLine of response.split("\n").reverse()) {
    start -= rawLine.length + 1;
    const line = rawLine.trimEnd();
    if (statement.test(line) || CODE_LINE.test(line)) break;
    if (PROSE_LINE.test(line)) end = start;
  }
  return end;
}
