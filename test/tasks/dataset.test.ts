import { join } from "node:path";
import * as fc from "fast-check";
import Papa from "papaparse";
import { describe, expect, test } from "vitest";
import { loadTask } from "../../src/tasks/task.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { createTempDirectory, useService } from "../support/service.js";
import { stageCsv } from "./dataset-support.js";

const ROWS = [
  ["area", "town", "price"],
  ["1200", "Saint-Étienne", "1464.8"],
  ["108.5", "Lyon; north,\nby the river", "528"],
  ["", "Nice", "-0.25"],
  ["77", 'The "Port"', "1250000.5"],
];
const formatCsv = (rows = ROWS, options = {}) => `${Papa.unparse(rows, { newline: "\n", ...options })}\n`;
const CLEAN = formatCsv();
const formatWithNumbers = (formatValue, options) =>
  formatCsv(
    ROWS.map((row) => row.map((cell) => (/^-?\d/.test(cell) ? formatValue(Number(cell)) : cell))),
    options,
  );
const joinLines = (header, ...rows) => [header, ...rows, ""].join("\n");

test("every row is assigned to the training file or to one shard, depending on the seed", async () => {
  const rows = Array.from({ length: 101 }, (_, x) => [String(x), String(2 * x)]);
  const stageWith = (seed) =>
    stageCsv(formatCsv([["x", "price"], ...rows]), { split: { rollout: 1, gate: 2, test: 2, seed } });
  const staged = await stageWith(7);
  expect(staged.rows).toEqual(rows.toSorted());
  expect(staged.roles).toEqual(["rollout", "gate", "gate", "test", "test"]);
  expect([staged.train, ...staged.heldOut].map(({ length }) => length)).toEqual([51, 10, 10, 10, 10, 10]);
  expect(await stageWith(7)).toEqual(staged);
  expect((await stageWith(8)).heldOut).not.toEqual(staged.heldOut);
});

test("a clean file keeps its values", async () => {
  expect(await stageCsv(CLEAN)).toMatchObject({ header: ROWS[0], rows: ROWS.slice(1).sort() });
});

test.each([
  ["a BOM and CRLF", `\uFEFF${CLEAN.replaceAll("\n", "\r\n")}`],
  ["bare CR", CLEAN.replaceAll("\n", "\r")],
  ["tabs", formatCsv(ROWS, { delimiter: "\t" })],
  ["quotes everywhere", formatCsv(ROWS, { quotes: true })],
  [
    "semicolons and decimal commas",
    formatWithNumbers((value) => value.toLocaleString("de"), { delimiter: ";" }),
  ],
  ["spaces between thousands", formatWithNumbers((value) => value.toLocaleString("fr"), { delimiter: ";" })],
  ["commas between thousands", formatWithNumbers((value) => value.toLocaleString("en"))],
  [
    "an accountant's dollars",
    formatWithNumbers((value) =>
      value.toLocaleString("en", { style: "currency", currency: "USD", currencySign: "accounting" }),
    ),
  ],
  ["percentages", formatWithNumbers((value) => `${Math.round(value * 100)}%`)],
  ["blank rows", formatCsv([[""], ROWS[0], ["", "", ""], ...ROWS.slice(1), [""], [" "]])],
  ["titles that name the target", `Sales\nPredict,price\n\n${CLEAN}`],
  ["a separator line", `sep=;\n${formatCsv(ROWS, { delimiter: ";" })}`],
  ["a repeated header", formatCsv([...ROWS.slice(0, 3), ROWS[0], ...ROWS.slice(3)])],
  ["empty columns", formatCsv(ROWS.map((row) => ["", ...row, "", ""]))],
  ["row numbers", formatCsv(ROWS.map((row, index) => [index ? index - 1 : "", ...row]))],
  ["padded cells", formatCsv(ROWS.map((row) => row.map((cell) => ` ${cell} `)))],
  ["a missing value written as N/A", CLEAN.replace(",Nice", "N/A,Nice")],
])("a file with %s is staged like the clean one", async (_, content) => {
  expect(await stageCsv(content)).toEqual({ ...(await stageCsv(CLEAN)), notes: expect.any(Array) });
});

test("a feature's exponents stay as written, and the target's values are read", async () => {
  const { rows } = await stageCsv(formatWithNumbers((value) => value.toExponential().toUpperCase()));
  expect(rows.map(([area, , price]) => `${area} ${price}`)).toEqual([
    " -0.25",
    "1.085E+2 528",
    "1.2E+3 1464.8",
    "7.7E+1 1250000.5",
  ]);
});

test("the target is found in any letter case, and returned as written in the header", async () => {
  expect(await stageCsv(CLEAN.replace("price", "Price"), { target: "PRICE" })).toMatchObject({
    target: "Price",
  });
});

