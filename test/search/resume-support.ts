import { setTimeout } from "node:timers/promises";
import { expect } from "vitest";
import { sha256 } from "../../src/util/hash.js";
import { createRandom } from "../../src/util/random.js";
import { checkInvariants } from "../support/invariants.js";
import { startServiceProcess } from "../support/process.js";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, indexEventsByType, startMockModel, streamRecords } from "../support/service.js";

/** A generator seeded by `prompt`, without the evaluation time in it, which varies with the machine's load. */
export function createPromptRandom(prompt) {
  return createRandom(sha256(prompt.replace(/; evaluated in .*/g, "")));
}

/** The same prompt always gets the same response, and a fifth of them are invalid. */
function generateResponse({ prompt }) {
  const random = createPromptRandom(prompt);
  const padding = ` # ${"word ".repeat(random() * 30)}${random()}`;
  return formatFencedResponse(TASKS.python.program((random() < 0.2 ? "oops" : random()) + padding));
}

/** Kills the service at seeded random points, and resumes each time from the last sequence number received. */
async function runWithRestarts(body, killCount) {
  const dataDir = createTempDirectory();
  const random = createRandom("kills", body.algorithm, body.workers);
  const records = [];
  for (let execution = 0; execution <= killCount; execution++) {
    const server = await startServiceProcess({ dataDir });
    const killAtCount = execution < killCount ? records.length + 1 + Math.floor(random() * 20) : Infinity;
    const response = await server.post("/runs", { ...body, resume_from_sequence: records.length });
    expect(response.status).toBe(200);
    try {
      for await (const record of streamRecords(response)) {
        records.push(record);
        if (records.length < killAtCount) continue;
        await setTimeout(random() * 8);
        server.child.kill("SIGKILL");
        break;
      }
    } finally {
      server.child.kill("SIGKILL");
      await server.exited;
    }
  }
  return indexEventsByType(records);
}

/** Checks that a run loses and repeats no event over `killCount` restarts. `service` runs the uninterrupted reference. */
export async function checkResumeAfterKills(service, { algorithm, workers, killCount, expansions }) {
  const { llm } = await startMockModel(async (call) => setTimeout(5 * workers, generateResponse(call)));
  const fields = {
    algorithm,
    workers,
    llm,
    expansions,
    scorecard: createScriptScorecard(createSplit(1, 2, 1)),
  };
  const body = createScriptRequest("python", {
    ...fields,
    search_id: `killed-${algorithm}`,
    options: { repair_attempts: 1 },
  });
  const { records, events, finished, log } = await runWithRestarts(body, killCount);
  checkInvariants(records);
  expect([finished.status, finished.candidates, log]).toEqual(["succeeded", expansions + 1, ""]);
  if (workers === 1) expect(events).toEqual((await service.run(body)).events);
}

export const createTunerRequest = (fields) =>
  createScriptRequest("javascript", { ...fields, options: { proposer: "tuner", ...fields.options } });
