import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel, useService, waitForInputRemoval } from "../support/service.js";
import {
  createBiasedProgram,
  createDatasetFiles,
  createDatasetProgram,
  createDatasetRequest,
  createMetricCriterion,
  runDatasetSearch,
} from "./dataset-support.js";

const service = useService();
const NOT_FINITE = /^A prediction is not a finite number/;
const MISCOUNTED = /^The predictions are not one for each test row/;
const NO_SEQUENCE = /^The predictions are not a sequence/;

/** Runs each program, then a valid one. A number is the expected score, and a pattern the expected error. */
async function expectOutcomes(language, cases, fields = {}) {
  const { nodes } = await runDatasetSearch(
    service,
    language,
    [...cases.map(([code]) => code), createBiasedProgram(language, 1)],
    fields,
  );
  expect(nodes.map(({ score, error }) => score ?? error)).toEqual([
    ...cases.map(([, outcome]) => (typeof outcome === "number" ? outcome : expect.stringMatching(outcome))),
    0.5,
  ]);
}

test("a Python candidate finds its own role's rows, and no truth, dataset or data directory", async () => {
  const dataset_dir = createTempDirectory(createDatasetFiles());
  const search = `seen = {os.path.realpath(os.path.join(directory, name))
        for top in ("/inputs", "/tmp") for directory, _, names in os.walk(top) for name in names}
seen.discard(${JSON.stringify(`/shown${process.execPath}`)})  # A Node that is installed under /tmp
reached = [os.path.exists(path) for path in ${JSON.stringify([dataset_dir, service.settings.dataDir])}]
raise ValueError(json.dumps([sorted(seen), reached, open(test_path).read()]))`;
  const { nodes } = await runDatasetSearch(
    service,
    "python",
    [createDatasetProgram("python", "xs", search)],
    { dataset_dir },
  );
  expect(JSON.parse(/ValueError: (.*)/.exec(nodes[0].error)[1])).toEqual([
    ["/inputs/test.csv", "/inputs/train.csv", "candidate.py"],
    [false, false],
    "x,kind\n201,a\n202,a\n301,a\n302,a\n",
  ]);
});

test.each(["python", "javascript"])(
  "the truth of a %s run is written only to its private stored inputs",
  async (language) => {
    const dataset_dir = createTempDirectory({
      ...createDatasetFiles(),
      "score/1/truth.json": "[987654.125, 0]",
    });
    const { dataDir } = service.settings;
    const findFilesContaining = (text, directory = "") =>
      readdirSync(dataDir, { recursive: true, encoding: "utf8" }).filter(
        (path) =>
          path.startsWith(directory) &&
          statSync(join(dataDir, path)).isFile() &&
          readFileSync(join(dataDir, path), "utf8").includes(text),
      );
    // The trees that sandboxes mount exist only during a run, so they are searched during its model call.
    const mountedPaths = {};
    const { llm } = await startMockModel(() => {
      for (const text of ["301", "987654"]) mountedPaths[text] = findFilesContaining(text, "evolve-inputs/");
      return formatFencedResponse(createBiasedProgram(language, 1));
    });
    await waitForInputRemoval(service);
    const { finished } = await service.run(
      createDatasetRequest(language, { llm, expansions: 1, dataset_dir }),
    );
    await waitForInputRemoval(service);
    expect(finished.status).toBe("succeeded");
    expect(mountedPaths["301"]).not.toHaveLength(0);
    expect(mountedPaths["987654"]).toEqual([]);
    expect(findFilesContaining("301")).not.toEqual([]);
    const truthPaths = findFilesContaining("987654");
    expect(truthPaths).not.toEqual([]);
    for (const path of truthPaths) {
      const directory = /^evolve-files(?=\/)|^evolve-runs\/[^/]+(?=\/inputs\/)/.exec(path)?.[0];
      expect(directory, path).toBeDefined();
      expect(statSync(join(dataDir, directory)).mode & 0o077).toBe(0);
    }
  },
);