test("text labels are numbered in sorted order, however they are typed", async () => {
  const staged = await stageCsv(joinLines("x,price", "1,low", "2,High", "3,None", "4,ｈigh."), {
    metric: "accuracy",
  });
  expect(staged.labels).toEqual(["high", "low", "none"]);
  expect(staged.rows.map(([, label]) => label)).toEqual(["1", "0", "2", "0"]);
});

test.each([
  ["0,5", "1500"],
  ["0.5", "1.5"],
])("beside a column that holds %s, 1.500 is %s", async (other, value) => {
  const { rows } = await stageCsv(joinLines("x;price", ...Array(4).fill(`${other};1.500`)));
  expect(rows[0]).toEqual(["0.5", value]);
});

const numericRows = Array.from({ length: 20 }, (_, row) => `${row},1`);
test.each([
  [
    "no such target",
    CLEAN,
    /:1: no header has a column "cost" .* "area", "town", "price"/,
    { target: "cost" },
  ],
  ["no content", "\n", /is empty/],
  ["too few rows", CLEAN, /has 4 rows, and 2 shards need 8; add rows/, { split: { gate: 2 } }],
  ["another encoding", Buffer.from(CLEAN, "latin1"), /save it as UTF-8/],
  ["a short row", `${CLEAN}Source: us\n`, /:7: the row "Source: us" .* remove it/],
  ["unquoted decimal commas", `${CLEAN}1,Nice,2,5\n`, /:7: the row "1,Nice,2,5" has 4 cells .* in quotes/],
  ["an open quote", `${CLEAN}1,"Nice,2\n3,Lyon,4\n`, /:7: the row has a quote that is not closed/],
  ["a row of totals", `${CLEAN}Total,,1251993\n`, /:7: the row "Total" appears to be a summary/],
  ["a repeated name", CLEAN.replace("town", "area"), /:1: column 2 repeats the name "area"/],
  ["an unnamed column", CLEAN.replace("town", ""), /:1: column 2 has no name/],
  ["a sign within a number", `${CLEAN}1,Nice,5€20\n`, /:7: "5€20" in "price" is not a number/],
  ["text in the target", `${CLEAN}1,Nice,ask\n`, /:7: "ask" in "price" is not a number; .* accuracy/],
  [
    "a non-numeric cell among numbers",
    joinLines("x,price", ...numericRows, "12 kg,1"),
    /:22: "12 kg" in "x" is not a number; correct/,
  ],
  [
    "two decimal separators",
    joinLines("x;price", "1;1,5", "2;2.5", "3;1", "4;1"),
    /:3: .*"2.5".*"1,5"; use one decimal/,
  ],
  [
    "an ambiguous number",
    joinLines("x;price", "1;5", "2;1.500", "3;1", "4;1"),
    /:3: "1.500" .* may be 1.5 or 1500/,
  ],
  ["quantities for accuracy", CLEAN, /:2: "1464.8" in "price" is not a class/, { metric: "accuracy" }],
])("a file with %s is rejected, with the cause", async (_, content, message, spec = {}) => {
  await expect(stageCsv(content, spec)).rejects.toThrow(message);
});

test("numbers and text survive any delimiter, line end and decimal separator", async () => {
  const number = fc.double({ noNaN: true, noDefaultInfinity: true }).map(String);
  const text = fc.string({ unit: fc.constantFrom(...'a,;\t|"\né ') }).map((inner) => `t${inner}t`);
  const rowArrays = fc.array(fc.tuple(text, number), { minLength: 3, maxLength: 9 });
  const [delimiters, newlines, separators] = [
    [",", ";", "\t", "|"],
    ["\n", "\r\n"],
    [".", ","],
  ].map((all) => fc.constantFrom(...all));
  const property = fc.property(
    rowArrays,
    delimiters,
    newlines,
    separators,
    async (generated, delimiter, newline, separator) => {
      const rows = [["t", "0.5"], ...generated];
      const formatted = rows.map(([name, value]) => [name, value.replace(".", separator)]);
      const staged = await stageCsv(formatCsv([["name", "price"], ...formatted], { delimiter, newline }));
      expect(staged.rows).toEqual(rows.toSorted());
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 100 });
});

describe("a task directory", () => {
  const service = useService();

  test("the tuner improves the house-prices example on held-out rows", async () => {
    const { request } = await loadTask(join(PACKAGE_ROOT, "examples/house-prices"), createTempDirectory());
    const { finished } = await service.run({ ...request, expansions: 30, options: { proposer: "tuner" } });
    expect(finished.bestTestScore).toBeGreaterThan(finished.seedTestScore);
  });
});
