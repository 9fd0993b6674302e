import assert from "node:assert";
import test from "node:test";
import { double } from "../double.mjs";
for (let x = 0; x < 10; x++) test(`doubles ${x}`, () => assert.equal(double(x), 2 * x));
