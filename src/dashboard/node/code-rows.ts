import { diffArrays, structuredPatch } from "diff";
import hljs from "highlight.js/lib/core";
import { GRAMMARS } from "../../languages/grammars.js";

for (const [name, grammar] of Object.entries(GRAMMARS)) hljs.registerLanguage(name, grammar);

/** Grammars backtrack, so source code that exceeds either limit is not highlighted. */
const MAX_CHARS = 100_000;
const MAX_LINE_CHARS = 2000;
const ENTITIES: Record<string, string> = {
  "&amp;": "&",
  "&lt;": "<",
  "&gt;": ">",
  "&quot;": '"',
  "&#x27;": "'",
};

export type HighlightedLine = { text: string; scope?: string; isChanged?: boolean }[];

const DIFF_TIMEOUT_MS = 1000;
/** Above this edit distance, in words, two lines are treated as unrelated and no word is marked. */
const MAX_MARKED_WORDS = 40;

/** Parses highlight.js's markup into tokens, so that the browser never parses it as HTML. */
export function highlightCode(source: string, language: string): HighlightedLine[] {
  const code = source.replaceAll("\r\n", "\n");
  const plainLines = code.split("\n");
  if (
    !hljs.getLanguage(language) ||
    code.length > MAX_CHARS ||
    plainLines.some(({ length }) => length > MAX_LINE_CHARS)
  )
    return plainLines.map((text) => [{ text }]);

  const lines: HighlightedLine[] = [[]];
  const scopes: string[] = [];
  const markup = hljs.highlight(code, { language }).value;
  for (const [token, scope] of markup.matchAll(/<span class="([^"]*)">|<\/span>|\n|[^<\n]+/g)) {
    if (scope !== undefined) scopes.push(scope);
    else if (token === "</span>") scopes.pop();
    else if (token === "\n") lines.push([]);
    else
      lines
        .at(-1)!
        .push({ text: token.replace(/&[^;]+;/g, (entity) => ENTITIES[entity]!), scope: scopes.at(-1) });
  }
  return lines;
}

export interface CodeRow {
  kind: "same" | "added" | "removed" | "gap";
  number?: number;
  /** For a changed row, its line in the new version. A removed row has that of the line that replaces it. */
  newNumber?: number;
  line: HighlightedLine;
}

export function buildSourceRows(code: string, language: string): CodeRow[] {
  return highlightCode(code.replace(/\r?\n$/, ""), language).map((line, index) => ({
    kind: "same",
    number: index + 1,
    line,
  }));
}

/** Returns undefined if the diff exceeds `DIFF_TIMEOUT_MS`. */
export function buildDiffRows(before: string, after: string, language: string): CodeRow[] | undefined {
  const patch = structuredPatch("", "", before, after, "", "", { context: 4, timeout: DIFF_TIMEOUT_MS });
  const [oldLines, newLines] = [highlightCode(before, language), highlightCode(after, language)];
  return patch?.hunks.flatMap(({ oldStart, newStart, lines }) => {
    const rows: CodeRow[] = newStart > 1 ? [{ kind: "gap", line: [{ text: "⋯" }] }] : [];
    let [oldIndex, newIndex] = [oldStart - 1, newStart - 1];
    for (const [sign] of lines) {
      if (sign === "-")
        rows.push({
          kind: "removed",
          line: oldLines[oldIndex++]!,
          number: oldIndex,
          newNumber: newIndex + 1,
        });
      else if (sign !== "\\")
        rows.push({
          kind: sign === "+" ? "added" : "same",
          line: newLines[newIndex++]!,
          number: newIndex,
          newNumber: sign === "+" ? newIndex : undefined,
        });
      if (sign === " ") oldIndex++;
    }
    // If a block adds as many lines as it removes, each added line is paired with a removed one.
    const signs = rows.map(({ kind }) => kind[0]).join("");
    for (const { index, 1: removedSigns, 2: addedSigns } of signs.matchAll(/(r+)(a*)/g)) {
      if (removedSigns!.length !== addedSigns!.length) continue;
      for (let row = index; row < index + removedSigns!.length; row++)
        markChangedWords(rows[row]!, rows[row + removedSigns!.length]!);
    }
    return rows;
  });
}

/** Returns the index of the first changed row that is nearest to `line` of the new version. */
export function findNearestChange(rows: CodeRow[], line: number): number {
  const getDistance = (index: number): number => Math.abs((rows[index]!.newNumber ?? Infinity) - line);
  return rows
    .keys()
    .reduce((nearest, index) => (getDistance(index) < getDistance(nearest) ? index : nearest), 0);
}

function markChangedWords(removed: CodeRow, added: CodeRow): void {
  const splitWords = ({ line }: CodeRow): HighlightedLine =>
    line.flatMap(({ text, scope }) =>
      Array.from(text.matchAll(/\d[\d.]*|\w+|\s+|./gu), ([text]) => ({ text, scope })),
    );
  const [oldWords, newWords] = [splitWords(removed), splitWords(added)];
  const changes = diffArrays(oldWords, newWords, {
    comparator: (a, b) => a.text === b.text,
    maxEditLength: MAX_MARKED_WORDS,
  });
  if (!changes) return;
  for (const { added, removed, value } of changes) {
    for (const word of value) word.isChanged = added || removed;
  }
  [removed.line, added.line] = [oldWords, newWords];
}
