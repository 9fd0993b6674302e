import jsTokens from "js-tokens";
import { LRUCache } from "lru-cache";
import { replaceRanges } from "../util/text.js";
import { compileToJavaScript } from "./compile.js";
import { joinPatterns, tokenizeCompiledSource } from "./compiled-tokens.js";
import { LANGUAGE_DEFINITIONS, type SourceLanguage } from "./registry.js";

export interface SourceToken {
  text: string;
  start: number;
}

const PYTHON_TOKEN = joinPatterns(
  /#.*/,
  /"""(?:[^\\]|\\[\s\S])*?"""|'''(?:[^\\]|\\[\s\S])*?'''/,
  // Since Python 3.12 the fields of an f-string may hold its own kind of quote.
  /(?:[fF][rR]?|[rR][fF])(?<quote>["'])(?!\k<quote>)(?:[^\\{\n]|\\[^{]|\{\{|\{[^{}\n]*\})*?\k<quote>/,
  /"(?:[^"\\\n]|\\\r?[\s\S])*"|'(?:[^'\\\n]|\\\r?[\s\S])*'/,
  /(?:\d[\d_]*\.?|\.\d)[\d_]*(?:[eE][+-]?\d)?\w*/,
  /[\w\u0080-\uffff]+|\*\*|[^\s\\]/,
);

/** In prose or configuration, a number that is part of a version, date, time or path stays in its word. */
const TEXT_TOKEN = joinPatterns(
  /#.*/,
  /"(?:[^"\\\n]|\\.)*"/,
  /-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?(?!\w|[.:/-]\w)/,
  /[./]?[\w\u0080-\uffff]+(?:[.:/-]\w+)*/,
);

/** The tokens that affect execution: excludes whitespace, comments and numeric literal types. */
export function tokenizeSource(code: string, language: SourceLanguage): SourceToken[] {
  const { runtime, transforms, dialect } = LANGUAGE_DEFINITIONS[language];
  if (dialect) return tokenizeCompiledSource(code, dialect);
  if (runtime !== "isolate") return matchTokens(code, runtime ? PYTHON_TOKEN : TEXT_TOKEN);
  const tokens = tokenizeJavaScript(code);
  return transforms ? dropTypeLevelNumbers(code, tokens, language) : tokens;
}

export function isNumberToken({ text }: SourceToken): boolean {
  return /^-?\.?\d/.test(text);
}

function matchTokens(code: string, pattern: RegExp): SourceToken[] {
  const tokens: SourceToken[] = [];
  for (const match of code.matchAll(pattern))
    if (!match[0].startsWith("#")) tokens.push({ text: match[0], start: match.index });
  return tokens;
}

function tokenizeJavaScript(code: string): SourceToken[] {
  const tokens: SourceToken[] = [];
  let start = 0;
  for (const { type, value } of jsTokens(code)) {
    if (type !== "WhiteSpace" && type !== "LineTerminatorSequence" && !type.endsWith("Comment"))
      tokens.push({ text: value, start });
    start += value.length;
  }
  return tokens;
}

/** Tuned programs differ only in their numbers, so once those are labels they share an entry. */
const runtimeLabelCache = new LRUCache<string, Set<string>, SourceLanguage>({
  max: 64,
  memoMethod: (labeled, _, { context: language }) => {
    try {
      return new Set(compileToJavaScript(labeled, language).match(/0x1abe1_\d+/g));
    } catch {
      // Changing a number cannot fix a syntax error.
      return new Set();
    }
  },
});

/** Only a parser can tell a type from a value: label each number, strip the types, and see which are left. */
function dropTypeLevelNumbers(code: string, tokens: SourceToken[], language: SourceLanguage): SourceToken[] {
  const numbers = tokens.filter(isNumberToken);
  const labels = numbers.map(({ text, start }, index) => ({
    start,
    end: start + text.length,
    text: ` 0x1abe1_${index}`,
  }));
  const runtimeLabels = runtimeLabelCache.memo(replaceRanges(code, labels), { context: language });
  const typeLevelNumbers = new Set(numbers.filter((_, index) => !runtimeLabels.has(`0x1abe1_${index}`)));
  return tokens.filter((token) => !typeLevelNumbers.has(token));
}
