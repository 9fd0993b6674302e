// Compares each pin in vendor/*/upstreams.json with its repository's default branch.
// Exits with 0 if all are current, 1 if one has moved, and 2 if one could not be checked.
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

interface Pin {
  repository: string;
  /** A hash, or its first seven or more digits. */
  commit: string;
}

const vendor = process.argv[2] ?? join(import.meta.dirname, "../vendor");
let maxExitCode = 0;
for (const directory of readdirSync(vendor, { withFileTypes: true }).filter((entry) => entry.isDirectory())) {
  const pins: Pin[] = JSON.parse(readFileSync(join(vendor, directory.name, "upstreams.json"), "utf8"));
  for (const pin of pins) {
    const { code, message } = checkPin(pin);
    console.log(`- ${directory.name}: ${pin.repository} ${message}`);
    maxExitCode = Math.max(maxExitCode, code);
  }
}
process.exitCode = maxExitCode;

function checkPin({ repository, commit }: Pin): { code: number; message: string } {
  const createFailure = (reason: string): ReturnType<typeof checkPin> => ({
    code: 2,
    message: `was not checked: ${reason}`,
  });
  if (!/^[0-9a-f]{7,64}$/.test(commit)) return createFailure(`"${commit}" is not a commit hash`);
  const git = spawnSync("git", ["ls-remote", "--", repository, "HEAD"], {
    encoding: "utf8",
    env: { ...process.env, GIT_TERMINAL_PROMPT: "0" },
    timeout: 60_000,
  });
  if (git.status !== 0) return createFailure(git.error?.message ?? git.stderr.split("\n")[0]!);
  const head = /^(\w+)\tHEAD$/m.exec(git.stdout)?.[1];
  if (!head) return createFailure("it has no default branch");
  if (head.startsWith(commit)) return { code: 0, message: `is still at ${commit}` };
  return { code: 1, message: `has moved: ${commit}...${head}` };
}
