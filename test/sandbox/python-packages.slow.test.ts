import { execFileSync } from "node:child_process";
import { globSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { readSettings } from "../../src/config/settings.js";
import { listPackageSets, PythonEnvironmentResolver } from "../../src/domains/python-environment.js";
import { EnvironmentCache } from "../../src/sandbox/python/environments.js";
import { collectGarbage } from "../../src/service/gc/collect.js";
import { evaluateCandidates, getOutcomes } from "../support/corpus.js";
import { createScriptRequest } from "../support/requests.js";
import { createTempDirectory, ENV_DIR, startService } from "../support/service.js";
import { createWheelhouse } from "../support/wheels.js";

function useOnlyWheels(specs) {
  vi.stubEnv("PIP_NO_INDEX", "1");
  vi.stubEnv("PIP_FIND_LINKS", createWheelhouse(specs));
  onTestFinished(() => void vi.unstubAllEnvs());
}

function openEnvironments(directory) {
  const environments = new EnvironmentCache("python3", directory);
  onTestFinished(() => environments[Symbol.asyncDispose]());
  return environments;
}

test("overlapping environments share sources and bytecode, and gc keeps a package while one uses it", async () => {
  useOnlyWheels([{ name: "common" }, { name: "extra", requires: ["common"] }]);
  const settings = readSettings({ SCIENCE_AGENT_DATA_DIR: createTempDirectory() });
  const [firstOwner, secondOwner] = [openEnvironments(settings.envDir), openEnvironments(settings.envDir)];
  const messages = [];
  const first = await firstOwner.get(["common"]);
  const second = await secondOwner.get(["extra"], (message) => messages.push(message));
  expect(messages).toEqual([
    "Installing extra. Later runs reuse them.",
    "Fetching extra 1 (1 of 1).",
    "Packages are ready: 1 fetched, 1 reused.",
  ]);
  const listInodes = ({ bin }) =>
    globSync(join(bin, "../lib/*/site-packages/**/common.*")).map((path) => statSync(path).ino);
  expect(listInodes(first)).toHaveLength(2);
  expect(listInodes(second)).toEqual(listInodes(first));

  // Negative, so that a release in the same millisecond counts as old.
  const policy = { ageMs: -1000 };
  const listRemovedKinds = async () =>
    (await collectGarbage(settings, policy)).removed.map(({ kind }) => kind);
  await firstOwner[Symbol.asyncDispose]();
  expect(await listRemovedKinds()).toEqual(["environment"]);
  expect(execFileSync(join(second.bin, "common"), { encoding: "utf8" })).toBe(`${dirname(second.bin)}\n`);
  await secondOwner[Symbol.asyncDispose]();
  const { bytes: predictedBytes } = await collectGarbage(settings, { ...policy, dryRun: true });
  const { removed, bytes } = await collectGarbage(settings, policy);
  expect(removed.map(({ kind }) => kind)).toEqual(["environment", "package", "package", "package"]);
  expect(bytes).toBe(predictedBytes);
}, 300_000);

test("a package with no wheel for the interpreter is distinguished from an unknown version", async () => {
  useOnlyWheels([{ name: "legacy", tag: "cp39-cp39-manylinux2014_s390x" }]);
  const environments = openEnvironments(ENV_DIR);
  await expect(environments.get(["legacy>=1"])).rejects.toThrow(
    /legacy>=1 has no wheel for Python 3\.\d+.*SCIENCE_AGENT_EVOLVE_PYTHON=python3\.9/,
  );
  await expect(environments.get(["legacy==2"])).rejects.toThrow(/legacy==2\. Check the name, the version/);
}, 300_000);

test.each([
  [[], "import math", []],
  [["six"], "import six", ["six"]],
  [["numpy>=1.22"], "import numpy", ["numpy>=1.22"]],
  [[], "from scipy import optimize", ["numpy", "scipy"]],
  [[], "import pandas", ["numpy", "pandas"]],
  [[], "import joblib", ["numpy", "scipy", "scikit-learn"]],
])("packages %j and the source %j need only %j, which `install` builds", (requested, source, expected) => {
  const { packages } = new PythonEnvironmentResolver(undefined, requested, { sources: [source], local: [] })
    .baseEnvironment;
  expect(packages).toEqual(expected);
  expect(listPackageSets(requested)).toContainEqual(expected);
});

test("a default package can be imported without an import statement", async () => {
  const service = await startService();
  onTestFinished(() => service.close());
  const dynamic = 'def value(cases):\n    return float(__import__("numpy").mean([0, 1]))\n';
  expect(getOutcomes(await evaluateCandidates(service, createScriptRequest("python"), { dynamic }))).toEqual({
    dynamic: 0.5,
  });
}, 300_000);
