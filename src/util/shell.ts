import { posix } from "node:path";

/** Quotes `word` for a POSIX shell. */
export function quoteShellWord(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}

/** The words of `command`, each normalized as a path. It ignores quoting, so a path with a space is split. */
export function listCommandPaths(command: string): string[] {
  return command.split(/[\s;&|<>()"'=]+/).map(posix.normalize);
}
