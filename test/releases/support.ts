import { createScriptRequest, createScriptScorecard, createSplit } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel } from "../support/service.js";

/** Each case has a score of its own, and a candidate is given one case at a time. */
const EVALUATOR = `export default (candidate, cases) => ({
  valid: true,
  metrics: { score: cases.reduce((sum, id) => sum + candidate.value(id, cases.length), 0) / cases.length },
});`;

export const createCaseProgram = (expression) =>
  `export function value(id, count) {\n  return ${expression};\n}\n`;
export const SPLIT = createSplit(0, 2, 10);

let runCount = 0;

/** Runs and promotes searches on `service`, with a mock model that returns the given program. */
export function createReleaseFixture(service) {
  const run = async (request, program) => {
    const search_id = request.search_id ?? `run-${++runCount}`;
    const { llm } = await startMockModel([formatFencedResponse(program)]);
    const options = { repair_attempts: 0, ...request.options };
    const { finished, log } = await service.run({ search_id, llm, expansions: 1, ...request, options });
    if (finished.status !== "succeeded") throw new Error(log);
    return search_id;
  };
  const post = async (name, action, body = undefined) => {
    const response = await service.post(`/targets/${name}/${action}`, body);
    const responseBody = await response.json();
    return { status: response.status, ...(responseBody.detail ?? responseBody) };
  };
  return {
    run,
    post,
    /** A JavaScript search whose seed scores 0.1. */
    search: (expression, fields = {}) =>
      run(
        createScriptRequest("javascript", {
          script: EVALUATOR,
          baseline_code: createCaseProgram(0.1),
          scorecard: createScriptScorecard(SPLIT),
          ...fields,
        }),
        createCaseProgram(expression),
      ),
    promote: (name, search_id, fields = {}) => post(name, "promote", { search_id, ...fields }),
    readCurrent: async (name) => (await service.call("GET", `/targets/${name}/current`)).text(),
  };
}
