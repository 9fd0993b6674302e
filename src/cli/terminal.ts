import { readFileSync } from "node:fs";
import { text as readText } from "node:stream/consumers";
import { styleText } from "node:util";
import { escapeInvisibleCharacters, escapeInvisibleJson } from "../util/invisible-characters.js";
import { formatTable, sanitizeText } from "../util/text.js";

export type TerminalStyle = "bold" | "red" | "green" | "yellow" | "cyan";

/** Stricter than `styleText`'s own check, which honors FORCE_COLOR in pipes and would corrupt a patch. */
export function colorize(
  style: TerminalStyle,
  text: string,
  stream: NodeJS.WriteStream = process.stdout,
): string {
  const isEnabled = stream.isTTY && !process.env.NO_COLOR && stream.hasColors();
  return isEnabled ? styleText(style, text, { validateStream: false }) : text;
}

/** Escapes the invisible characters of a source or a patch on a terminal. A pipe gets it unchanged. */
export function sanitizeForTerminal(source: string): string {
  const escaped = escapeInvisibleCharacters(source);
  if (process.stdout.isTTY) return escaped;
  if (escaped !== source && process.stderr.isTTY)
    console.error(
      "warn: The output has invisible or control characters. To see them, print it to a terminal or pass --json.",
    );
  return source;
}

export function printLines(lines: string[]): void {
  console.log(sanitizeText(lines.join("\n")));
}

export function printError(message: string): void {
  console.error(sanitizeText(message));
}

export function printJson(value: unknown): void {
  console.log(escapeInvisibleJson(JSON.stringify(value, null, 2)));
}

export function printFields(fields: Record<string, string | number | undefined>): void {
  const rows = Object.entries(fields).flatMap(([name, value = ""]) =>
    value === "" ? [] : [[`${name}:`, `${value}`]],
  );
  printLines(formatTable(rows));
}

export function printSection(title: string, text: string | undefined, sanitize = sanitizeText): void {
  if (text) console.log(`\n${colorize("bold", title)}\n${sanitize(text).trimEnd()}`);
}

/** Reads a file, or standard input for "-". */
export async function readInput(path: string): Promise<string> {
  return path === "-" ? readText(process.stdin) : readFileSync(path, "utf8");
}