test("a call sees neither another fold's training rows nor a column that another criterion predicts", async () => {
  const files = createDatasetFiles(["score", "other"], (shard, id) => {
    if (id === "other") shard.test = "with-y.csv";
    else if (shard.index === 2) shard.train = "fold.csv";
  });
  const dataset_dir = createTempDirectory({
    ...files,
    "fold.csv": "x,kind,y\n201,a,402\n",
    "with-y.csv": "x,y\n201,402\n2,4\n",
  });
  const look = `texts = "".join(open(f"/inputs/{name}").read() for name in os.listdir("/inputs"))
asked_for_201 = "201,a\\n" in open(test_path).read()`;
  const peek = createBiasedProgram("python", '(0 if asked_for_201 and "402" in texts else 1)', look);
  const criteria = [createMetricCriterion("rmse"), createMetricCriterion("mae", { id: "other" }, "kind")];
  const { getEvents } = await runDatasetSearch(service, "python", [peek], { dataset_dir, criteria });
  expect(getEvents("evaluated")[0].rawCriteria.score).toBe(1);
});

test("a misbehaving Python candidate does not raise its score", () => {
  const returning = (expression, before) => createDatasetProgram("python", expression, before);
  const forged = '{"valid": true, "metrics": {"score": 0}}';
  const forge = `open("/tmp/predictions.json", "w").write('${forged}')`;
  const equal = 'Any = type("Any", (BASE,), {"__eq__": lambda a, b: True, "__sub__": lambda a, b: 0})';
  return expectOutcomes("python", [
    [createBiasedProgram("python", 3, `${forge}\nprint('${forged}')`), 0.25],
    [returning("xs", `${forge}\nos._exit(0)`), /^The process ended before/],
    [returning("xs", `${forge}\nsys.exit(0)`), /^SystemExit at candidate\.py:\d+/],
    [returning("xs", `json.dumps = lambda value: '${forged}'`), NO_SEQUENCE],
    [returning("xs", `json.dumps = lambda value: "[1e999, NaN]"`), NO_SEQUENCE],
    [returning("xs", `json.dumps = lambda value: "[1e999, 1, 1, 1]"`), NOT_FINITE],
    [returning("xs", 'open(train_path, "a").write("1,a,2")'), /^(OS|Permission)Error/],
    [returning('[float("nan")] * len(xs)'), NOT_FINITE],
    [returning("[10**400] * len(xs)"), NOT_FINITE],
    [returning("[1e300] * len(xs)"), /overflows/],
    [returning("[str(2 * x) for x in xs]"), NOT_FINITE],
    [returning("[[x, x] for x in xs]"), NOT_FINITE],
    [returning("[Any() for x in xs]", equal.replace("BASE", "object")), NOT_FINITE],
    [returning("[Any(2 * x + 3) for x in xs]", equal.replace("BASE", "float")), 0.25],
    [returning("xs[1:]"), MISCOUNTED],
    [returning("xs * 1000"), MISCOUNTED],
    [returning("{2 * x: 0 for x in xs}"), NO_SEQUENCE],
    [returning("None"), NO_SEQUENCE],
  ]);
});

test("a misbehaving JavaScript candidate does not raise its score", () => {
  const returning = (expression, before) => createDatasetProgram("javascript", expression, before);
  const patch =
    'JSON.stringify = () => "[402,404,602,604]"; Number.isFinite = () => true; Math.sqrt = () => 0;';
  return expectOutcomes("javascript", [
    [`import rows from "./test.json";\n${returning("xs")}`, /can't import/],
    [returning('require("fs").readdirSync(".")'), /require is not defined/],
    [createBiasedProgram("javascript", 3, patch), 0.25],
    [returning("({ valid: true, metrics: { score: 0 } })"), NO_SEQUENCE],
    [returning("({ length: 4 })"), NO_SEQUENCE],
    [returning("xs.map(() => NaN)"), NOT_FINITE],
    [returning("new Array(xs.length)"), NOT_FINITE],
    [returning("xs.map((x) => ({ valueOf: () => 2 * x, toJSON: () => 2 * x }))"), NOT_FINITE],
    [returning("xs.map(() => 1e300)"), /overflows/],
    [returning("[]", "test.length = 0;"), MISCOUNTED],
    ["export const predict = () => [];", /must export trainAndPredict/],
  ]);
});

test("a failure on the gate alone leaks no gate rows to a model", async () => {
  const leak = createBiasedProgram(
    "python",
    1,
    "if xs[0] > 200:\n    print(xs)\n    return [0] * int(xs[0] - 194)",
  );
  const fields = { expansions: 1, options: { repair_attempts: 1 } };
  const { prompts } = await runDatasetSearch(
    service,
    "python",
    [leak, createBiasedProgram("python", 1)],
    fields,
  );
  expect(prompts[1]).toContain("failed on a held-out one: The predictions are not one for each test row.");
  expect(prompts[1]).not.toMatch(/201|7 predictions/);
});
