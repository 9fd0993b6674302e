import { cpSync, globSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { runEvolve } from "../support/process.js";
import { createTempDirectory, startService } from "../support/service.js";

const FIXTURE_DIRECTORY = join(PACKAGE_ROOT, "test/vectors/release-0.1.0");
/** The directory in which the fixture was written. */
const ORIGINAL_ROOT = "/tmp/evolve-fixture";

const readFixtureText = (path) => readFileSync(join(FIXTURE_DIRECTORY, path), "utf8");
export const readFixtureJson = (path) => JSON.parse(readFixtureText(path));
export const readExpectedEvents = (runId) =>
  readFixtureText(`expected/events/${runId}.ndjson`).trim().split("\n").map(JSON.parse);

/** The generated ids of the runs that the CLI started, by name. */
export const CLI_RUN_IDS = readFixtureJson("run-ids.json");

/** Copies the fixture to a temporary directory, and points its stored task paths at the copy. */
export function copyFixture() {
  const root = createTempDirectory();
  const dataDir = join(root, "data");
  const relocatePaths = (text) => text.replaceAll(ORIGINAL_ROOT, root);
  const editFile = (path, transform) =>
    writeFileSync(join(root, path), transform(readFileSync(join(root, path), "utf8")));
  cpSync(FIXTURE_DIRECTORY, root, { recursive: true, verbatimSymlinks: true });
  for (const path of globSync("data/evolve-runs/*/{cli,request}.json", { cwd: root }))
    editFile(path, relocatePaths);
  return {
    root,
    editFile,
    readJson: (path) => JSON.parse(relocatePaths(readFixtureText(path))),
    getJournalPath: (runId) => join(dataDir, "evolve-runs", runId, "journal.ndjson"),
    runCli: (commandLine) => runEvolve(commandLine.split(" "), { cwd: root, dataDir }),
    async startService() {
      const service = await startService({ dataDir, candidateDir: join(dataDir, "evolve-candidates") });
      onTestFinished(() => service.close());
      return service;
    },
  };
}
