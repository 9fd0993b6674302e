import * as fc from "fast-check";
import Papa from "papaparse";
import { expect, it } from "vitest";
import { formatCsv, visitCsvRecords } from "../../src/domains/dataset/csv.js";

it("writes the bytes that Papa Parse does, on which the hashes of staged data depend", async () => {
  const cell = fc.string({ unit: fc.constantFrom(...'a1 ,"\n\r\t\ufeff='), maxLength: 3 });
  const tables = fc
    .integer({ min: 1, max: 3 })
    .chain((width) => fc.array(fc.array(cell, { minLength: width, maxLength: width }), { minLength: 1 }));
  await fc.assert(
    fc.property(tables, (records) => {
      const quotes = (text) => text === "" && records[0].length === 1;
      expect(formatCsv(records)).toBe(`${Papa.unparse(records, { newline: "\n", quotes })}\n`);
    }),
    { seed: 1, numRuns: 500 },
  );
});

it("reads the same records and lines however the text is divided into chunks", () => {
  const readRecords = (chunks) => {
    const records = [];
    visitCsvRecords(chunks, { delimiter: "," }, (record) => records.push(record));
    return records;
  };
  const chunk = fc.string({ unit: fc.constantFrom(...'aa,"\n\n \ufeff'), maxLength: 6 });
  fc.assert(
    fc.property(fc.array(chunk), (chunks) => {
      expect(readRecords(chunks)).toEqual(readRecords([chunks.join("")]));
    }),
    { seed: 1, numRuns: 1000 },
  );
});
