import { basename, delimiter, dirname, relative } from "node:path";
import { quoteShellWord } from "../util/shell.js";

const URL_VARIABLE = '"$BASE_URL"';
/** What `formatResumeHint` writes in place of a secret, for the shell to expand. */
const VARIABLE_REFERENCE = /^(?:--[\w-]+=)?"(?:\$BASE_URL|[\w-]+: \$\w+_HEADER)"$/;

/** Formats an `evolve` command line that can be pasted into a POSIX shell. */
export function formatCommandLine(...args: string[]): string {
  return [...getLauncherCommand(), ...args].map(quoteShellArgument).join(" ");
}

/** Like `formatCommandLine`, for a run or a target that may be on `server`. */
export function formatServerCommand(server: string | undefined, ...args: string[]): string {
  return formatCommandLine(...args, ...(server ? ["--server", server] : []));
}

/** Formats `argv` with --resume. It omits what may be secret: variables' and headers' values, and some URLs. */
export function formatResumeHint(id: string, argv = process.argv.slice(2)): string {
  const end = argv.includes("--") ? argv.indexOf("--") : argv.length;
  const omittedVariables: string[] = [];
  const args = argv.slice(0, end).flatMap((word, index) => {
    const before = argv[index - 1];
    if (/^--resume(=|$)/.test(word) || (before === "--resume" && !word.startsWith("-"))) return [];
    if (/^(--[\w-]+=)?https?:\/\/.*[?@]/.test(word)) {
      omittedVariables.push("BASE_URL");
      return word.replace(/https?:.*/, URL_VARIABLE);
    }
    const [, headerPrefix, headerName] =
      (before === "--header" ? /^()([\w-]+):/ : /^(--header=)([\w-]+):/).exec(word.trim()) ?? [];
    if (headerName) {
      const variable = `${headerName.toUpperCase().replaceAll("-", "_")}_HEADER`;
      omittedVariables.push(variable);
      return `${headerPrefix}"${headerName}: $${variable}"`;
    }
    const [, flag = "", name] =
      (/^--(agent-)?env$/.test(before ?? "") ? /^()(\w+)=/ : /^(--(?:agent-)?env=)(\w+)=/).exec(word) ?? [];
    if (name) omittedVariables.push(name);
    return name ? flag + name : word;
  });
  const exports = omittedVariables.length > 0 ? `, with ${omittedVariables.join(" and ")} exported` : "";
  return `To resume${exports}:\n  ${formatCommandLine(...args, "--resume", id, ...argv.slice(end))}`;
}

export function quoteShellArgument(word: string): string {
  if (VARIABLE_REFERENCE.test(word)) return word;
  return /^[\w@%+:,./-][\w@%+=:,./-]*$/.test(word) ? word : quoteShellWord(word);
}

/** Returns `path` relative to the current directory if it is inside it, else unchanged. */
export function toDisplayPath(path: string): string {
  const relativePath = relative(".", path);
  if (relativePath.startsWith("..")) return path;
  return relativePath.startsWith("-") ? `./${relativePath}` : relativePath || ".";
}

function getLauncherCommand(): string[] {
  const script = process.argv[1]!;
  const directory = dirname(script);
  // npm puts node_modules/.bin on the PATH only while it runs a command.
  const isOnPath = process.env.PATH?.split(delimiter).includes(directory) && basename(directory) !== ".bin";
  if (isOnPath) return [basename(script)];
  return basename(directory) === ".bin" ? [toDisplayPath(script)] : ["node", toDisplayPath(script)];
}
