import { expect, test } from "vitest";
import { isAlive, listDescendants, startServiceProcess } from "../support/process.js";
import { createScriptRequest } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, readStream, startMockModel } from "../support/service.js";

const POLL_OPTIONS = { timeout: 30_000 };

test.each(["SIGTERM", "SIGKILL"])("nothing outlives the service after %s", async (signal) => {
  const server = await startServiceProcess({ dataDir: createTempDirectory() });
  const infiniteLoops = { python: "import os\nos.fork()\nwhile True: pass", javascript: "for (;;);" };
  const streams = [];
  for (const [language, code] of Object.entries(infiniteLoops)) {
    const { llm } = await startMockModel([formatFencedResponse(code)]);
    const response = await server.post("/runs", createScriptRequest(language, { search_id: language, llm }));
    streams.push(
      readStream(response).then(
        ({ finished }) => finished.stopReason,
        () => "disconnected",
      ),
    );
    await expect.poll(async () => (await server.get(`/runs/${language}`)).cost.tokens, POLL_OPTIONS).toBe(15);
  }
  const tree = listDescendants(server.child.pid);
  server.child.kill(signal);

  expect(await server.exited).toEqual(signal === "SIGTERM" ? [0, null] : [null, signal]);
  expect(await Promise.all(streams)).toEqual(
    signal === "SIGTERM" ? ["shutdown", "shutdown"] : ["disconnected", "disconnected"],
  );
  expect(tree.length).toBeGreaterThan(4);
  await expect.poll(() => tree.filter(isAlive), POLL_OPTIONS).toEqual([]);
});
