import { onTestFinished } from "vitest";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { startMockModel } from "../support/service.js";

export const { program } = TASKS.javascript;
export const HTML_INJECTION_TEXT = `</script><!--<script><img src=x onerror="alert(1)">&amp;`;

const SCRIPT = `// Export value(cases).
export default (candidate, cases) => {
  const score = candidate.value(cases);
  return { valid: true, metrics: { score }, error: candidate.note ?? "It gave " + score + "." };
};
`;

export function formatResponse(summary, code) {
  return `${summary}\n\`\`\`javascript\n${code}\`\`\``;
}

export function createFailingProgram(message) {
  return `export function value(cases) {\n  throw new Error(${JSON.stringify(message)});\n}\n`;
}

/** A search from a seed of 0.1, at 15 tokens and 2 cents for each of the model's replies. */
export async function createRunRequest(search_id, replies, fields = {}) {
  const { llm } = await startMockModel(replies);
  return createScriptRequest("javascript", {
    search_id,
    script: SCRIPT,
    scorecard: createScriptScorecard(createSplit(0, 2, 2)),
    llm: { ...llm, price: { input: 1000, output: 2000 } },
    expansions: replies.length,
    ...fields,
  });
}

export function createStubRequest(search_id, expansions, options = {}) {
  return {
    search_id,
    engine: "stub",
    expansions,
    scorecard: createScriptScorecard(createSplit(0, 1, 1)),
    options: { compact_events: true, ...options },
  };
}

/** A run of 9 expansions whose model responds only to the first `allowCalls(count)` calls. */
export async function createGatedRequest(id) {
  let allowedCallCount = 0;
  const respond = async ({ index }) => {
    while (index >= allowedCallCount) await new Promise((resolve) => setTimeout(resolve, 10));
    return formatResponse(`Step ${index}`, program((2 + index) / 20));
  };
  onTestFinished(() => {
    allowedCallCount = Number.POSITIVE_INFINITY;
  });
  const allowCalls = (calls) => {
    allowedCallCount = calls;
  };
  return { request: await createRunRequest(id, respond, { expansions: 9 }), allowCalls };
}
