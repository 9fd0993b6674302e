import { chmodSync, mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { removeTree } from "../../src/storage/disk.js";

/** Creates the parent of the workers' temporary directories, and removes it after the last test. */
export default function createTempRoot(project) {
  const tempRoot = mkdtempSync(join(tmpdir(), "evolve-"));
  chmodSync(tempRoot, 0o755);
  project.provide("tempRoot", tempRoot);
  return () => removeTree(tempRoot);
}
