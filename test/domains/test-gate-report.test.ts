import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseJunit } from "../../src/domains/tests/junit.js";
import { BaselineTestSet, computeTestGroup } from "../../src/domains/tests/results.js";

const ALL_GATE = { rolloutGroups: 0, gateGroups: 1, testGroups: 0, seed: 0 };
const BODY = { "+": "", "-": '<failure message="no"/>', "~": "<skipped/>" };

/** "a+ b- c~" is a report in which a passes, b fails and c is skipped. */
function createReport(tests) {
  const cases = tests.match(/\S+/g) ?? [];
  const xml = cases.map(
    (each) => `<testcase classname="test" name="${each.slice(0, -1)}">${BODY[each.at(-1)]}</testcase>`,
  );
  return parseJunit(`<testsuites>${xml.join("")}</testsuites>`);
}

function formatPassRatio(seedTests, tests) {
  const { passed, selected } = new BaselineTestSet(ALL_GATE, {
    ok: true,
    tests: seedTests,
    output: "",
  }).countResults(tests, { role: "gate", ids: [0] });
  return `${passed}/${selected}`;
}

test("groups match the vectors", () => {
  const { testGroups } = JSON.parse(readFileSync(new URL("../vectors/splits.json", import.meta.url), "utf8"));
  expect(testGroups.map(({ testId, seed, groups }) => computeTestGroup(testId, seed, groups))).toEqual(
    testGroups.map(({ group }) => group),
  );
});

test.each([
  ["a missing test has failed", "a+ b-", "a+", "1/2"],
  ["a newly skipped test has failed", "a+ b+", "a+ b~", "1/2"],
  ["a test that the seed also skipped is left out", "a+ b~", "a+ b~", "1/1"],
  ["a test that only the seed skipped counts", "a+ b~ c~", "a+ b+ c-", "2/3"],
  ["a test that the seed lacks is left out", "a-", "a- b+", "0/1"],
  ["namesakes count one by one", "a- a- a+", "a+ a- a+", "2/3"],
  ["a missing namesake has failed", "a- a+", "a+", "1/2"],
  ["an added namesake hides no failure", "a-", "a+ a- a+", "0/1"],
])("%s", (_, seed, candidate, expected) => {
  expect(formatPassRatio(createReport(seed), createReport(candidate))).toBe(expected);
});

test("leaving out or skipping a test that ran for the seed never raises the score", async () => {
  const outcomes = fc.array(fc.tuple(fc.constantFrom("a", "b", "c"), fc.constantFrom("+", "-")), {
    minLength: 1,
  });
  await fc.assert(
    fc.property(outcomes, fc.nat(), fc.boolean(), (tests, at, skips) => {
      const seed = createReport(tests.map((each) => each.join("")).join(" "));
      const dodged = tests.map(([name, mark], index) =>
        index !== at % tests.length ? name + mark : skips ? `${name}~` : "",
      );
      const [before, after] = [seed, createReport(dodged.join(" "))].map((each) =>
        formatPassRatio(seed, each).split("/").map(Number),
      );
      expect(after[1]).toBe(before[1]);
      expect(after[0]).toBeLessThanOrEqual(before[0]);
    }),
    { seed: 1 },
  );
});

test("a test whose teardown fails too is one test", () => {
  const twice = `<testsuite><testcase classname="test" name="a"><failure/></testcase>
    <testcase classname="test" name="a"><error message="failed on teardown with &quot;x&quot;"/></testcase></testsuite>`;
  expect(formatPassRatio(parseJunit(twice), createReport("a+"))).toBe("1/1");
});

test("a test that failed for the seed before its subtests passes once they do", () => {
  const parent = (body) =>
    parseJunit(
      `<testsuites><testsuite name="a"><testcase name="b">${body}</testcase></testsuite></testsuites>`,
    );
  expect([
    formatPassRatio(createReport("a-"), parent("")),
    formatPassRatio(createReport("a-"), parent("<failure/>")),
  ]).toEqual(["1/1", "0/1"]);
});

test("names are unescaped once, and declared entities are not expanded", () => {
  const xml =
    '<!DOCTYPE t [<!ENTITY e "x">]><testsuite><testcase classname="ü" name=" &lt;&amp;lt;&#10;&#x41;&e;"/></testsuite>';
  expect(parseJunit(xml).map(({ id }) => id)).toEqual(["ü:: <&lt;\nA&e;"]);
});

