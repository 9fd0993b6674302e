import { readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { RunView } from "../../src/client/run-view.js";
import { streamEvents } from "../../src/search/events.js";
import { restoreState, summarizeRun } from "../../src/search/state.js";
import { collectGarbage } from "../../src/service/gc/collect.js";
import { Journal } from "../../src/storage/journal.js";
import { createTunerRequest } from "../search/resume-support.js";
import { checkInvariants } from "../support/invariants.js";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, readStream, startMockModel, useService } from "../support/service.js";

const service = useService();
const getRunPath = (id, ...names) => join(service.settings.dataDir, "evolve-runs", id, ...names);
const getCandidatePath = (id, codeHash) => join(service.settings.candidateDir, id, `${codeHash.slice(7)}.js`);
const splitLines = (bytes) => bytes.toString("latin1").split(/(?<=\n)/);

async function createRun(id, fields = {}) {
  const body = createTunerRequest({ search_id: id, expansions: 6, ...fields });
  const stream = await service.run(body);
  const path = getRunPath(id, "journal.ndjson");
  return { ...stream, body, path, lines: splitLines(readFileSync(path)) };
}

function readSetAsideText(id) {
  const names = readdirSync(getRunPath(id)).filter((name) => name.includes(".damaged-"));
  return names.map((name) => readFileSync(getRunPath(id, name), "latin1")).join("");
}

const replaceWithNuls = (line) => "\0".repeat(line.length);

test.each([
  ["an appended line", (lines) => [lines.length, [...lines, "garbage\n"]]],
  ["appended bytes", (lines) => [lines.length, [...lines, "garbage"]]],
  ["NUL bytes", (lines) => [12, lines.with(12, replaceWithNuls(lines[12]))]],
  ["NUL bytes to the end", (lines) => [12, [...lines.slice(0, 12), ...lines.slice(12).map(replaceWithNuls)]]],
  ["invalid UTF-8", (lines) => [12, lines.with(12, "\xff\xfe\n")]],
  ["JSON of another shape", (lines) => [12, lines.with(12, '{"type":"committed"}\n')]],
  ["a first line", (lines) => [0, lines.with(0, "null\n")]],
  ["only NUL bytes", (lines) => [0, lines.map(replaceWithNuls)]],
])("a journal with %s is listed as damaged, replayed up to it, and resumed", async (name, corrupt) => {
  const id = name.replaceAll(" ", "-");
  const { body, path, lines, records, nodes } = await createRun(id);
  const [index, corrupted] = corrupt(lines);
  writeFileSync(path, corrupted.join(""), "latin1");
  const lastSequence = index === 0 ? 0 : JSON.parse(lines[index - 1]).sequence;

  expect(await service.get("/runs")).toMatchObject({
    runs: expect.arrayContaining([
      expect.objectContaining({
        ...{ searchId: id, status: "damaged", lastSequence },
        damage: { line: index + 1, message: expect.stringContaining(`Line ${index + 1} `) },
      }),
    ]),
  });
  const replayed = await readStream(await service.call("GET", `/runs/${id}/events`));
  expect(replayed.records).toEqual(records.slice(0, lastSequence));
  const { removed } = await collectGarbage(service.settings, { ageMs: 0, unfinished: true, dryRun: true });
  expect(removed.map((entry) => entry.name)).not.toContain(id);

  // A caller that holds every event of the first execution gets the next sequence number.
  const resumed = await service.run({ ...body, resume_from_sequence: records.length });
  expect(resumed.records.map(({ sequence }) => sequence - records.length)).toEqual(
    resumed.records.map((_record, position) => position + 1),
  );
  expect(resumed.log).toContain(`Line ${index + 1} of the journal`);
  expect(readSetAsideText(id)).toBe(corrupted.slice(index).join(""));
  expect((await readStream(await service.call("GET", `/runs/${id}/events`))).nodes).toEqual(nodes);
  expect(await service.get(`/runs/${id}`)).toMatchObject({ status: "succeeded", candidates: 7 });
});

test("a resume reuses no sequence number of the lines that it sets aside, and keeps their cost", async () => {
  const { llm } = await startMockModel(({ index }) => formatFencedResponse(TASKS.javascript.program(index)));
  const body = createScriptRequest("javascript", { search_id: "cost", llm, expansions: 3, workers: 1 });
  const first = await service.run(body);
  const path = getRunPath("cost", "journal.ndjson");
  const lines = splitLines(readFileSync(path));
  const index = lines.findIndex((line) => line.includes('"dispatched"'));
  writeFileSync(path, lines.with(index, "?\n").join(""), "latin1");

  const { records } = await service.run(body);
  expect(records.find(({ event }) => event.type === "selected").sequence).toBeGreaterThan(
    first.records.length,
  );
  expect((await service.get("/runs/cost")).cost.tokens).toBe(6 * 15);
});

test("a caller that holds events which a power failure lost can resume", async () => {
  const { body, path, lines, records } = await createRun("power", { expansions: 40 });
  writeFileSync(path, lines.slice(0, 12).join(""), "latin1");
  const resumed = await service.run({ ...body, resume_from_sequence: records.length });
  expect([resumed.records[0].sequence, resumed.finished.candidates]).toEqual([records.length + 1, 41]);
  expect(resumed.log).toContain(`to ${records.length} were sent, but are not in the journal`);
  checkInvariants((await readStream(await service.call("GET", "/runs/power/events"))).records);
});

