import { lstatSync, mkdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { SetupError } from "./setup-error.js";

/** Returns a temporary directory that all of this user's processes share, and no other user can access. */
export function openUserDirectory(): string {
  const path = join(tmpdir(), `evolve-uid-${process.getuid?.()}`);
  mkdirSync(path, { recursive: true, mode: 0o700 });
  if (lstatSync(path).uid !== process.getuid?.())
    throw new SetupError(`${path} belongs to another user`, "set TMPDIR to a directory of your own");
  return path;
}
