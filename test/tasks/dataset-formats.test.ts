import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { stageCsv } from "./dataset-support.js";

const readVector = (name) => readFileSync(new URL(`../vectors/datasets/${name}`, import.meta.url));
const ALL_COLUMNS = { id: false, time: false };

test.each(["snappy", "gzip", "zstd", "brotli", "lz4", "row-groups"])(
  "%s.parquet is staged like the CSV file that pandas writes for its frame",
  async (name) => {
    const staged = await stageCsv(readVector(`${name}.parquet`), ALL_COLUMNS);
    expect(staged).toEqual(await stageCsv(readVector("table.csv"), ALL_COLUMNS));
    expect([staged.rows.length, staged.header.length]).toEqual([11, 12]);
  },
);

test("a named index that pandas stores as a range is a column", async () => {
  const { header, rows } = await stageCsv(readVector("range-index.parquet"), ALL_COLUMNS);
  expect([header, rows[0]]).toEqual([
    ["id", "count", "price"],
    ["100", "0", "0.1"],
  ]);
});

test("a gzipped file is staged like its content", async () => {
  expect(await stageCsv(gzipSync(readVector("table.csv")))).toEqual(await stageCsv(readVector("table.csv")));
});

test("a file of many chunks keeps its rows, and an error names its line", async () => {
  const lines = Array.from({ length: 3000 }, (_, row) => `"é€\r\n${row}",${row}\r\n`);
  const text = `name,price\r\n${lines.join("")}`;
  const expected = lines.map((_, row) => [`é€\n${row}`, String(row)]).sort();
  expect((await stageCsv(text, ALL_COLUMNS)).rows).toEqual(expected);
  await expect(stageCsv(`${text}\r\nlast,ask\r\n`)).rejects.toThrow(/:6003: "ask" in "price"/);
});

test.each(["BMI", "MZ", "ID3", "PAR1", "[kg]"])("a header that starts with %s is CSV", async (name) => {
  expect((await stageCsv(`${name},price\n5,1\n3,2\n9,3\n4,4\n`)).header).toEqual([name, "price"]);
});

test.each([
  [/an Excel workbook \(xlsx\); save its table as CSV or Parquet/, readVector("table.xlsx")],
  [/\(xls\)/, Buffer.from("d0cf11e0a1b11ae1".padEnd(1024, "0"), "hex")],
  [/a zip archive/, readVector("table.zip")],
  [/a Feather/, readVector("table.feather")],
  [/an SQLite database/, readVector("table.sqlite")],
  [/a Python pickle/, Buffer.from("80049505000000000000005d944b01612e", "hex")],
  [/a JSON file/, '[{"x": 1, "price": 2}]'],
  [/a JSON file/, gzipSync('{"x": 1, "price": 2}\n{"x": 2, "price": 3}\n')],
  [/a corrupted gzip file/, gzipSync(readVector("table.csv")).subarray(0, 200)],
  [/can't be read as Parquet/, readVector("snappy.parquet").subarray(0, 2000)],
  [/"tags" has lists or structs/, readVector("nested.parquet")],
  [/is not UTF-8/, Buffer.from("\ufeffx,price\n1,2\n", "utf16le")],
])("another format is rejected with %s", async (message, content) => {
  await expect(stageCsv(content)).rejects.toThrow(message);
});

test.each([
  ["rmse", ["1", "2", "", "n/a", "None", "3", "4"], 3],
  ["accuracy", ["low", "None", "", "NA", "?", "low", "high"], 3],
])("with %s, rows without a target are left out and counted", async (metric, targets, count) => {
  const { rows, notes } = await stageCsv(`x,price\n${targets.map((y, x) => `${x},${y}\n`).join("")}`, {
    metric,
  });
  expect(rows.map(([x]) => x)).toEqual(["0", "1", "5", "6"]);
  expect(notes[0]).toBe(`${count} of the 7 rows of dataset.csv have no "price", and are left out.`);
});
