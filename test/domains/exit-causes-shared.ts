import { expect } from "vitest";

/** Python statements that end a candidate, each with the expected start of its error. */
export const EXIT_CAUSES = [
  ["sys.exit(3)", /^SystemExit at candidate\.py:\d+\n.*SystemExit: 3/s],
  ["os._exit(0)", /\(exited with code 0\)/],
  ["os.abort()", /\(killed by SIGABRT\)/],
  ["os.kill(os.getpid(), 9)", /\(killed by SIGKILL\)/],
  ["os.kill(os.getpid(), 15)", /\(killed by SIGTERM\)/],
  ["data = b'x' * 2**29", /Used more than 128 MiB/],
];
export const EXIT_OPTIONS = { repair_attempts: 0, memory_mb: 128 };

/** Two programs for each cause: one that ends on import, and one that ends in the function `signature`. */
export function createExitingPrograms(causes, signature) {
  return causes.flatMap(([statement]) => [
    `import os, sys\n${statement}\ndef ${signature}:\n    return 1\n`,
    `import os, sys\ndef ${signature}:\n    ${statement}\n`,
  ]);
}

export function expectExitCauses(nodes, causes) {
  expect(nodes.map(({ error }) => error)).toEqual(
    causes.flatMap(([, pattern]) => Array(2).fill(expect.stringMatching(pattern))),
  );
}
