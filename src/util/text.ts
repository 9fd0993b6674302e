import { isUtf8 } from "node:buffer";
import { stripVTControlCharacters } from "node:util";
import { escapeInvisibleCharacters } from "./invisible-characters.js";

/** Shortens `text` to `limit` characters. Keeps both ends, which usually have the cause and the location. */
export function truncateMiddle(text: string, limit: number): string {
  if (text.length <= limit) return text;
  const head = Math.floor(limit / 3);
  return `${text.slice(0, head)} … ${text.slice(head + 3 - limit)}`;
}

/** "a, b and 3 more" */
export function formatTruncatedList(items: string[], maxCount = 10): string {
  const omittedCount = items.length - maxCount;
  return items.slice(0, maxCount).join(", ") + (omittedCount > 0 ? ` and ${omittedCount} more` : "");
}

/** Six significant digits, without trailing zeros. */
export function formatNumber(value: number): string {
  return String(Number(value.toPrecision(6)));
}

/** Removes terminal escape sequences from an untrusted message, and escapes its other invisible characters. */
export function sanitizeText(text: string): string {
  return escapeInvisibleCharacters(stripVTControlCharacters(text).replaceAll("\r\n", "\n"));
}

/** Reduces untrusted text to one well-formed line of at most `maxLength` characters. */
export function sanitizeLine(text: string, maxLength: number): string {
  return truncateMiddle(sanitizeText(text.replace(/\s+/g, " ")).trim(), maxLength).toWellFormed();
}

/** Wraps `text` in a Markdown fence longer than any run of backticks in it. */
export function formatCodeBlock(text: string, tag = ""): string {
  const longest = (text.match(/`+/g) ?? []).reduce((maximum, run) => Math.max(maximum, run.length), 2);
  const marker = "`".repeat(longest + 1);
  return `${marker}${tag}\n${text}${text.endsWith("\n") ? "" : "\n"}${marker}`;
}

/** Returns undefined if `text` is not JSON. */
export function parseJson(text: string): ReturnType<typeof JSON.parse> {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

const STRING_OR_NON_FINITE = /"[^"\\]*(?:\\.[^"\\]*)*"|-?(?:Infinity|NaN)/g;

/** As `parseJson`, with null for the unquoted NaN and Infinity that Python writes. */
export function parsePythonJson(text: string): ReturnType<typeof JSON.parse> {
  return parseJson(text.replace(STRING_OR_NON_FINITE, (token) => (token[0] === '"' ? token : "null")));
}

export function toNdjson(values: object[]): string {
  return values.map((value) => `${JSON.stringify(value)}\n`).join("");
}

const BYTE_UNITS = ["bytes", "KiB", "MiB", "GiB", "TiB"];

export function formatBytes(bytes: number): string {
  const power = Math.floor(Math.log2(bytes || 1) / 10);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${BYTE_UNITS[power]}`;
}

/** Returns one line for each row, with the columns aligned. */
export function formatTable(rows: string[][]): string[] {
  const widths: number[] = [];
  for (const row of rows)
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column]!))
      .join("  ")
      .trimEnd(),
  );
}

/** Whether `content` is UTF-8 without a NUL byte. */
export function isTextContent(content: Buffer): boolean {
  return isUtf8(content) && !content.includes(0);
}

export interface TextReplacement {
  start: number;
  end: number;
  text: string;
}

/** `replacements` may be in any order, but must not overlap. */
export function replaceRanges(source: string, replacements: TextReplacement[]): string {
  let [result, offset] = ["", 0];
  for (const { start, end, text } of replacements.toSorted((a, b) => a.start - b.start)) {
    result += source.slice(offset, start) + text;
    offset = end;
  }
  return result + source.slice(offset);
}
