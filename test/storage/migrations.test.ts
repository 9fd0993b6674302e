import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Journal } from "../../src/storage/journal.js";
import { readRecords } from "../../src/storage/migrations.js";
import { CLI_RUN_IDS, copyFixture } from "../compatibility/support.js";
import { createScriptRequest, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, readStream, startMockModel } from "../support/service.js";

async function readJournal(path) {
  return (await Array.fromAsync(readRecords(new Journal(path)))).flatMap(({ entries }) => entries);
}

function writeJournal(records, path = join(createTempDirectory(), "journal.ndjson")) {
  writeFileSync(path, records.map((record) => `${JSON.stringify(record)}\n`).join(""));
  return path;
}

const formatCause = ({ kind, errorName }) => (errorName ? `${kind} ${errorName}` : kind);

function listCauses(records) {
  const select = (getFailure) => records.flatMap((record) => getFailure(record) || []).map(formatCause);
  return {
    nodes: select(({ node }) => node?.failure),
    evaluations: select(({ result }) => result?.ok === false && result),
    proposals: select(({ proposal }) => proposal?.error && proposal),
  };
}

/** The field names of each record type and of each nested object, except objects that are keyed by data. */
function listFieldNames(records) {
  const namesByOwner = new Map();
  const visit = (owner, value) => {
    if (typeof value !== "object" || ["values", "screened", "criteria", "fingerprint"].includes(owner))
      return;
    for (const [name, child] of Object.entries(value ?? {})) {
      if (!Array.isArray(value)) namesByOwner.getOrInsert(owner, new Set()).add(name);
      visit(Array.isArray(value) ? owner : name, child);
    }
  };
  for (const { type, at: _at, sequence: _sequence, ...fields } of records) visit(type, fields);
  return [...namesByOwner].map(([owner, names]) => `${owner}: ${[...names].sort().join(" ")}`).sort();
}

const EVALUATION_CAUSES = ["timeout", "out_of_memory", "exception TypeError", "dropped", "invalid_result"];

test("stored nodes, evaluations and proposals get their failure kinds", async () => {
  const { getJournalPath } = copyFixture();
  expect(listCauses(await readJournal(getJournalPath("failures")))).toEqual({
    nodes: [
      ...["unchanged", "timeout", "out_of_memory", "exception TypeError", "bad_reply", "dropped"],
      ...["constraint_violated", "invalid_result", "bad_reply", "bad_reply", "model_error", "cancelled"],
    ],
    evaluations: EVALUATION_CAUSES,
    proposals: ["unchanged", "bad_reply", "bad_reply", "bad_reply", "model_error"],
  });
  expect(listCauses(await readJournal(getJournalPath(CLI_RUN_IDS.openevolve))).evaluations[0]).toBe(
    "tampering",
  );
});

test("a new run stores the kinds that the migration gives the same failures, under the field names of format 2", async () => {
  const fixture = copyFixture();
  const service = await fixture.startService();
  const stored = (await readJournal(fixture.getJournalPath("failures"))).flatMap(
    ({ proposal }) => proposal?.codeHash ?? [],
  );
  const sources = await Promise.all(
    stored.map(async (hash) => (await service.call("GET", `/runs/failures/candidates/${hash}`)).text()),
  );
  const request = fixture.readJson("requests/failures.json");
  const replies = [
    formatFencedResponse(request.baseline_code),
    "No code.",
    { status: 500 },
    ...sources.map((code) => formatFencedResponse(code)),
  ];
  await service.run({
    ...request,
    search_id: "new",
    expansions: replies.length,
    llm: (await startMockModel(replies)).llm,
  });
  expect(listCauses(await readJournal(fixture.getJournalPath("new")))).toMatchObject({
    evaluations: EVALUATION_CAUSES,
    proposals: ["unchanged", "bad_reply", "model_error"],
  });
  // Records embed in-memory types. A difference here is a change of format, which needs a migration.
  expect(listFieldNames(await readJournal(fixture.getJournalPath("new")))).toMatchInlineSnapshot(`
    [
      "committed: accepted cost error node placements",
      "cost: cents tokens",
      "dispatched: iteration selection visits worker",
      "evaluated: codeHash confirmed isolated result role",
      "failure: errorName errorSummary isInfrastructureError kind rejectedBy",
      "finished: result",
      "fitness: clippedAmount score",
      "gain: interval value",
      "interval: high low",
      "isolated: mode screeningMode",
      "metric: direction name",
      "node: codeChars codeHash criteria depth failure fitness index iteration operator selection status strategy summary usage values worker",
      "pairs: caseIndex result seed",
      "proposal: codeChars codeHash error isInfrastructureError kind operator strategy summary usage",
      "proposed: iteration proposal",
      "result: bestNodeIndex bestTestScore candidates error errorName errorSummary expansionsPlanned isolation kind ok screened seconds seedTestScore status stopReason values verification",
      "seeded: fingerprint node placements score spread",
      "selection: parent puct rankScore",
      "started: engine expansions format language metadata numberedFrom scorecardHash searchId",
      "strategy: category library rival signals",
      "usage: cents tokens",
      "verification: caseCount deterministic gain heldOut metric notes pairCount pairs resultValue seedValue verdict",
      "verified: codeHash result",
    ]
  `);
});

