import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { LineReader } from "../../src/storage/line-reader.js";
import { createTempDirectory } from "../support/service.js";

test("every complete line is read once at any chunk size, and an unterminated one never", () => {
  const path = join(createTempDirectory(), "log.ndjson");
  const line = fc.string({ unit: "grapheme", maxLength: 40, size: "max" });
  const property = fc.property(
    fc.array(line),
    line,
    fc.integer({ min: 1, max: 64 }),
    (expected, tail, chunkBytes) => {
      const complete = expected.map((text) => `${text}\n`).join("");
      writeFileSync(path, complete + tail);
      using reader = new LineReader(path);
      const actual = [];
      let offset = 0;
      for (;;) {
        const { lines, end } = reader.readLines(offset, Buffer.byteLength(complete + tail), chunkBytes);
        if (lines.length === 0) break;
        actual.push(...lines);
        offset = end;
      }
      expect(actual).toEqual(expected);
      expect([offset, reader.findLastLineEnd()]).toEqual(Array(2).fill(Buffer.byteLength(complete)));
    },
  );
  fc.assert(property, { seed: 1 });
});
