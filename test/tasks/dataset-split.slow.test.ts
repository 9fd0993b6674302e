import { join } from "node:path";
import * as fc from "fast-check";
import Papa from "papaparse";
import { describe, expect, test } from "vitest";
import { Cells } from "../../src/domains/dataset/cells.js";
import { createPythonPermutation } from "../../src/domains/splits.js";
import { SplitChoiceError } from "../../src/tasks/split/choices.js";
import { parseDate } from "../../src/tasks/split/dates.js";
import { groupEqualRows } from "../../src/tasks/split/row-groups.js";
import { DataFileError } from "../../src/tasks/table/table.js";
import { loadTask } from "../../src/tasks/task.js";
import { createDatasetFiles, createDatasetRequest } from "../domains/dataset-support.js";
import { createTempDirectory, useService } from "../support/service.js";
import { stageCsv } from "./dataset-support.js";

const service = useService();
const DAY_MS = 86_400_000;
const SPLIT = { rollout: 2, gate: 4, test: 2 };

/** A deterministic pseudo-random integer below `limit`. */
const getNoise = (row, stream = 0, limit = 100_000) =>
  Math.floor((Math.abs(Math.sin(row * 12.9898 + stream * 78.233) * 43758.5453) % 1) * limit);
const getDate = (day) => new Date(Date.UTC(2023, 0, 1) + day * DAY_MS);
const formatIsoDate = (day) => getDate(day).toISOString().slice(0, 10);
const formatLocalDate = (locale, options) => {
  const format = new Intl.DateTimeFormat(locale, { ...options, timeZone: "UTC" });
  return (day) => format.format(getDate(day));
};
const formatUuid = (row) =>
  `${(0x10000000 + getNoise(row, 5) * 1000 + row).toString(16)}-5f2a-4c1b-9d3e-0a1b2c3d4e5f`;
const createRows = (length, createRow) => Array.from({ length }, (_, row) => createRow(row));
const shuffleRows = (rows) => createPythonPermutation(rows.length, 99).map((row) => rows[row]);
const stageRows = (rows, spec = {}) => stageCsv(Papa.unparse(rows), { split: SPLIT, ...spec });
const getColumn = ({ header }, rows, name) => rows.map((row) => row[header.indexOf(name)]);

/** Expects that no value of the column is in two files. */
function expectDisjoint(staged, name) {
  const sets = [staged.train, ...staged.heldOut].map((rows) => new Set(getColumn(staged, rows, name)));
  expect(sets.reduce((sum, { size }) => sum + size, 0)).toBe(sets.reduce((a, b) => a.union(b)).size);
}

/** Expects the plain seeded shuffle of `rows`, with all their columns. */
function expectPlainShuffle(staged, rows) {
  const cells = createPythonPermutation(rows.length, 0).map((row) => Object.values(rows[row]).map(String));
  expect([...staged.heldOut.flat(), ...staged.train]).toEqual(cells);
  expect(staged.heldOut.map(({ length }) => length)).toEqual(Array(8).fill(Math.floor(rows.length / 16)));
}

