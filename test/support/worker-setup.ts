import { chmodSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { inject } from "vitest";

// Processes with the same TMPDIR wait for each other's timed commands, and check connections against each other's
// network sandboxes. Each worker has its own, so that no test observes a test of another worker.
process.env.TMPDIR = join(inject("tempRoot"), process.env.VITEST_POOL_ID);
mkdirSync(process.env.TMPDIR, { recursive: true });
chmodSync(process.env.TMPDIR, 0o1777);
