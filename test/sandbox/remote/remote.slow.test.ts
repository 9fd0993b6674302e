import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { runEvolve, spawnEvolve } from "../../support/process.js";
import { startRedis } from "../../support/redis.js";
import { createTempDirectory } from "../../support/service.js";
import { createSearchRequest, startCoordinator, startWorker, waitUntil } from "./support.js";

test("a command whose probe or promotion has no worker reports it, and continues when one joins", async () => {
  const service = await startCoordinator(await startRedis());
  const env = { SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN: service.settings.token };
  const [task, options] = [createTempDirectory(), { dataDir: createTempDirectory(), env }];
  await runEvolve(["init", task], options);
  const withLateWorker = async (args) => {
    const { child, exited } = spawnEvolve([...args, "--server", service.url], options);
    const stdout = text(child.stdout);
    let stderr = "";
    child.stderr.on("data", (chunk) => {
      stderr += chunk;
    });
    await waitUntil(() => stderr.includes("Waiting for a worker") || child.exitCode !== null);
    expect(await service.get("/workers"), stderr).toEqual({ workers: 0, waiting: [expect.any(String)] });
    const worker = await startWorker(service);
    expect((await exited)[0], stderr).toBe(0);
    expect(await service.get("/workers")).toEqual({ workers: 1, waiting: [] });
    worker.child.kill();
    await waitUntil(async () => (await service.get("/workers")).workers === 0);
    return stdout;
  };
  const [, id] = /^Run: (\S+)/m.exec(await withLateWorker(["run", task, "--workers", "1"]));
  await withLateWorker(["release", "promote", id, "--as", "cart"]);
  expect((await service.get("/targets/cart")).generations).toHaveLength(2);
});

test("a result past its limit fails its candidate, and names the limit", async () => {
  const service = await startCoordinator(await startRedis());
  await startWorker(service);
  const { nodes } = await service.run(await createSearchRequest("javascript", ['"x".repeat(5e6)']));
  expect(nodes[0].error).toContain("result is over 4 MiB");
});
