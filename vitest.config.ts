import { availableParallelism } from "node:os";
import { join } from "node:path";
import { defineConfig } from "vitest/config";

// Packaging, soak tests and cold-path matrices. Each feature has its main tests in the fast tier.
const SLOW_TESTS = "test/**/*.slow.test.ts";

export default defineConfig({
  test: {
    testTimeout: 120_000,
    hookTimeout: 300_000,
    // Verdicts on real timings and the queue's leases can fail on a loaded machine. The reporter marks each retried test.
    retry: process.env.CI ? 1 : 0,
    expect: { poll: { timeout: 30_000 } },
    // Most files wait for child processes much of the time, so one worker per core would leave cores idle.
    maxWorkers: 2 * availableParallelism(),
    // A worker loads the service's modules once, not once per file. A file must stop all that it starts.
    isolate: false,
    globalSetup: "test/support/global-setup.ts",
    setupFiles: "test/support/worker-setup.ts",
    unstubEnvs: true,
    restoreMocks: true,
    env: { NODE_COMPILE_CACHE: join(import.meta.dirname, ".cache/node-compile") },
    projects: [
      { extends: true, test: { name: "fast", include: ["test/**/*.test.ts"], exclude: [SLOW_TESTS] } },
      { extends: true, test: { name: "slow", include: [SLOW_TESTS] } },
    ],
  },
});
