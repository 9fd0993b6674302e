import { onTestFinished, vi } from "vitest";
import { RunView } from "../../../src/client/run-view.js";
import { openService } from "../../../src/index.js";
import { createScriptScorecard, createSplit } from "../../support/requests.js";
import { createTempDirectory } from "../../support/service.js";

/** A program's score is the sum of its lines `gain N`. One with the line `fail` is invalid. */
function computeScore(source) {
  if (/^fail$/m.test(source)) throw new Error("The program has a fail line.");
  return [...source.matchAll(/^gain (-?[\d.]+)/gm)].reduce((sum, [, gain]) => sum + Number(gain), 0);
}

/** Two services on one data directory: `owner` runs the searches, and `other` reaches them as another process does. */
export function createFixture() {
  const dataDir = createTempDirectory();
  const [owner, other] = [openService({ dataDir }), openService({ dataDir })];
  onTestFinished(() => owner[Symbol.asyncDispose]());
  const evaluations = [];
  const evaluator = {
    version: "1",
    evaluate(source, { cases }) {
      evaluations.push({ source, cases });
      return { valid: true, metrics: { score: computeScore(source) } };
    },
  };
  /** Resolves once the seed is scored. `finished` is the final event. */
  async function startRun({ options, ...fields } = {}, proposer?) {
    const scorecard = createScriptScorecard(createSplit(0, 1, 1));
    scorecard.criteria[0].normalize = { kind: "raw" };
    const request = {
      search_id: "run",
      language: "javascript",
      baseline_code: "gain 1\n",
      expansions: 10,
      scorecard,
      ...fields,
    };
    const view = new RunView();
    const records = [];
    const search = owner.search(
      { ...request, options: { proposer: "none", ...options } },
      { evaluator, proposer },
    );
    const finished = (async () => {
      for await (const record of search) {
        view.applyRecord(record);
        records.push(record);
      }
      return view.finished;
    })();
    await Promise.race([finished, vi.waitUntil(() => view.seed, { interval: 5, timeout: 20_000 })]);
    return { view, records, finished };
  }
  return { dataDir, owner, other, evaluations, startRun };
}
