import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { ADDON, findChildPackages, getIsolateUnavailableReason } from "../../src/sandbox/isolate/packages.js";
import {
  CALL_EVALUATOR,
  CONSTANT_CANDIDATE,
  createIsolateJob,
  defineIsolateTests,
  installPackageCopy,
  readProcFile,
  runJobsInSubprocess,
  useInputStore,
  useRuntime,
} from "./isolate-shared.js";
import { defineStatelessTests } from "./isolate-stateless-suite.js";

useInputStore();

it("finds the addon without loading it", () => {
  expect(getIsolateUnavailableReason()).toBeUndefined();
  expect(readProcFile(process.pid, "maps")).not.toMatch(/isolated.vm/);
});

it("reports how to install a missing addon, and throws FatalRunError for a broken one", async () => {
  const { modules, root } = installPackageCopy(
    findChildPackages().filter((packageDirectory) => !packageDirectory.endsWith(ADDON)),
  );
  const readError = () =>
    runJobsInSubprocess(root, false, [createIsolateJob(CALL_EVALUATOR, CONSTANT_CANDIDATE)]).firstLine;
  expect(await readError()).toMatch(/^FatalRunError: .*isolated-vm.*not installed.*npm ci/);
  mkdirSync(join(modules, ADDON, "prebuilds"), { recursive: true });
  writeFileSync(join(modules, ADDON, "package.json"), "{}");
  writeFileSync(join(modules, ADDON, "index.js"), "throw new Error('wrong ' + 'ABI')");
  expect(await readError()).toMatch(/^FatalRunError: the JavaScript sandbox can't start: .*wrong ABI/s);
});

describe("with bubblewrap", () => defineIsolateTests({ useBubblewrap: true }));

describe("stateless calls", defineStatelessTests);

describe("without bubblewrap", () => {
  const { runToResult } = useRuntime({ useBubblewrap: false });
  it("runs a job", async () => expect(await runToResult(CALL_EVALUATOR, CONSTANT_CANDIDATE)).toBe(1));
});
