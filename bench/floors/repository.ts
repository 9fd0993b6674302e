import { execSync } from "node:child_process";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { writeFiles } from "../../src/sandbox/command/layers.js";
import { createRandom } from "../../src/util/random.js";
import { PROJECTS } from "../repository/projects.js";
import { type BenchmarkTask, SEARCH_OPTIONS, WORKER_COUNT } from "./tasks.js";

const { sourcePath, formatSource, files: projectFiles, commands } = PROJECTS.c;

/** Its hashes are multiples of 2, so any odd multiplier needs fewer probes. */
const SEED_MULTIPLIER = 40_503 * 2 ** 15;

/** Writes `files` to a new directory in `directory`, and commits them. Returns its path. */
export function createGitRepository(directory: string, files: Record<string, string>): string {
  const path = mkdtempSync(join(directory, "project-"));
  writeFiles(path, Object.entries(files));
  const identity = "git config user.name Benchmark && git config user.email benchmark@example.com";
  execSync(`git init -q && ${identity} && git add . && git -c gc.auto=0 commit -qm Start && sync -f .`, {
    cwd: path,
  });
  return path;
}

/** Files of about a kilobyte, 100 in each directory below `vendor`. */
export function generateSourceFiles(count: number, extension: string): Record<string, string> {
  return Object.fromEntries(
    Array.from({ length: count }, (_, index) => [
      `vendor/${Math.floor(index / 100)}/${index}.${extension}`,
      Array.from({ length: 50 }, (_, line) => `int value_${index}_${line} = 10;\n`).join(""),
    ]),
  );
}

/**
 * The hash table in C, whose printed probe count is deterministic. The model replaces the multiplier. With
 * `unneededHunkCount`, it also rewords that many comments, and the result is minimized.
 */
export function createHashTableTask(
  directory: string,
  { extraFileCount = 0, unneededHunkCount = 0 } = {},
): BenchmarkTask {
  const formatComments = (word: string): string =>
    Array.from(
      { length: unneededHunkCount },
      (_, index) => `// ${word} ${index}\n${`// Line ${index}\n`.repeat(8)}`,
    ).join("");
  const file = {
    ...{
      sources: [sourcePath],
      metric: "probe_count",
      direction: "minimize" as const,
      workers: WORKER_COUNT,
    },
    ...{ build_command: commands.build, check_command: commands.check, eval_command: commands.eval },
    split: { gate: 1 },
    options: { ...SEARCH_OPTIONS, minimal_patch: unneededHunkCount > 0 },
  };
  const files = {
    ...projectFiles,
    ...generateSourceFiles(extraFileCount, "c"),
    [sourcePath]: formatComments("Note") + formatSource(SEED_MULTIPLIER),
    "evolve.yaml": JSON.stringify(file),
  };
  return {
    directory: createGitRepository(directory, files),
    file: { ...file, seed: sourcePath },
    responder: (serial) =>
      `Change the multiplier.\n\n${sourcePath}\n\`\`\`\n${formatComments("Remark")}${formatImprovedSource(serial)}\`\`\``,
  };
}

export function formatImprovedSource(serial: number): string {
  return formatSource(1e9 + 1 + 2 * Math.floor(4e8 * createRandom("multiplier", serial)()));
}