test("a format-1 node, proposal and evaluation keep every field, under its current name", async () => {
  const metadata = {
    codeHash: "sha256:0",
    promise: 7,
    tactic: { rival: 0 },
    memo: { base: { score: 1, excess: 2 } },
  };
  const expected = {
    codeHash: "sha256:0",
    selfRating: 7,
    strategy: { rival: 0 },
    memo: { base: { score: 1, clippedAmount: 2 } },
  };
  const failure = { category: "candidate-failed", error: "The endpoint failed: detail" };
  const path = writeJournal([
    { type: "started", format: 1, numberedFrom: 0 },
    { type: "replied", iteration: 1, reply: metadata },
    { type: "measured", measurement: { ok: true, explicit: true } },
    { type: "measured", measurement: { ok: false, hint: "The judge failed.", blameless: true } },
    { type: "landed", placements: [], node: { ...metadata, fitness: { score: 1, excess: 3, stage: 2 } } },
    { type: "landed", placements: [], node: { failure, hint: "The endpoint failed", blameless: true } },
  ]);
  const records = (await readJournal(path)).slice(1);
  expect(records.map(({ proposal, result, node }) => proposal ?? result ?? node)).toEqual([
    expected,
    { ok: true, isReportedError: true },
    { ok: false, kind: "judge_error", errorSummary: "The judge failed.", isInfrastructureError: true },
    { ...expected, status: "valid", fitness: { score: 1, clippedAmount: 3, stage: 2 } },
    {
      status: "no_candidate",
      failure: { kind: "model_error", errorSummary: "The endpoint failed", isInfrastructureError: true },
    },
  ]);
  expect(records.at(-1)).toMatchObject({ type: "committed", error: failure.error });
});

test.each([
  ["Wrote more than 16 MiB of output.", "output_limit"],
  ["The process ended before the evaluation did (killed by SIGSEGV).", "crash"],
  ["Not graded: the candidate addresses the judge.", "tampering"],
  ["Use only the standard library. pip failed.", "missing_dependency"],
  ["The candidate is blank.", "invalid_source"],
  ["The candidate has 9 characters; max_code_length is 5.", "invalid_source"],
  ["The judge's grades disagree.", "judge_error"],
  ["Dropped after stage 1.", "dropped"],
  ["Error", "exception"],
  ["StopIteration at candidate.py:3", "exception"],
  ["RecursionError (scripted by the stub engine)", "exception RecursionError"],
  ["The test command wrote no JUnit report. SyntaxError: invalid syntax", "invalid_result SyntaxError"],
])("the format-1 hint %j is %s", async (hint, expected) => {
  const path = writeJournal([
    { type: "started", format: 1, numberedFrom: 0 },
    { type: "measured", measurement: { ok: false, hint, error: hint } },
  ]);
  expect(listCauses(await readJournal(path)).evaluations).toEqual([expected]);
});

test("each execution's records are read in their own format, and a newer format is rejected", async () => {
  const records = [
    { type: "started", format: 1, numberedFrom: 7 },
    { type: "resumed", format: 2, sequence: 8 },
    { type: "log", sequence: 20 },
    { type: "resumed" },
    { type: "log" },
  ];
  expect((await readJournal(writeJournal(records))).map(({ sequence }) => sequence)).toEqual([
    8, 8, 20, 20, 21,
  ]);
  await expect(readJournal(writeJournal([...records, { type: "resumed", format: 3 }]))).rejects.toThrow(
    "format 3",
  );
});

test("a resume leaves the format-1 records as they are, and appends format 2", async () => {
  const fixture = copyFixture();
  const service = await fixture.startService();
  const path = fixture.getJournalPath("killed");
  const stored = readFileSync(path, "utf8");
  const { llm } = await startMockModel([formatFencedResponse(TASKS.javascript.program(0.5))]);
  const { records } = await service.run({ ...fixture.readJson("requests/killed.json"), llm });
  const journal = readFileSync(path, "utf8");
  expect(journal.startsWith(stored)).toBe(true);
  const appended = journal.slice(stored.length).trim().split("\n").map(JSON.parse);
  expect(appended[0]).toMatchObject({ type: "resumed", format: 2 });
  expect(appended.at(-1)).toMatchObject({ type: "finished", sequence: records.length });
});

test("events are numbered by the stored sequence", async () => {
  const fixture = copyFixture();
  const service = await fixture.startService();
  const request = createScriptRequest("javascript", {
    search_id: "new",
    expansions: 1,
    options: { proposer: "tuner" },
  });
  const { records } = await service.run(request);
  const path = fixture.getJournalPath("new");
  writeJournal(
    (await readJournal(path)).map((record) => ({ ...record, sequence: record.sequence + 100 })),
    path,
  );
  const replayed = await readStream(await service.call("GET", "/runs/new/events"));
  expect(replayed.records).toEqual(records.map((record) => ({ ...record, sequence: record.sequence + 100 })));
});

test.each([
  ["lacks the key", ({ scorecard: _scorecard, ...terms }) => terms, "scorecard"],
  ["lacks the file key", ({ workspace: _workspace, ...terms }) => terms, "workspace"],
  ["has the unknown key", (terms) => ({ ...terms, renamed: "0" }), "renamed"],
])("a stored fingerprint that %s is rejected on resume and on promotion", async (_name, transform, key) => {
  const fixture = copyFixture();
  const service = await fixture.startService();
  const path = fixture.getJournalPath("killed");
  const records = readFileSync(path, "utf8").trim().split("\n").map(JSON.parse);
  writeJournal(
    records.map((record) => ({ ...record, terms: record.terms && transform(record.terms) })),
    path,
  );
  const request = { ...fixture.readJson("requests/killed.json"), llm: (await startMockModel([""])).llm };
  expect(await service.postForError("/runs", request)).toMatchObject({
    code: "resume_mismatch",
    message: expect.stringContaining(key),
  });
  expect(await service.postForError("/targets/new/promote", { search_id: "killed" })).toMatchObject({
    changed: [key],
  });
});