describe("duplicates", () => {
  const createCopies = (createExtra) =>
    createRows(600, (row) => ({
      x: getNoise(row % 150, 1, 1e9),
      price: getNoise(row % 150),
      ...createExtra(row),
    }));

  test.each([
    ["exact copies", () => ({})],
    ["copies with their own ids", (row) => ({ id: row + 1 })],
    ["copies with their own UUIDs", (row) => ({ ref: formatUuid(row) })],
    ["copies of the id too", (row) => ({ index: row % 150 })],
    ["copies with slightly different targets", (row) => ({ price: getNoise(row % 150) + row / 100 })],
  ])("%s stay in one file", async (_, createExtra) => {
    const staged = await stageRows(createCopies(createExtra));
    expectDisjoint(staged, "x");
    expect([staged.header, staged.rows.length]).toEqual([["x", "price"], 600]);
    expect(staged.train.length).toBeGreaterThanOrEqual(296);
    expect(staged.notes.at(-1)).toMatch(/^450 rows repeat another, and equal rows stay/);
  });

  test("copies that differ in a free-text column stay in one file", async () => {
    const staged = await stageRows(createCopies((row) => ({ remark: `entry ${row} of ${row % 7}` })));
    expectDisjoint(staged, "x");
    expect(staged.header).toContain("remark");
  });

  test("copies with a binary target stay in one file", async () => {
    const rows = createCopies((row) => ({ price: getNoise(row % 150, 2, 2) }));
    expectDisjoint(await stageRows(rows, { metric: "accuracy" }), "x");
  });

  test("a later copy of a training row is not used", async () => {
    const rows = createRows(400, (row) => {
      const original = row >= 300 ? row - 300 : row;
      return { date: formatIsoDate(row), x: getNoise(original, 1, 1e9), price: getNoise(original) };
    });
    const staged = await stageRows(rows);
    expectDisjoint(staged, "x");
    expect(staged.heldOut.flat()).toHaveLength(100);
  });

  test("categories that repeat by chance are shuffled, unless the task says that they are copies", async () => {
    const rows = createRows(400, (row) => ({ town: `t${getNoise(row, 1, 30)}`, price: getNoise(row, 2, 2) }));
    expectPlainShuffle(await stageRows(rows), rows);
    const { train, heldOut } = await stageRows(rows, { duplicates: true });
    expect(new Set(train.map(String)).intersection(new Set(heldOut.flat().map(String))).size).toBe(0);
  });

  test("equal rows are found exactly", async () => {
    const cell = fc.constantFrom("", "a", "b", "ab", "1", "\0");
    const property = fc.property(
      fc.array(fc.tuple(cell, cell), { minLength: 1, maxLength: 70, size: "max" }),
      (rows) => {
        const keys = rows.map((row) => JSON.stringify(row));
        const columns = [0, 1].map((index) => ({
          name: "",
          cells: new Cells(rows.length, (row) => rows[row][index]),
        }));
        expect([...groupEqualRows(columns)]).toEqual(keys.map((key) => keys.indexOf(key)));
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });
});

describe("row identifiers", () => {
  const createTable = (name, getCell) =>
    createRows(160, (row) => ({ [name]: getCell(row), x: getNoise(row, 1), price: getNoise(row) }));

  test.each([
    ["id", (row) => 7 * row],
    ["PassengerId", (row) => 1000 - row],
    ["Invoice No.", (row) => (row === 5 ? "C5" : 3 * row)],
    ["Unnamed: 0", (row) => 2 * row],
    ["", (row) => (row * 37) % 161],
    ["k", (row) => row + 1],
    ["ticket", (row) => 5000 - row],
    ["token", formatUuid],
    ["image", (row) => `img_${3 * row}.png`],
    ["serie", (row) => String(row).padStart(5, "0")],
  ])("the column %j is withheld, and the log says so", async (name, getCell) => {
    const staged = await stageRows(createTable(name, getCell));
    expect(staged.header).toEqual(["x", "price"]);
    expect(staged.notes).toEqual([expect.stringMatching(`withheld from candidates: "${name}`)]);
  });

  test.each([
    ["area", (row) => 30 + 3 * row],
    ["temperature", (row) => row - 40],
    ["population", (row) => 9e8 + getNoise(row, 3, 1e9)],
    ["heat_index", (row) => getNoise(row, 3)],
    ["index", (row) => row + 0.5],
    ["key", (row) => row % 12],
    ["category_id", (row) => row % 40],
    ["customer", (row) => ["new", "returning"][row % 2]],
    ["review", (row) => `good for ${row} days, ${row % 3} stars`],
    ["weight", (row) => `${row}kg`],
    ["year_built", (row) => 1850 + row],
    ["birth_date", formatIsoDate],
    ["month", (row) => (row % 12) + 1],
    ["time", (row) => getNoise(row, 3)],
    ["release", (row) => `1.${(row % 9) + 1}.${10 + (row % 7)}`],
  ])("the feature %s gets the plain shuffle", async (name, getCell) => {
    const rows = createTable(name, getCell);
    const staged = await stageRows(rows);
    expectPlainShuffle(staged, rows);
    expect(staged.notes).toEqual([]);
  });

  test("a counter that is the only feature is kept", async () => {
    const rows = createRows(160, (row) => ({ n: row, price: row * row }));
    expectPlainShuffle(await stageRows(rows), rows);
  });

  test("dataset.id replaces the detection", async () => {
    const rows = createTable("id", (row) => row);
    expectPlainShuffle(await stageRows(rows, { id: false }), rows);
    expect((await stageRows(rows, { id: "X" })).header).toEqual(["id", "price"]);
  });

  test("in a file sorted by the target, repeating the seeded shuffle does not recover a row's position", async () => {
    const { heldOut } = await stageRows(createRows(160, (row) => ({ x: getNoise(row), price: row })));
    const positions = heldOut.flat().map(([, price]) => Number(price));
    const seeded = createPythonPermutation(160, 0).slice(0, 80);
    expect(positions.toSorted()).toEqual(seeded.toSorted());
    expect(positions.filter((position, index) => position === seeded[index]).length).toBeLessThan(20);
  });
});

describe("time", () => {
  /** The price is the row's position in time. */
  function expectChronological({ train, heldOut }) {
    const prices = [...train, ...heldOut.flat()].map((row) => Number(row.at(-1)));
    expect(prices).toEqual([...prices.keys()]);
  }

  test.each([
    ["date", formatIsoDate],
    ["", formatIsoDate],
    ["when", (day) => getDate(day / 24).toISOString()],
    ["when", (day) => getDate(day / 24).toUTCString()],
    ["sold", formatLocalDate("en-US")],
    ["sold", formatLocalDate("en-GB")],
    ["sold", formatLocalDate("en-US", { dateStyle: "short" })],
    ["sold", formatLocalDate("de", { dateStyle: "long" })],
    ["sold", formatLocalDate("de")],
    ["sold", formatLocalDate("en-US", { dateStyle: "full" })],
    ["sold", (day) => formatLocalDate("en-US", { dateStyle: "medium", timeStyle: "short" })(day / 4)],
    ["period", (row) => `${1950 + Math.floor(row / 4)}-Q${(row % 4) + 1}`],
    ["month", (row) => `${2000 + Math.floor(row / 12)}-${(row % 12) + 1}`],
    ["date", (day) => formatIsoDate(day).replaceAll("-", "")],
    ["Date", (day) => 45_000 + day],
    ["Year", (row) => 1850 + row],
    ["created_at", (day) => getDate(day).getTime() / 1000],
    ["ts", (day) => getDate(day).getTime()],
    ["day", (row) => row + 1],
  ])("a shuffled file is split by the column %j (%#)", async (name, formatTime) => {
    const staged = await stageRows(
      shuffleRows(createRows(128, (row) => ({ [name]: formatTime(row), price: row }))),
    );
    expectChronological(staged);
    expect(staged.notes).toEqual([
      expect.stringMatching(/^The split is by time, .* the earliest 64 of 128 rows/),
    ]);
  });

  test("a year is subdivided by a month", async () => {
    const getMonth = (row) => formatLocalDate("en", { month: "short" })(31 * (row % 12));
    const rows = createRows(96, (row) => ({
      month: getMonth(row),
      year: 2000 + Math.floor(row / 12),
      price: row,
    }));
    expectChronological(await stageRows(shuffleRows(rows)));
  });

  test("rows of one time are all for training or all held out", async () => {
    const staged = await stageRows(
      createRows(90, (row) => ({ year: 2020 + (row % 3), price: getNoise(row) })),
    );
    expect(new Set(getColumn(staged, staged.train, "year"))).toEqual(new Set(["2020"]));
    expect(getColumn(staged, staged.heldOut.flat(), "year")).not.toContain("2020");
  });

  test("dataset.time selects the row order, or no time", async () => {
    expectChronological(
      await stageRows(
        createRows(64, (row) => ({ x: getNoise(row), price: row })),
        { time: true },
      ),
    );
    const rows = createRows(64, (row) => ({ date: formatIsoDate(row), price: getNoise(row) }));
    expectPlainShuffle(await stageRows(rows, { time: false }), rows);
  });

  test("ambiguous dates need dataset.date_order", async () => {
    const rows = shuffleRows(
      createRows(48, (row) => ({ sold: `${(row % 12) + 1}/${Math.floor(row / 12) + 1}/2024`, price: row })),
    );
    await expect(stageRows(rows)).rejects.toThrow(/set dataset.date_order to dmy or mdy/);
    expectChronological(await stageRows(rows, { date_order: "dmy" }));
  });

  test("an unreadable date is reported with its line", async () => {
    const rows = createRows(48, (row) => ({
      date: row === 7 ? "last week" : formatIsoDate(row),
      price: row,
    }));
    await expect(stageRows(rows)).rejects.toThrow(/:9: "last week" in "date" is not a date/);
  });

  test("no test row has another's target as a lag feature", async () => {
    const getPrice = (row) => getNoise(row, 0, 1e9);
    const rows = createRows(200, (row) => ({
      date: formatIsoDate(row),
      previous: getPrice(row - 1),
      weekly: getPrice(row - 7),
      price: getPrice(row),
    }));
    const heldOut = (await stageRows(rows)).heldOut.flat();
    const features = new Set(heldOut.flatMap((row) => row.slice(1, 3)));
    expect(heldOut).toHaveLength(50);
    expect(heldOut.filter((row) => features.has(row[3]))).toEqual([]);
  });

  test.each([
    ["2024-03-05 14:30:00+02:00", "2024-03-05T12:30Z"],
    ["2024-03-05 14:30", "2024-03-05T14:30Z"],
    ["5/3/24 12:15 AM", "2024-03-05T00:15Z"],
    ["5-Mar-24", "2024-03-05"],
    ["March 5th, 2024 at 2:30 p.m. EST", "2024-03-05T14:30Z"],
    ["Tue Mar 05 14:30:00 UTC 2024", "2024-03-05T14:30Z"],
    ["5 de marzo de 2024", "2024-03-05"],
    ["2024年3月5日", "2024-03-05"],
    ["Mar-99", "1999-03-01"],
    ["Q2 2024", "2024-04-01"],
  ])("%s is %s", (cell, expected) => {
    expect(parseDate(cell, "dmy")).toBe(Date.parse(expected));
  });
});

describe("groups", () => {
  /** The price identifies the entity. */
  const createVisits = (name, count, createExtra = (_row) => ({})) =>
    createRows(300, (row) => ({
      [name]: row % count,
      ...createExtra(row),
      x: getNoise(row, 1),
      price: 7 * (row % count),
    }));

  test.each(["patient_id", "UserID", "subject", "customer no", "store_id", "id"])(
    "the rows of one %s stay in one file",
    async (name) => {
      const staged = await stageRows(createVisits(name, 50));
      expectDisjoint(staged, "price");
      expect([staged.header, staged.rows.length]).toEqual([["x", "price"], 300]);
      expect(staged.notes).toEqual([
        expect.stringContaining(`same "${name}" stay on one side of the split, as 50 groups`),
      ]);
    },
  );

  test("of two crossed ids, the entity is the group and the other is a feature", async () => {
    const staged = await stageRows(createVisits("user_id", 50, (row) => ({ item_id: row % 23 })));
    expectDisjoint(staged, "price");
    expect(staged.header).toEqual(["item_id", "x", "price"]);
  });

  test("dataset.group replaces the detection", async () => {
    expectDisjoint(await stageRows(createVisits("farm", 50), { group: "farm" }), "price");
    expect((await stageRows(createVisits("patient", 50), { group: false })).header).toContain("patient");
  });

  test("too few groups are rejected", async () => {
    await expect(stageRows(createVisits("patient", 6))).rejects.toThrow(
      /6 groups by "patient" can't fill 8 shards/,
    );
  });

  test("with both a time and groups, the task must choose", async () => {
    const rows = createVisits("store_id", 30, (row) => ({ date: formatIsoDate(Math.floor(row / 30)) }));
    await expect(stageRows(rows)).rejects.toThrow(
      /set dataset.time to "date"; .* set dataset.group to "store_id"/,
    );
    expectDisjoint(await stageRows(rows, { group: "store_id" }), "price");
    const byTime = await stageRows(rows, { time: "date" });
    expect([byTime.header[0], byTime.train.at(-1)[1]]).toEqual(["store_id", "2023-01-05"]);
  });
});

test("any table is staged with each row at most once, or rejected with a reason", async () => {
  const generators = [
    (row) => row,
    (row) => row % 7,
    (row) => Math.floor(row / 3),
    (row) => (row % 5 ? getNoise(row) / 8 : ""),
    (row) => (row % 9 ? formatIsoDate(row % 40) : "NA"),
    (row) => `${(row % 12) + 1}/${(row % 5) + 1}/24`,
    (row) => ["01067", "1.10", "1.1", "1E5", '"', "a,b\n", "-", "1,5"][row % 8],
    (row) => 1990 + (row % 4),
    formatUuid,
    () => "",
  ];
  const name = fc.constantFrom("id", "user", "date", "year", "month", "t", "x", "index", "", "__proto__");
  const columns = fc.uniqueArray(fc.tuple(name, fc.constantFrom(...generators)), {
    minLength: 1,
    maxLength: 3,
    selector: ([each]) => each,
  });
  let stagedCount = 0;
  const property = fc.property(columns, fc.integer({ min: 8, max: 70 }), async (specs, length) => {
    const rows = createRows(length, (row) => [...specs.map(([, generate]) => generate(row)), row]);
    const staged = await stageRows([[...specs.map(([each]) => each), "price"], ...rows], {
      split: { test: 1 },
    }).catch((error) => {
      if (!(error instanceof SplitChoiceError || error instanceof DataFileError)) throw error;
    });
    if (!staged) return;
    stagedCount++;
    expect(new Set(staged.rows.map((row) => row.at(-1))).size).toBe(staged.rows.length);
    expect(staged.rows.length === length || staged.notes.some((note) => note.includes("not used"))).toBe(
      true,
    );
    expect(Math.min(staged.train.length + 1, ...staged.heldOut.map((shard) => shard.length))).toBeGreaterThan(
      1,
    );
    expect(staged.rows.every((row) => row.length === staged.header.length)).toBe(true);
  });
  await fc.assert(property, { seed: 1, numRuns: 150 });
  expect(stagedCount).toBeGreaterThan(75);
});

describe("a run", () => {
  const SEEDS = {
    "seed.js":
      "export function trainAndPredict(train) { throw new Error(JSON.stringify(Object.values(train[0]).slice(0, 5))); }",
    "seed.py": "def train_and_predict(train, test):\n    raise ValueError(open(train).readlines()[1])\n",
  };
  const loadRequest = async (rows, seed, keys = "") => {
    const directory = createTempDirectory({
      ...SEEDS,
      "data.csv": Papa.unparse(rows),
      "evolve.yaml": `seed: ${seed}\ndataset:\n  csv: data.csv\n  target: price\n  ${keys}`,
    });
    const { request } = await loadTask(join(directory, "evolve.yaml"), createTempDirectory());
    return { ...request, expansions: 1, options: { proposer: "tuner" } };
  };
  const codeRows = createRows(40, (row) => ({
    id: row,
    zip: "01067",
    version: "1.10",
    batch: "1E5",
    cost: "2.50",
    n: "007",
    price: getNoise(row),
  }));

  test.each([
    ["seed.js", '["01067","1.10","1E5",2.5,7]'],
    ["seed.py", "01067,1.10,1E5,2.50,007,"],
  ])("logs the decisions, and %s gets codes as written", async (seed, expected) => {
    const { log } = await service.run(await loadRequest(codeRows, seed, "types: { n: number }"));
    expect(log).toContain('Row identifiers are withheld from candidates: "id"');
    expect(log).toContain(expected);
  });

  test("an unknown column is reported at its key", async () => {
    await expect(loadRequest(codeRows, "seed.js", "group: farm")).rejects.toThrow(
      /evolve.yaml:5: dataset.group names "farm"; use one of "id", "zip"/,
    );
  });
});

test("staged shards that share rows with their training file get a warning", async () => {
  const files = {
    ...createDatasetFiles(),
    "score/train.csv": "id,x,kind,y\n1,201,a,402\n2,202,a,0\n3,401,a,802\n4,101,a,202\n",
  };
  const run = (fields) =>
    service.run(
      createDatasetRequest("javascript", { expansions: 1, options: { proposer: "tuner" }, ...fields }),
    );
  const { getEvents } = await run({ dataset_dir: createTempDirectory(files) });
  expect(getEvents("log")).toContainEqual(
    expect.objectContaining({
      level: "warn",
      message: expect.stringMatching(/^2 of 6 gate and test rows are also in score\/train.csv/),
    }),
  );
  expect((await run({})).log).not.toContain("are also in");
});

describe("a candidate that returns the nearest training row's target", () => {
  const NEAREST_ROW_PROGRAM = `export function trainAndPredict(train, test) {
  const toNumber = (row) => Object.values(row).map((value) => (typeof value === "string" ? Date.parse(value) : value))[0];
  const keys = train.map(toNumber);
  return test.map((row) => {
    const distances = keys.map((key) => Math.abs(key - toNumber(row)));
    return train[distances.indexOf(Math.min(...distances))].price;
  });
}`;
  const getWalkPosition = (row) =>
    createRows(row, (step) => getNoise(step, 0, 201) - 100).reduce((a, b) => a + b, 0);

  test.each([
    [
      "duplicates",
      createRows(600, (row) => ({ x: getNoise(row % 150, 1, 1e9), price: getNoise(row % 150) })),
    ],
    ["id", createRows(600, (row) => ({ id: row, x: getNoise(row, 1), price: row }))],
    [
      "time",
      createRows(600, (row) => ({
        date: formatIsoDate(row),
        price: getWalkPosition(row),
      })),
    ],
    [
      "group",
      createRows(600, (row) => ({ patient: row % 100, x: getNoise(row, 1), price: getNoise(row % 100) })),
    ],
  ])("scores well only with dataset.%s set to false", async (key, rows) => {
    const getError = async (keys) => {
      const directory = createTempDirectory({
        "seed.js": NEAREST_ROW_PROGRAM,
        "data.csv": Papa.unparse(rows),
        "evolve.yaml": `seed: seed.js\ndataset: { csv: data.csv, target: price, ${keys} }`,
      });
      const { request } = await loadTask(directory, createTempDirectory());
      const { getEvents } = await service.run({ ...request, expansions: 1, options: { proposer: "tuner" } });
      return -getEvents("seeded")[0].baselineScore;
    };
    expect(await getError("")).toBeGreaterThan(2 * (await getError(`${key}: false`)));
  });
});
