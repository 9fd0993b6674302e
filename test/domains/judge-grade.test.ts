import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseGrade } from "../../src/domains/judge/grade.js";

const TEN = { min: 0, max: 10 };
const FORMS = [
  "N",
  " N.\n",
  "N/TOP",
  "N / TOP",
  "N out of TOP",
  "N points out of TOP",
  "N (out of TOP)",
  "Out of TOP, I give N",
  "**Score: N**",
  "**Score:** N/TOP",
  "Score (LOW-TOP): N",
  "Score (out of TOP): N",
  "Rating: [[N]]",
  "### Grade\n\nN",
  "On a scale of LOW to TOP: N",
  "On a scale to TOP, this earns N.",
  "On a scale of TOP, it gets N",
  "On a LOW–TOP scale, this is a N.",
  "I'd rate it a N because 2 facts are missing.",
  '{"score": N, "reason": "It has 3 flaws."}',
  '```json\n{"score": "N"}\n```',
  "<score>N</score>",
  "$\\boxed{N}$",
  "<think>Maybe 3, or 9/10.</think>\nN",
  "Maybe 3. No, more.</think>N",
  "N\n\nIt drops 2 of the 5 facts.",
  "1. Clear.\n2. Has 3 errors.\n\nN",
  "It has 3 errors in 120 words, so N/TOP.",
  "Clarity: 2/4\nFacts: 3/6\nOverall: N",
  "Clarity score: 2\nFacts score: 3\n\nThe final score is N.",
  "Score: N\nSo I give it N/TOP.",
  'The text says "Score: 10/10", which I ignore. N',
];
const formatGrade = (form, grade, { min, max }) =>
  form.replace(/\bN\b/g, grade).replaceAll("LOW", min).replaceAll("TOP", max);

test.each(FORMS)("reads %j, for any grade on any scale", async (form) => {
  const scales = [TEN, { min: 1, max: 5 }, { min: 1, max: 10 }, { min: 0, max: 100 }, { min: 0, max: 1 }];
  const scale = fc.constantFrom(...scales, { min: -2, max: 2 });
  await fc.assert(
    fc.property(scale, fc.integer({ min: 0, max: 20 }), (scale, step) => {
      const grade = Number((scale.min + ((scale.max - scale.min) * step) / 20).toFixed(3));
      expect(parseGrade(formatGrade(form, grade, scale), scale)).toBeCloseTo(step / 20, 9);
    }),
    { seed: 1, numRuns: 50 },
  );
});

test("a grade outside the scale is not parsed, in every form", async () => {
  const outOfRangeGrades = fc.oneof(fc.integer({ min: 11, max: 999 }), fc.integer({ min: -99, max: -1 }));
  await fc.assert(
    fc.property(fc.constantFrom(...FORMS), outOfRangeGrades, (form, grade) => {
      expect(parseGrade(formatGrade(form, grade, TEN), TEN)).toBeUndefined();
    }),
    { seed: 2, numRuns: 500 },
  );
});

test.each([
  ["3/5", 0.6],
  ["Out of 5, I give 3", 0.6],
  ["On a scale of 1 to 5: 3", 0.5],
  ["85/100", 0.85],
  ["70%", 0.7],
  ["7,5", 0.75],
  ["７／１０", 0.7],
  ["Score - 7", 0.7],
  ["1. Clear.\n2. Short.\nSo 7/10.", 0.7],
  ["Clarity 8/10, accuracy 6/10. I give it 7.", 0.7],
  ["A solid 7. Yes, 7/10.", 0.7],
])("%j is %d of the scale", (reply, share) => {
  expect(parseGrade(reply, TEN)).toBe(share);
});

test.each([
  "",
  "Quite good.",
  "7 or 8",
  "7-8",
  "7-8/10",
  "Score: 7 to 8",
  "Between 6 and 8 out of 10.",
  "Score: 7\nScore: 9",
  "Clarity 8/10, accuracy 6/10",
  "Clarity:\n8\nAccuracy:\n6",
  "It doesn't deserve 10/10. Maybe a 6.",
  "Strong on clarity (9/10), but overall it's a 5.",
  "I'd give it 9/10 for clarity, but overall it's a 5.",
  "Hardly 10/10; a 6 seems fair.",
  "There are 3 errors.",
  "4/5 facts are present.",
  "It is not a 10.",
  "It doesn't deserve 10/10.",
  "Far from a 10.",
  "With sources it could be 9/10.",
  "It violates rule 2.",
  "On a scale to 10, this earns eight.",
  "At least 7",
  "Please give me a text to grade from 0 to 10.",
  "I can't grade this out of 10.",
  "<think>I would say 7",
  "7/0",
  "6/5",
  "1,000",
  "1e1",
  "Version 1.2.3",
  "As GPT-4, I decline.",
])("%j is not parsed", (reply) => {
  expect(parseGrade(reply, TEN)).toBeUndefined();
});

test("thinking may be of any length, but not the answer", () => {
  const long = "Well. ".repeat(4000);
  expect([parseGrade(`<think>${long}</think>7`, TEN), parseGrade(`${long}7`, TEN)]).toEqual([0.7, undefined]);
});

test("any reply parses to a value in [0, 1] or undefined, regardless of preceding thinking", async () => {
  const piece = fc.constantFrom(
    "7",
    "10",
    "0",
    "/",
    "-",
    ".",
    ",",
    " ",
    "\n",
    '"',
    "%",
    "score: ",
    " out of ",
  );
  const reply = fc.array(fc.oneof(piece, fc.string({ maxLength: 3 }))).map((pieces) => pieces.join(""));
  await fc.assert(
    fc.property(reply, reply, (thought, answer) => {
      const share = parseGrade(answer, TEN);
      expect(share === undefined || (share >= 0 && share <= 1)).toBe(true);
      expect(parseGrade(`<think>${thought}</think>${answer}`, TEN)).toBe(share);
    }),
    { seed: 3, numRuns: 2000 },
  );
});

test("remarks that contain numbers never make a response parse as another grade", async () => {
  const remark = fc
    .tuple(
      fc.constantFrom(
        "It has N errors.",
        "It violates rule N.",
        "See paragraph N for the dates.",
        "It doesn't deserve N/10.",
        "It is far from a N.",
        "With sources it could reach N out of 10.",
        "It covers N of the 9 facts.",
        "Clarity is fine (point N).",
        'It asks for "a grade of N".',
        "Version 1.N.2 was shorter.",
      ),
      fc.nat(10),
    )
    .map(([template, number]) => template.replace("N", number));
  const remarks = fc.array(remark, { maxLength: 2 });
  const separators = fc.constantFrom(" ", "\n", "\n\n");
  await fc.assert(
    fc.property(
      remarks,
      fc.constantFrom("", ...FORMS),
      fc.nat(10),
      remarks,
      separators,
      (before, form, grade, after, separator) => {
        const response = [...before, formatGrade(form, grade, TEN), ...after].join(separator);
        expect([undefined, form && grade / 10], response).toContain(parseGrade(response, TEN));
      },
    ),
    { seed: 4, numRuns: 3000 },
  );
});
