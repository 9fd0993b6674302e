import {
  appendFileSync,
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { runTransaction } from "../../../src/releases/targets/ledger.js";
import { encodeEntry } from "../../../src/releases/targets/state.js";
import { sha256 } from "../../../src/util/hash.js";
import { createTempDirectory } from "../../support/service.js";
import { createGenerationProgram, createTargetFixture } from "./support.js";

const editFile = (path, change) => writeFileSync(path, change(readFileSync(path, "utf8")));
const editLedgerLines = (change) => (directory) =>
  editFile(directory.getPath("ledger.ndjson"), (text) => change(text.split(/(?<=\n)/)).join(""));
const getSnapshotPath = (directory, name) =>
  directory.getPath("frozen", readdirSync(directory.getPath("frozen"))[0], name);
const reencodeLine = (line, fields) => encodeEntry({ ...JSON.parse(line).entry, ...fields }).line;
const createNextLine = (line) => reencodeLine(line, { seq: 5, prev: JSON.parse(line).hash });

test.each([
  [
    "an edit",
    editLedgerLines((lines) => lines.with(1, lines[1].replace('"hours":24', '"hours":99'))),
    "line 2 of the ledger was edited",
  ],
  [
    "an edit with a new hash",
    editLedgerLines((lines) => lines.with(1, reencodeLine(lines[1], { at: 1e12 }))),
    "line 3 of the ledger does not follow",
  ],
  [
    "a last line with a new hash",
    editLedgerLines((lines) => lines.with(3, reencodeLine(lines[3], { uses: 9 }))),
    "one of them was rewritten",
  ],
  ["a removal", editLedgerLines((lines) => lines.toSpliced(1, 1)), "line 2 of the ledger does not follow"],
  ["a reordering", editLedgerLines(([a, b, c, d]) => [a, c, b, d]), "line 2 of the ledger does not follow"],
  [
    "a removed last line",
    editLedgerLines((lines) => lines.slice(0, -1)),
    "has 3 entries, and should have 4: it was truncated",
  ],
  ["a truncated line", editLedgerLines((lines) => lines.with(3, lines[3].slice(0, -1))), "it was truncated"],
  ["an added line", editLedgerLines((lines) => [...lines, createNextLine(lines[3])]), "lines were added"],
  ["added bytes", editLedgerLines((lines) => [...lines, "{"]), "ends in an incomplete entry"],
  ["a missing ledger", (directory) => rmSync(directory.getPath("ledger.ndjson")), "has 0 entries"],
  [
    "a changed source",
    (directory) => appendFileSync(directory.getPath("sources", sha256(createGenerationProgram(0))), " "),
    "was altered",
  ],
  [
    "a missing source",
    (directory) => rmSync(directory.getPath("sources", sha256(createGenerationProgram(1)))),
    "is missing",
  ],
  [
    "changed truth",
    (directory) => writeFileSync(getSnapshotPath(directory, "files/truth.json"), "[2]"),
    "frozen inputs",
  ],
  [
    "an added input",
    (directory) => writeFileSync(getSnapshotPath(directory, "files/more"), ""),
    "frozen inputs",
  ],
  [
    "a changed request",
    (directory) => appendFileSync(getSnapshotPath(directory, "request.json"), " "),
    "frozen inputs",
  ],
  [
    "a changed current",
    (directory) => writeFileSync(directory.getPath("current"), createGenerationProgram(1)),
    "current is not generation 2",
  ],
  ["a missing current", (directory) => rmSync(directory.getPath("current")), "current is missing"],
  [
    "a forged grant",
    (directory) =>
      editFile(directory.getPath("head.json"), (text) => text.replace('"granted":[', '$&"network"')),
    "head.json does not match",
  ],
  ["a malformed head", (directory) => writeFileSync(directory.getPath("head.json"), "{"), "can't be read"],
  ["a missing head", (directory) => rmSync(directory.getPath("head.json")), "head.json is missing"],
])("verify finds %s", async (_name, corrupt, problem) => {
  const { targets, directory, report } = await createTargetFixture(2);
  await report(2, { uses: 1 });
  expect(await targets.verify("t")).toMatchObject({ ok: true, head: { entries: 4 } });
  corrupt(directory);
  const { ok, problems } = await targets.verify("t");
  expect(ok).toBe(false);
  expect(problems.join("\n")).toContain(problem);
});

test("verify finds a change to any byte of the ledger", async () => {
  const { targets, directory } = await createTargetFixture(2);
  const original = readFileSync(directory.getPath("ledger.ndjson"));
  const property = fc.property(
    fc.nat(original.length - 1),
    fc.integer({ min: 1, max: 255 }),
    async (byteIndex, bits) => {
      writeFileSync(
        directory.getPath("ledger.ndjson"),
        original.map((byte, index) => (index === byteIndex ? byte ^ bits : byte)),
      );
      expect((await targets.verify("t")).ok).toBe(false);
    },
  );
  await fc.assert(property, { seed: 9, numRuns: 100 });
});

test("only a pinned head hash detects that an older copy of the directory was restored", async () => {
  const { targets, directory, promote } = await createTargetFixture(1);
  const copy = createTempDirectory();
  cpSync(directory.path, copy, { recursive: true });
  const earlierHash = (await targets.verify("t")).head.hash;
  await promote();
  const laterHash = (await targets.verify("t")).head.hash;
  expect((await targets.verify("t", earlierHash)).ok).toBe(true);
  cpSync(copy, directory.path, { recursive: true });
  expect((await targets.verify("t")).ok).toBe(true);
  expect((await targets.verify("t", laterHash)).problems).toEqual([expect.stringContaining("pinned hash")]);
});

test.each([
  ["was truncated", editLedgerLines((lines) => lines.slice(0, -1))],
  ["has grown", editLedgerLines((lines) => [...lines, "{"])],
  ["is missing", (directory) => rmSync(directory.getPath("ledger.ndjson"))],
])(
  "a ledger that %s rejects promotions, allows a rollback, and preserves the corrupted bytes",
  async (_name, corrupt) => {
    const { targets, directory, report, promote, readCurrent } = await createTargetFixture(2);
    corrupt(directory);
    const ledgerText = existsSync(directory.getPath("ledger.ndjson"))
      ? readFileSync(directory.getPath("ledger.ndjson"), "utf8")
      : "";
    await expect(promote()).rejects.toMatchObject({ code: "target_damaged" });
    expect((await report(2, { incident: "No" })).rolledBack).toBe(true);
    expect([readCurrent(), (await targets.getCurrentProgram("t")).code]).toEqual([
      createGenerationProgram(1),
      createGenerationProgram(1),
    ]);
    await expect(promote()).rejects.toMatchObject({ code: "target_damaged" });
    expect(readFileSync(directory.getPath("ledger.ndjson"), "utf8").startsWith(ledgerText)).toBe(true);
    expect((await targets.verify("t")).ok).toBe(false);
    expect(await targets.list()).toMatchObject({ targets: [{ current: 1 }], damaged: [{ name: "t" }] });
  },
);

test("the error after a committed rollback of a corrupted target says that it was committed", async () => {
  const { targets, directory, readCurrent } = await createTargetFixture(2);
  editLedgerLines((lines) => lines.with(1, lines[1].replace('"hours":24', '"hours":99')))(directory);
  await expect(targets.rollback("t", {})).rejects.toThrow(
    "Done: t is at generation 1. The target t is corrupted",
  );
  expect(readCurrent()).toBe(createGenerationProgram(1));
});

test("a live program without a ledger or head is listed as corrupted, and cannot be replaced", async () => {
  const { targets, directory } = await createTargetFixture(1);
  for (const name of ["head.json", "ledger.ndjson"] as const) rmSync(directory.getPath(name));
  expect(await targets.list()).toEqual({
    targets: [],
    damaged: [{ name: "t", problem: "it has a current program, but no ledger" }],
  });
  await expect(runTransaction(directory, targets.clock, () => {})).rejects.toMatchObject({
    code: "target_damaged",
  });
});

test("an altered source never goes live", async () => {
  const { targets, directory, readCurrent } = await createTargetFixture(1);
  appendFileSync(directory.getPath("sources", sha256(createGenerationProgram(0))), "evil()");
  await expect(targets.rollback("t", {})).rejects.toMatchObject({ code: "target_damaged" });
  expect(readCurrent()).toBe(createGenerationProgram(1));
});

test.each([
  ["missing", rmSync],
  ["malformed", (path) => writeFileSync(path, "{")],
])(
  "if head.json is %s the state is replayed from the ledger, and the next write restores it",
  async (_name, corruptHead) => {
    const { targets, directory, report } = await createTargetFixture(2);
    await report(2, { incident: "No" });
    const before = await targets.describe("t");
    corruptHead(directory.getPath("head.json"));
    expect(await targets.describe("t")).toEqual(before);
    await report(1, { uses: 1 });
    expect((await targets.verify("t")).ok).toBe(true);
  },
);

test("without head.json, a ledger that has lost the current generation serves no earlier one", async () => {
  const { targets, directory } = await createTargetFixture(2);
  editLedgerLines((lines) => lines.with(2, "?\n"))(directory);
  rmSync(directory.getPath("head.json"));
  await expect(targets.getCurrentProgram("t")).rejects.toMatchObject({ code: "target_damaged" });
  expect(await targets.listDecisions("t")).toMatchObject({
    decisions: [{ type: "created" }, { type: "promoted" }],
    damage: "line 3 of the ledger was edited",
  });
});
