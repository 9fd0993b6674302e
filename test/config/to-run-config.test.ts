import { expect, test } from "vitest";
import { toRunConfig } from "../../src/config/to-run-config.js";
import { parseRequest } from "../../src/contract/parse-request.js";
import { createScriptRequest } from "../support/requests.js";

const llm = { url: "http://127.0.0.1:1/v1/chat/completions" };
const convertRequest = (fields = {}) =>
  toRunConfig(parseRequest(createScriptRequest("javascript", { llm, ...fields }), "run").request);

test("a minimal request gets the control plane's documented defaults", () => {
  expect(convertRequest()).toMatchObject({
    engine: { name: "puct", cPuct: 1, priorExponent: 0 },
    proposer: {
      kind: "model",
      endpoints: [llm],
      modelCall: { maxTokensPerCall: 16_000, maxRetries: undefined, outageTimeoutSeconds: 1800 },
    },
    scoring: { mode: "custom_script", job: { timeoutSeconds: 60, memoryMb: 2048 } },
    loop: { expansions: 6, workers: 1, isSynchronous: false },
    limits: { maxTokens: Infinity, targetScore: Infinity },
    stream: { resumeFromSequence: 0, detach: false, compactEvents: false },
  });
});

test.each([
  [{ algorithm: "era" }, { name: "puct", cPuct: 1 }],
  [{ options: { proposer: "tuner" } }, { name: "puct", cPuct: 0.01 }],
  [{ options: { proposer: "tuner", c_puct: 0 } }, { name: "puct", cPuct: 0 }],
  [
    { algorithm: "puct", engine: "openevolve", options: { islands: 5 } },
    { name: "openevolve", islandCount: 5, featureBins: 4 },
  ],
])("%j selects the engine %j", (fields, expected) => {
  expect(convertRequest(fields)).toMatchObject({ engine: expected, reportedEngine: expected.name });
});

test("only the selected engine's options reach the scoring and the fingerprint", () => {
  const options = { islands: 5, feature_dimensions: ["size"] };
  const puct = convertRequest({ options });
  expect(puct.scoring.engineMetrics).toEqual([]);
  expect(puct.fingerprint).toEqual(convertRequest().fingerprint);
  const mapElites = convertRequest({ algorithm: "openevolve", options });
  expect(mapElites.scoring.engineMetrics).toEqual(["size"]);
  expect(mapElites.fingerprint).not.toEqual(convertRequest({ algorithm: "openevolve" }).fingerprint);
});

test("the stub is PUCT in synchronous rounds, with a scripted proposer and domain", () => {
  expect(convertRequest({ engine: "stub", algorithm: "openevolve", workers: 3 })).toMatchObject({
    engine: { name: "puct" },
    reportedEngine: "stub",
    proposer: { kind: "stub" },
    scoring: { mode: "stub" },
    loop: { workers: 3, isSynchronous: true },
  });
});
