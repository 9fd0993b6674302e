import { existsSync, realpathSync } from "node:fs";
import { isAbsolute, join } from "node:path";

const MISSING_PROGRAM_PATTERNS = [
  /: ([^\s:]+): (?:command )?not found$/m,
  /^(?:make(?:\[\d+\])?|(?:\/usr\/bin\/)?env): ['‘]?([^\s:'’]+)['’]?: No such file or directory$/m,
  /exec: "([^"]+)": executable file not found/,
  /linker `([^`]+)` not found/,
];
const NETWORK_ERROR_PATTERN =
  /could not resolve host|name resolution|EAI_AGAIN|ENOTFOUND|dial (tcp|udp)|UnknownHost|unknown host|offline|GOPROXY=off|ENOTCACHED/i;
const MISSING_PATH_PATTERN =
  /(?<![\w.])\/[\w.@+/-]+(?=.*(?:no such file|not found|not exist))|(?<=no such file.*[ '"])\/[\w.@+/-]+/gi;

/**
 * Returns advice if the `output` of a failed command shows that it lacks a program, a path or the network.
 * @param isVisible Whether the sandbox has a path of this machine.
 */
export function explainMissingResource(
  output: string,
  isVisible: (path: string) => boolean,
): string | undefined {
  const program = MISSING_PROGRAM_PATTERNS.map((pattern) => pattern.exec(output)?.[1]).find(Boolean);
  const programPaths =
    program && !isAbsolute(program)
      ? (process.env.PATH ?? "").split(":").map((directory) => join(directory, program))
      : [];
  const hiddenPath = [...programPaths, ...(output.match(MISSING_PATH_PATTERN) ?? [])]
    .filter((path) => isAbsolute(path) && existsSync(path))
    .flatMap((path) => [path, realpathSync(path)])
    .find((path) => !isVisible(path));
  if (hiddenPath)
    return `${hiddenPath} is not in the sandbox. Pass --mount ${hiddenPath}, or a directory that contains it.`;
  if (program && !program.includes("/"))
    return `The program ${program} is not on the sandbox's PATH. Install it and add it to your PATH, or pass --mount DIRECTORY --env PATH=DIRECTORY.`;
  if (NETWORK_ERROR_PATTERN.test(output))
    return "Only --setup-command has the network. Download dependencies there, and pass any proxy credentials with --env.";
  return undefined;
}
