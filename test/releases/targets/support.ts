import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { saveScoringSnapshot, stageScoringSnapshot } from "../../../src/releases/targets/directory.js";
import { runTransaction } from "../../../src/releases/targets/ledger.js";
import { TargetStore } from "../../../src/releases/targets/target-store.js";
import { sha256 } from "../../../src/util/hash.js";
import { PACKAGE_ROOT } from "../../../src/util/paths.js";
import { createTempDirectory } from "../../support/service.js";

export const HOUR_MS = 3_600_000;
export const createGenerationProgram = (generation) => `export const generation = ${generation};\n`;

/** Creates the target "t" directly in its ledger, with generations 0 to `last` and a fake clock. */
export async function createTargetFixture(last) {
  const dataDir = createTempDirectory();
  const clock = { now: Date.UTC(2030, 0) };
  const openStore = () => new TargetStore({ dataDir }, () => clock.now);
  const targets = openStore();
  const directory = targets.getDirectory("t");
  const origin = { searchId: "run", nodeIndex: 0 };
  await directory.create();
  await directory.saveSource(createGenerationProgram(0));
  const tempPath = await directory.allocateTempPath();
  await stageScoringSnapshot(tempPath, { request: {}, files: createTempDirectory({ "truth.json": "[1]" }) });
  const terms = {
    hash: "terms",
    parts: {},
    language: "javascript",
    inputs: await saveScoringSnapshot(directory, tempPath),
  };
  await runTransaction(directory, targets.clock, ({ record }) =>
    record({ type: "created", terms, source: sha256(createGenerationProgram(0)), origin }),
  );
  const promote = async (probation = {}) => {
    const generation = (await targets.getState("t")).generations.length;
    await directory.saveSource(createGenerationProgram(generation));
    const verifiedCandidate = {
      ...{
        source: sha256(createGenerationProgram(generation)),
        origin,
        evidence: { against: 0, heldOutUse: 1, heldOut: {} },
      },
      probation: { hours: 24, uses: 5, maxFailureRate: 0.2, ...probation },
    };
    await runTransaction(directory, targets.clock, ({ record }) =>
      record({ type: "promoted", generation, ...verifiedCandidate }),
    );
  };
  for (let generation = 1; generation <= last; generation++) await promote();
  return {
    ...{ dataDir, clock, openStore, targets, directory, promote },
    report: (generation, fields) => openStore().report("t", { generation, failures: 0, ...fields }),
    readCurrent: () => readFileSync(directory.getPath("current"), "utf8"),
  };
}

/** Makes a process signal itself just before its `step`th change to a target's files. */
export function createSignalAtStepEnv(step, signal = "SIGKILL") {
  const preload = join(PACKAGE_ROOT, "test/releases/targets/signal-at.mjs");
  return { NODE_OPTIONS: `--import ${JSON.stringify(preload)}`, SIGNAL_AT: `${step} ${signal}` };
}

/** Makes a process copy the directory `from` to `to`/1, `to`/2 and so on, just before each of those changes. */
export function createCopyStepsEnv(from, to) {
  return { ...createSignalAtStepEnv(0), COPY_STEPS: JSON.stringify({ from, to }) };
}

/** Runs `body` in a child process, with `targets` in scope. */
export function runInChildProcess(dataDir, body, env = {}) {
  const script = `import { TargetStore } from ${JSON.stringify(join(PACKAGE_ROOT, "dist/releases/targets/target-store.js"))};
    const targets = new TargetStore({ dataDir: ${JSON.stringify(dataDir)} });
    ${body}`;
  const child = spawn(process.execPath, ["--input-type=module", "-e", script], {
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "inherit"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const ended = Promise.all([text(child.stdout), once(child, "close")]);
  return { child, ended: ended.then(([stdout, [code]]) => ({ stdout, code })) };
}

export const REPORT_INCIDENT_SCRIPT = `console.log((await targets.report("t", { generation: 2, failures: 0, incident: "No" })).rolledBack);`;