test("a truncated report is not parsed", () => {
  const xml = '<testsuites><testcase name="a"/><testcase name="b"><failure/></testcase></testsuites>';
  for (let end = 0; end < xml.length; end++) expect(parseJunit(xml.slice(0, end))).toBeUndefined();
});

/** How a producer marks each outcome: the attributes, the child elements and the expected status. */
const OUTCOME_ENCODINGS = [
  ["", "", "passed"],
  ['status="run" result="completed"', "<system-out>disabled</system-out>", "passed"],
  ['status="PASSED"', '<flakyFailure message="once"/>', "passed"],
  ["", "<system-err><![CDATA[<failure/></testcase>]]></system-err><!-- <skipped/> -->", "passed"],
  ['status="notrun" result="suppressed"', "", "skipped"],
  ['status="notrun"', "", "skipped"],
  ["status='disabled'", "", "skipped"],
  ['status="run" result="skipped"', "", "skipped"],
  ['status="Not Run"', "", "skipped"],
  ["", '<skipped type="todo"/><failure/>', "skipped"],
  ['status="fail"', "", "failed"],
  ['status="run" result="timeout"', "", "failed"],
  ['status="passed"', "<error><![CDATA[]]></error>", "failed"],
  ['failure="no"', '<failure message="a &gt; b">trace</failure>', "failed"],
];
const escapeXml = (text) => text.replace(/[&<>"'\s]/g, (character) => `&#${character.codePointAt(0)};`);
const generatedCases = fc.array(
  fc.record({
    name: fc.string({ unit: "grapheme" }),
    encoding: fc.constantFrom(...OUTCOME_ENCODINGS),
    wrapper: fc.constantFrom("testsuite", "testsuites"),
    depth: fc.nat(2),
  }),
  { minLength: 1 },
);

function formatReport(cases) {
  const elements = cases.map(({ name, encoding: [attributes, children], wrapper, depth }, index) => {
    const element = `<testcase classname="c${index}" name="${escapeXml(name)}" ${attributes}>${children}</testcase>`;
    return `<${wrapper}>`.repeat(depth) + element + `</${wrapper}>`.repeat(depth);
  });
  return `<?xml version="1.0"?>\n<testsuites>${elements.join("\n")}</testsuites>`;
}

const collectStatuses = (results) =>
  Object.fromEntries(results.flatMap(({ id, status, isParent }) => (isParent ? [] : [[id, status]])));

test("every case of a generated report is read with its name and outcome", async () => {
  await fc.assert(
    fc.property(generatedCases, (cases) => {
      expect(collectStatuses(parseJunit(formatReport(cases)))).toEqual(
        Object.fromEntries(cases.map(({ name, encoding }, index) => [`c${index}::${name}`, encoding[2]])),
      );
    }),
    { seed: 2, numRuns: 300 },
  );
});

test("a corrupted report never throws, and a truncated one is never read", async () => {
  const insertions = fc.oneof(
    fc.string(),
    fc.constantFrom("<", "</testcase>", "<!--", "<![CDATA[", "&#xFFFFF;", "\0", "<__proto__/>", ' name="x"'),
  );
  await fc.assert(
    fc.property(generatedCases, fc.nat(), fc.nat(20), insertions, (cases, position, length, insertion) => {
      const xml = formatReport(cases);
      const offset = position % xml.length;
      const results = parseJunit(xml.slice(0, offset) + insertion + xml.slice(offset + length)) ?? [];
      expect(results.every(({ id, message }) => typeof id === "string" && typeof message === "string")).toBe(
        true,
      );
      expect(parseJunit(xml.slice(0, offset))).toBeUndefined();
    }),
    { seed: 3, numRuns: 300 },
  );
});

test("a case that a candidate disables has failed, and one that the seed disables is left out", () => {
  const createStatusReport = (...statuses) =>
    parseJunit(
      `<testsuite>${statuses.map((status, index) => `<testcase name="${index}" status="${status}"/>`).join("")}</testsuite>`,
    );
  const seed = createStatusReport("run", "fail", "fail", "notrun");
  expect(formatPassRatio(seed, createStatusReport("run", "notrun", "disabled", "notrun"))).toBe("1/3");
});
