import { once } from "node:events";
import { expect, test } from "vitest";
import { TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel } from "../support/service.js";
import { formatServerSentEvent, WIRE_FORMATS } from "../support/wire-formats.js";
import { createCliFixture, createTerminalOptions } from "./support.js";

test("a terminal shows a pause, and then a stream's progress", async () => {
  const { script, program } = TASKS.javascript;
  const { start } = createCliFixture({
    "evolve.yaml": "seed: seed.js\nevaluator: evaluator.js\n",
    "seed.js": program(0.1),
    "evaluator.js": script,
  });
  const events = WIRE_FORMATS.gemini
    .createEvents(formatFencedResponse(program(0.5)))
    .map(formatServerSentEvent);
  const streamEnd = Promise.withResolvers();
  const { url, requests } = await startMockModel(() => {
    if (!cli.output.includes("flash paused for")) return { status: 503 };
    return {
      async send(response) {
        response.writeHead(200, { "content-type": "text/event-stream" }).write(events.slice(0, -1).join(""));
        await streamEnd.promise;
        response.end(events.at(-1));
      },
    };
  });
  const { wrapper, env } = createTerminalOptions({ GEMINI_API_KEY: "gemini-key" });
  const cli = start(
    [
      "run",
      ".",
      "--model",
      "gemini/flash",
      "--base-url",
      new URL(url).origin,
      "--expansions",
      "1",
      "--no-probe",
    ],
    {
      wrapper: [...wrapper, "sh", "-c", 'stty cols 200 rows 50; exec "$@"', "sh"],
      env,
    },
  );
  const exit = once(cli.child, "close");
  await expect.poll(() => cli.output).toMatch(/1 call, receiving ~\d+ tokens/);
  streamEnd.resolve();
  expect(await exit).toEqual([0, null]);
  expect(cli.output).toMatch(/flash is available again.*120 tokens/s);
  expect(requests[0]).toMatchObject({
    path: "/v1beta/models/flash:streamGenerateContent?alt=sse",
    headers: { "x-goog-api-key": "gemini-key" },
  });
});
