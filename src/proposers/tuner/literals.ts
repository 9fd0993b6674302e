import { parseJsonFields } from "../../languages/json-object.js";
import {
  type CompiledDialect,
  hasRuntime,
  LANGUAGE_DEFINITIONS,
  type SourceLanguage,
} from "../../languages/registry.js";
import { isNumberToken, type SourceToken, tokenizeSource } from "../../languages/tokens.js";
import { findRegions } from "../model/regions.js";
import { inferNumericType } from "./numeric-types.js";

/** A number that the tuner may change. Its span includes its unary minus sign. */
export interface NumericLiteral {
  start: number;
  end: number;
  value: number;
  integer: boolean;
  /** It is alone in square brackets, like most indices. */
  subscript: boolean;
  /** A bare minus sign here would bind wrongly (`-2 ** 2`), fuse (`a--2`) or not be read back as a sign. */
  needsParentheses: boolean;
  /** In a compiled language: the type suffix, which the span includes, and the values that the type holds. */
  suffix?: string;
  range?: [min: number, max: number];
}

/** Other notations (hexadecimal, BigInt, imaginary, a leading zero) are masks and codes, not quantities. */
const DECIMAL = /^-?(?!0\d)[\d_.]+(?:e[+-]?[\d_]+)?$/i;
const PLAIN_NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[+-]?\d+)?$/;
const STICKY_NUMBER = /-?(?:\d[\d_]*\.?|\.\d)[\d_]*(?:e[+-]?\d+)?/iy;
/** After one of these a minus is a sign. Taking a sign for a subtraction is harmless; the reverse is not. */
const BEFORE_OPERAND = /^(?!\+\+|--)(?:[-+*/%&|^<>=?:,;([{]+|!==?|return|case|if|else|in)$|\$\{$/;

/** Returns the literals in source order. Rewriting never changes their count, so an index identifies a literal. */
export function findLiterals(
  code: string,
  language: SourceLanguage,
  editableKeys?: string[],
): NumericLiteral[] {
  const tokens = tokenizeSource(code, language);
  const { dialect } = LANGUAGE_DEFINITIONS[language];
  const literals: NumericLiteral[] = [];
  tokens.forEach((token, tokenIndex) => {
    if (!isNumberToken(token) || !(dialect || DECIMAL.test(token.text))) return;
    const literal = dialect
      ? parseTypedLiteral(tokens, tokenIndex, dialect)
      : hasRuntime(language)
        ? parseLiteralInContext(tokens, tokenIndex)
        : parseNumberToken(token);
    if (literal && isRepresentable(literal.value, literal.integer)) literals.push(literal);
  });
  return editableKeys ? filterByKeys(code, literals, editableKeys) : filterByRegions(code, literals);
}

/**
 * Returns the literals of `code` if it differs from `previousCode` only in their values. Comparing is far cheaper
 * than tokenizing, and most of the tuner's parents are its own proposals.
 */
export function relocateLiterals(
  previousCode: string,
  literals: NumericLiteral[],
  code: string,
): NumericLiteral[] | undefined {
  const relocated: NumericLiteral[] = [];
  let [offset, shift] = [0, 0];
  for (const literal of literals) {
    const start = literal.start + shift;
    if (code.slice(offset + shift, start) !== previousCode.slice(offset, literal.start)) return undefined;
    STICKY_NUMBER.lastIndex = start;
    const text = STICKY_NUMBER.exec(code)?.[0] ?? "";
    const previousText = previousCode.slice(literal.start, literal.end);
    const end = start + text.length;
    const value =
      text === previousText
        ? literal.value
        : parseReplacementValue(text, previousText, literal, code.charAt(start - 1));
    if (value === undefined) return undefined;
    relocated.push(text === previousText && shift === 0 ? literal : { ...literal, start, end, value });
    [offset, shift] = [literal.end, end - literal.end];
  }
  return code.slice(offset + shift) === previousCode.slice(offset) ? relocated : undefined;
}

/** Returns undefined unless `text` is certain to be tokenized as `previousText` was. */
function parseReplacementValue(
  text: string,
  previousText: string,
  literal: NumericLiteral,
  before: string,
): number | undefined {
  const { value, integer } = parseNumberToken({ text, start: 0 });
  const mayFuse =
    /[\w.-]/.test(before) || (literal.needsParentheses && [text[0], previousText[0]].includes("-"));
  return !mayFuse && PLAIN_NUMBER.test(text) && integer === literal.integer && isRepresentable(value, integer)
    ? value
    : undefined;
}

export function isRepresentable(value: number, integer: boolean): boolean {
  return integer ? Number.isSafeInteger(value) : Number.isFinite(value);
}

/** `values` has one entry for each literal. Those that are unchanged keep their spelling. */
export function replaceLiterals(code: string, literals: NumericLiteral[], values: number[]): string {
  let result = "";
  let offset = 0;
  literals.forEach((literal, index) => {
    const value = values[index]!;
    if (value === literal.value) return;
    const text = formatLiteral(value, literal);
    result += code.slice(offset, literal.start);
    if (/\w/.test(code.charAt(literal.start - 1))) result += " ";
    result += value < 0 && literal.needsParentheses ? `(${text})` : text;
    offset = literal.end;
  });
  return result + code.slice(offset);
}

/** A float always has a point, without which YAML 1.1 reads `1e-7` as a string. */
export function formatLiteral(value: number, { integer, suffix = "" }: NumericLiteral): string {
  const text = String(value);
  return (integer || text.includes(".") ? text : text.replace(/e|$/, ".0$&")) + suffix;
}

function parseNumberToken({ text, start }: SourceToken): NumericLiteral {
  const value = Number(text.replaceAll("_", "")) || 0;
  return {
    start,
    end: start + text.length,
    value,
    integer: !/[.e]/i.test(text),
    subscript: false,
    needsParentheses: false,
  };
}

function parseLiteralInContext(tokens: SourceToken[], tokenIndex: number): NumericLiteral | undefined {
  const getTokenText = (offset: number): string => tokens[tokenIndex + offset]?.text ?? ";";
  const literal = parseNumberToken(tokens[tokenIndex]!);
  const next = getTokenText(1);
  const bindsRight = next === "**" || next === "." || next === "?." || next === "[";
  const touchesMinus = (offset: number): boolean =>
    getTokenText(offset) === "-" && tokens[tokenIndex + offset]!.start === literal.start - 1;

  const signed = touchesMinus(-1) && !bindsRight && BEFORE_OPERAND.test(getTokenText(-2));
  if (signed) Object.assign(literal, { start: literal.start - 1, value: 0 - literal.value });
  const before = signed ? -2 : -1;
  const isKey = next === ":" && (getTokenText(before) === "{" || getTokenText(before) === ",");
  if (isKey) return undefined;
  literal.subscript = getTokenText(before) === "[" && next === "]";
  literal.needsParentheses = bindsRight || touchesMinus(before) || !BEFORE_OPERAND.test(getTokenText(before));
  return literal;
}

function parseTypedLiteral(
  tokens: SourceToken[],
  tokenIndex: number,
  dialect: CompiledDialect,
): NumericLiteral | undefined {
  const token = tokens[tokenIndex]!;
  const literal = parseLiteralInContext(tokens, tokenIndex);
  if (!literal) return undefined;
  const isNegative = literal.start < token.start;
  const precedingTexts = tokens
    .slice(Math.max(0, tokenIndex - 6), tokenIndex - Number(isNegative))
    .map(({ text }) => text);
  const previous = precedingTexts.at(-1);
  // A tuple index or a label.
  if (previous === "." || previous === "case" || tokens[tokenIndex + 1]?.text === "=>") return undefined;
  const declaration =
    previous === "="
      ? precedingTexts.slice(precedingTexts.findLastIndex((text) => /^[;{}(,]$/.test(text)) + 1)
      : [];
  const type = inferNumericType(token.text, isNegative, declaration, dialect);
  if (!type) return undefined;
  const { digits, ...constraints } = type;
  const value = isNegative ? 0 - Number(digits) : Number(digits);
  // In Go, `<-` is an operator.
  return {
    ...literal,
    ...constraints,
    value,
    needsParentheses: literal.needsParentheses || previous === "<",
  };
}

function filterByRegions(code: string, literals: NumericLiteral[]): NumericLiteral[] {
  const regions = findRegions(code);
  if (regions.length === 0) return literals;
  return literals.filter(({ start }) => regions.some(([offset, to]) => start >= offset && start < to));
}

/** Keeps the literals within the values of `keys`. A parent that is not a JSON object has none. */
function filterByKeys(code: string, literals: NumericLiteral[], keys: string[]): NumericLiteral[] {
  try {
    const fields = parseJsonFields(code);
    const spans = keys.flatMap((key) => fields.get(key) ?? []);
    return literals.filter(({ start }) => spans.some((span) => start >= span.start && start < span.end));
  } catch {
    return [];
  }
}