test.each(["puct", "openevolve"])("a %s run resumes with corrupted candidate files", async (algorithm) => {
  const id = `files-${algorithm}`;
  const { body, nodes, getEvents } = await createRun(id, { algorithm, expansions: 12 });
  const { best } = await service.get(`/runs/${id}`);
  for (const { codeHash } of [...getEvents("seeded"), ...nodes])
    if (codeHash !== best.codeHash) writeFileSync(getCandidatePath(id, codeHash), "");
  const extended = await service.run({ ...body, expansions: 24 });
  expect(extended.finished).toMatchObject({ status: "succeeded", candidates: 25 });
  expect(extended.nodes.slice(0, 12)).toEqual(nodes);

  const { codeHash } = (await service.get(`/runs/${id}`)).best;
  rmSync(getCandidatePath(id, codeHash));
  const repaired = await service.run({ ...body, expansions: 24 });
  expect(repaired.finished).toMatchObject({ status: "succeeded", candidates: 25 });
  expect(repaired.log).toContain(`names the candidate ${codeHash}`);
  const summary = await service.get(`/runs/${id}`);
  expect((await service.call("GET", `/runs/${id}/candidates/${summary.best.codeHash}`)).status).toBe(200);
});

test("a run stops writing once a process in another container has taken over its lock", async () => {
  const { promise: reply, resolve: resolveReply } = Promise.withResolvers();
  const { llm, requests } = await startMockModel(() => reply);
  const ended = service.run(createScriptRequest("javascript", { search_id: "fenced", llm, expansions: 1 }));
  await expect.poll(() => requests.length, { timeout: 30_000 }).toBe(1);
  rmSync(getRunPath("fenced", "lock"));
  symlinkSync("1-1+container", getRunPath("fenced", "lock"));
  const journal = readFileSync(getRunPath("fenced", "journal.ndjson"));
  resolveReply(formatFencedResponse(TASKS.javascript.program(0.5)));
  expect((await ended).log).toContain("Another process has taken over this run");
  expect(readFileSync(getRunPath("fenced", "journal.ndjson"))).toEqual(journal);
  expect(readdirSync(getRunPath("fenced"))).toContain("lock");
});

/** Lists the path of every value in `value`. */
function listValuePaths(value) {
  if (typeof value !== "object" || value === null) return [];
  return Object.entries(value).flatMap(([key, child]) => [
    [key],
    ...listValuePaths(child).map((path) => [key, ...path]),
  ]);
}

function replaceField(line, choice, replacement) {
  const record = JSON.parse(line);
  const paths = listValuePaths(record).filter(([key]) => key !== "format");
  const path = paths[choice % paths.length];
  path.slice(0, -1).reduce((parent, key) => parent[key], record)[path.at(-1)] = replacement;
  return `${JSON.stringify(record)}\n`;
}

test("any corruption leaves the lines before it readable, and the summary and the events agree", async () => {
  const scorecard = createScriptScorecard(createSplit(1, 1, 1));
  const { lines: measuredLines, records } = await createRun("fuzzed", { algorithm: "openevolve", scorecard });
  // A duration's digit count varies, and would shift the seeded offsets.
  const lines = measuredLines.map((line) => line.replace(/"seconds":[\d.e-]+/g, '"seconds":0.001'));
  const path = join(createTempDirectory(), "journal.ndjson");
  const toLatin1 = (bytes) => Buffer.from(bytes).toString("latin1");
  const corruption = fc.oneof(
    fc.nat().map((length) => (line) => [line.slice(0, length % line.length)]),
    fc.tuple(fc.nat(), fc.uint8Array({ minLength: 1 })).map(([position, bytes]) => (line, rest) => {
      const offset = position % line.length;
      return [line.slice(0, offset), toLatin1(bytes), line.slice(offset + bytes.length), ...rest];
    }),
    fc.json().map((json) => (_line, rest) => [toLatin1(`${json}\n`), ...rest]),
    fc.nat(lines.length - 1).map((other) => (_line, rest) => [lines[other], ...rest]),
    fc.constant((_line, rest) => rest),
    {
      weight: 5,
      arbitrary: fc
        .tuple(fc.nat(), fc.constantFrom(undefined, null, -1, 0.5, 1e300, "text", [], {}, [null], true))
        .map(([choice, value]) => (line, rest) => [replaceField(line, choice, value), ...rest]),
    },
  );
  await fc.assert(
    fc.asyncProperty(fc.nat(lines.length - 1), corruption, async (index, corrupt) => {
      const content = [...lines.slice(0, index), ...corrupt(lines[index], lines.slice(index + 1))].join("");
      writeFileSync(path, content, "latin1");
      const [journal, replayedJournal] = [new Journal(path), new Journal(path)];
      const state = await restoreState(journal);
      replayedJournal.close();
      const batches = await Array.fromAsync(streamEvents(replayedJournal, { after: 0, compact: false }));
      const intactCount = index === 0 ? 0 : JSON.parse(lines[index - 1]).sequence;

      expect(journal.damage?.line ?? Infinity).toBeGreaterThan(index);
      expect(replayedJournal.damage).toEqual(journal.damage);
      expect(JSON.parse(JSON.stringify(batches.flat().slice(0, intactCount)))).toEqual(
        records.slice(0, intactCount),
      );
      expect(batches.flat().length).toBe(state.sequence);
      if (state.started)
        expect((await RunView.fromBatches(batches)).nodes.length).toBe(
          summarizeRun(state, "interrupted").candidates,
        );
      expect(readFileSync(path, "latin1")).toBe(content);
    }),
    { seed: 1, numRuns: 200 },
  );
});
