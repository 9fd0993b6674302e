import { expect, test } from "vitest";
import { describeFailureCause } from "../../src/client/failure-cause.js";

const formatTraceback = (end) =>
  `TypeError at candidate.py:3\nTraceback (most recent call last):\n  File "candidate.py", line 3\n${end}`;

test.each([
  ["The model answered HTTP 413: too large", "The model answered HTTP 502: too large"],
  ["TypeError at candidate.js:2\nx is not a function", "TypeError at candidate.js:2\nx is not iterable"],
  [
    formatTraceback("TypeError: unhashable type: 'list'"),
    formatTraceback("TypeError: 'int' is not callable"),
  ],
  ["The build failed.\nerror[E0308]: mismatched types", "The build failed.\nerror[E0502]: cannot borrow"],
])("%j and %j have different causes", (first, second) => {
  expect(describeFailureCause(first).key).not.toBe(describeFailureCause(second).key);
});

test.each([
  [
    "Error at candidate.js:2\nindex 7 at 0x1f",
    "Error at candidate.js:9\nindex 12 at 0xab",
    "Error: index 7 at 0x1f",
  ],
  ["Timed out after 1.5 s.\nsome output", "Timed out after 3 s.\nother output", "Timed out after 1.5 s."],
])("%j and %j have the cause %j", (first, second, reason) => {
  expect(describeFailureCause(first)).toEqual({ reason, key: describeFailureCause(second).key });
});
