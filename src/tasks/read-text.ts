import { readFileSync } from "node:fs";
import { getErrorCode, getErrorMessage } from "../util/errors.js";

/** Reads a UTF-8 file, removing a byte order mark and converting CRLF to LF. */
export function readTextFile(path: string): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path)).replaceAll("\r\n", "\n");
  } catch (error) {
    const code = getErrorCode(error);
    if (code === "ENOENT") throw new Error(`There is no file ${path}.`);
    throw new Error(
      error instanceof TypeError
        ? `${path} is not UTF-8; save it as UTF-8.`
        : `${path}: ${getErrorMessage(error)}`,
    );
  }
}

/** Text that is copied from a web page has no-break spaces, which YAML reads as neither indentation nor separators. */
export function readYamlText(path: string): string {
  return readTextFile(path)
    .replaceAll("\r", "\n")
    .replace(/^[ \u00a0]*(?:-[ \u00a0]+)?(?:\w+:[ \u00a0]+)?/gm, (prefix) =>
      prefix.replaceAll("\u00a0", " "),
    );
}
