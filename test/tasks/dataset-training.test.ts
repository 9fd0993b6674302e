import Papa from "papaparse";
import { describe, expect, test } from "vitest";
import { stageFiles } from "./dataset-support.js";

const split = { rollout: 2, gate: 4, test: 2 };
/** The first column, x, identifies a row. */
const createCsv = (from, to, createExtra = (_row) => ({}), options = {}) =>
  Papa.unparse(
    Array.from({ length: to - from }, (_, index) => from + index).map((row) => ({
      x: row + 0.5,
      price: (row * 7919) % 1009,
      ...createExtra(row),
    })),
    options,
  );
const listRows = (rows) => rows.map(([x]) => x - 0.5).sort((a, b) => a - b);
const createRange = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);
const getLengths = (sets) => sets.map(({ length }) => length);
const formatDate = (day) => new Date(Date.UTC(2020, 0, 1 + day)).toISOString().slice(0, 10);

/** Expects that no shard trains on its own rows, or on those of a test shard. */
function expectHeldOut({ heldOut, trainingSets }) {
  for (const [index, training] of trainingSets.entries()) {
    const hidden = new Set(listRows([...heldOut[index], ...heldOut.slice(6).flat()]));
    expect(listRows(training).filter((row) => hidden.has(row))).toEqual([]);
  }
}

test("each role trains on the rows of the roles before it", async () => {
  const staged = await stageFiles({ csv: createCsv(0, 1600) }, { split });
  expect(getLengths(staged.trainingSets)).toEqual([800, 800, 1000, 1000, 1000, 1000, 1400, 1400]);
  expectHeldOut(staged);
  const { trainingSets } = await stageFiles({ csv: createCsv(0, 1600) }, { split, holdout: 0.2 });
  expect(trainingSets[2]).toHaveLength(1360);
});

test("small data is cross-validated: every row outside the rollout and test shards is scored once", async () => {
  const staged = await stageFiles({ csv: createCsv(0, 160) }, { split });
  expect(listRows(staged.heldOut.flat())).toEqual(createRange(0, 160));
  expect(getLengths(staged.trainingSets)).toEqual([120, 120, 110, 110, 110, 110, 140, 140]);
  expectHeldOut(staged);
});

test("folds keep groups whole", async () => {
  const csv = createCsv(0, 160, (row) => ({ patient: `p${row % 40}` }));
  const { heldOut, trainingSets } = await stageFiles({ csv }, { split });
  const getPatients = (rows) => new Set(listRows(rows).map((row) => row % 40));
  for (const [index, rows] of heldOut.entries())
    expect(getPatients(rows).isDisjointFrom(getPatients(trainingSets[index]))).toBe(true);
});

test.each([true, false])(
  "by time, with cross_validation %s, a shard trains only on earlier days",
  async (cross_validation) => {
    const getDay = (row) => Math.floor(row / 7);
    const csv = createCsv(0, 160, (row) => ({ date: formatDate(getDay(row)) }));
    const { heldOut, trainingSets } = await stageFiles({ csv }, { split, cross_validation });
    for (const [index, rows] of heldOut.entries())
      expect(getDay(listRows(trainingSets[index]).at(-1))).toBeLessThan(getDay(listRows(rows)[0]));
    expect(trainingSets[5].length > trainingSets[2].length).toBe(cross_validation);
  },
);

test("a rare class is in every shard in the same proportion", async () => {
  const csv = createCsv(0, 1600, (row) => ({ price: row % 50 === 0 ? "fraud" : "legit" }));
  const { heldOut, notes } = await stageFiles({ csv }, { split, metric: "f1", positive: "Fraud" });
  expect(heldOut.map((rows) => rows.filter(([, label]) => label === "0").length)).toEqual(Array(8).fill(2));
  expect(notes).toContain('The F1 score is that of the class "fraud" (dataset.positive).');
});

describe("the user's own files", () => {
  const [train, validation, testFile] = [createCsv(0, 80), createCsv(80, 110), createCsv(110, 130)];

  test("each file fills its role, whatever its delimiter and column order", async () => {
    const reordered = createCsv(110, 130, undefined, { delimiter: ";", columns: ["price", "x"] }).replaceAll(
      ".",
      ",",
    );
    const staged = await stageFiles({ train, validation, test: reordered }, { split });
    expect(listRows(staged.heldOut.slice(2, 6).flat())).toEqual(createRange(80, 110));
    expect(listRows(staged.heldOut.slice(6).flat())).toEqual(createRange(110, 130));
    expect(listRows(staged.trainingSets[2])).toEqual(createRange(0, 80));
    expect(listRows(staged.trainingSets[6])).toEqual(createRange(0, 110));
    expect(staged.warnings).toEqual([]);
    expectHeldOut(staged);
  });

  test("a missing file's shards come from the file before it", async () => {
    const noValidation = await stageFiles({ train, test: testFile }, { split });
    expect(listRows(noValidation.heldOut.slice(0, 6).flat())).toEqual(createRange(0, 80));
    const noTest = await stageFiles({ train, validation }, { split });
    expect(listRows(noTest.heldOut.slice(2).flat())).toEqual(createRange(80, 110));
    for (const staged of [noValidation, noTest]) expectHeldOut(staged);
  });

  test("text labels have one number in all files", async () => {
    const label = (names) => (row) => ({ price: names[row % 2] });
    const files = { train: createCsv(0, 80, label(["b", "c"])), test: createCsv(80, 90, label(["A", "C"])) };
    const { labels, heldOut } = await stageFiles(files, { split, metric: "accuracy" });
    expect(labels).toEqual(["a", "b", "c"]);
    expect(
      new Set(
        heldOut
          .slice(6)
          .flat()
          .map(([, y]) => y),
      ),
    ).toEqual(new Set(["0", "2"]));
  });

  test("rows that repeat an earlier file are left out, with a warning", async () => {
    const { heldOut, warnings } = await stageFiles(
      { train, validation, test: createCsv(105, 130) },
      { split },
    );
    expect(listRows(heldOut.slice(6).flat())).toEqual(createRange(110, 130));
    expect(warnings).toEqual([expect.stringMatching(/^5 of the 25 rows of dataset.test repeat a row of/)]);
  });

  test.each([
    [
      "group",
      "patient",
      (row) => ({ patient: `p${row % 40}` }),
      /20 of the 20 rows of dataset.test have a "patient"/,
    ],
    [
      "time",
      "date",
      (row) => ({ date: formatDate(row % 90) }),
      /10 of the 20 rows of dataset.test are earlier/,
    ],
  ])(
    "a leak by %s is a warning if detected, and an error if stated",
    async (key, name, createExtra, message) => {
      const files = { train: createCsv(0, 80, createExtra), test: createCsv(80, 100, createExtra) };
      expect((await stageFiles(files, { split })).warnings).toEqual([expect.stringMatching(message)]);
      await expect(stageFiles(files, { split, [key]: name })).rejects.toThrow(message);
    },
  );

  test.each([
    [{ train, test: train }, /80 of the 80 rows of dataset.test repeat a row .* different rows/],
    [{ train, test: "x\n1\n" }, /no column "price" among "x"; .* evolve predict/],
    [{ train, test: testFile.replace("x", "z") }, /training column "x" is not among "z", "price"/],
    [{ train, test: "x,price\nlow,1\nhigh,2\n" }, /test.data:2: "low" in "x" is not a number/],
    [{ csv: train, test: testFile }, /name the training file in dataset.train/],
  ])("files that don't fit together are rejected: %#", async (files, message) => {
    await expect(stageFiles(files, { split })).rejects.toThrow(message);
  });
});
