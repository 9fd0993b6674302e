import { execFileSync } from "node:child_process";

const IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"];

export function runGit(cwd, args, input?) {
  return execFileSync("git", [...IDENTITY, ...args], { cwd, input, encoding: "utf8", stdio: "pipe" });
}

/** Makes `directory` a repository if it is none, and commits all of its files. */
export function commitAll(directory) {
  for (const args of ["init -q -b main", "add -A", "commit -qm Commit"]) runGit(directory, args.split(" "));
}
