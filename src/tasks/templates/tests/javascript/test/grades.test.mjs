import assert from "node:assert/strict";
import { test } from "node:test";
import { letter } from "../grades.mjs";

// Many small tests make the score improve gradually.
for (let mark = 0; mark <= 100; mark++) {
  test(`the letter for ${mark}`, () => assert.equal(letter(mark), "FFFFFFDCBAA"[Math.floor(mark / 10)]));
}
