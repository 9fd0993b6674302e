import { join } from "node:path";
import { expect, test } from "vitest";
import { toRunConfig } from "../../src/config/to-run-config.js";
import { parseRequest } from "../../src/contract/parse-request.js";
import { partitionCases } from "../../src/domains/splits.js";
import { Run } from "../../src/search/run.js";
import { restoreState } from "../../src/search/state.js";
import { CandidateStore } from "../../src/storage/candidates.js";
import { Journal } from "../../src/storage/journal.js";
import { JOURNAL_FORMAT } from "../../src/storage/records.js";
import { checkInvariants } from "../support/invariants.js";
import { createScriptRequest } from "../support/requests.js";
import { createTempDirectory } from "../support/service.js";

const SEED = { files: { "a.txt": "1", "lib/b.txt": "1" } };

/** Runs or resumes the search in `directory`. The score is the sum of all files; `propose` maps the parent's files. */
async function executeRun(directory, algorithm, expansions, propose) {
  const body = createScriptRequest("javascript", {
    algorithm,
    expansions,
    options: { proposer: "tuner", c_puct: 0 },
  });
  const journal = new Journal(join(directory, "journal.ndjson"));
  const state = await restoreState(journal);
  const candidates = new CandidateStore(join(directory, "candidates"), "js");
  const evaluated = [];
  const domain = {
    seed: SEED,
    cases: partitionCases({ rollout: 0, gate: 1, test: 0 }),
    fingerprint: {},
    prepare: async () => {},
    async evaluate({ files }) {
      evaluated.push(files);
      const score = Object.values(files).reduce((sum, source) => sum + Number(source), 0);
      return { aggregate: { ok: true, values: { score } } };
    },
  };
  const proposer = {
    propose: async ({ parent, iteration }) => ({
      candidate: { files: propose(parent.candidate.files, iteration) },
    }),
  };
  const config = toRunConfig(parseRequest(body, "run").request);
  const run = new Run(config, state, journal, candidates, async () => proposer, {
    onRecord() {},
    onInternalError() {},
  });
  journal.open();
  const common = { format: JOURNAL_FORMAT, expansions };
  const identity = {
    searchId: "files",
    engine: algorithm,
    language: "javascript",
    scorecardHash: "0",
    numberedFrom: 0,
  };
  run.record(state.started ? { type: "resumed", ...common } : { type: "started", ...common, ...identity });
  await run.execute(async () => domain);
  journal.close();
  const records = (await Array.fromAsync(run.streamEvents())).flat();
  checkInvariants(records);
  return { state, candidates, evaluated, events: records.map(({ event }) => event) };
}

test.each(["puct", "openevolve"])(
  "%s searches candidates of several files, across a resume",
  async (algorithm) => {
    const directory = createTempDirectory();
    const addFile = (files, iteration) => ({ ...files, [`lib/${iteration}.txt`]: String(iteration) });
    await executeRun(directory, algorithm, 2, addFile);
    const { state, candidates, evaluated } = await executeRun(directory, algorithm, 4, addFile);
    const getFiles = (index) => candidates.get(state.nodes[index].codeHash).files;

    expect(state.result).toMatchObject({ status: "succeeded", candidates: 5 });
    expect(getFiles(0)).toEqual(SEED.files);
    for (const { index, selection, fitness, codeChars } of state.nodes.slice(1)) {
      const parent = state.nodes[selection.parent];
      expect(getFiles(index)).toEqual(addFile(getFiles(parent.index), index));
      expect([fitness.score, codeChars]).toEqual([parent.fitness.score + index, parent.codeChars + 1]);
    }
    // The verification measures the seed and the result last.
    expect(evaluated.slice(0, -2)).toEqual([getFiles(3), getFiles(4)]);
  },
);

test("the same files in another order are not evaluated again, and an invalid path fails only its node", async () => {
  const proposals = [{ "lib/b.txt": "1", "a.txt": "1" }, { "../a.txt": "9" }, { "a.txt": "5" }];
  const { state, evaluated, events } = await executeRun(
    createTempDirectory(),
    "puct",
    proposals.length,
    (_files, iteration) => proposals[iteration - 1],
  );
  expect(evaluated.slice(0, -2)).toEqual([SEED.files, proposals[2]]);
  expect(state.nodes.map(({ status }) => status)).toEqual(["valid", "valid", "no_candidate", "valid"]);
  expect(events.find(({ error }) => error).error).toContain('path "../a.txt" is invalid');
  expect(state.result).toMatchObject({ status: "succeeded", bestNodeIndex: 3 });
});
