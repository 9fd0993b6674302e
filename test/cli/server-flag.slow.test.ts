import { once } from "node:events";
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createTypedClient, getBundlesDirectory, readDirectoryTree } from "../support/bundles.js";
import { getFreePort } from "../support/redis.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel, useService } from "../support/service.js";
import { defineRemoteParityTests, env } from "./remote-shared.js";
import { createCliFixture } from "./support.js";

const service = useService();
const runOnServer = ({ run }, command, url = service.url) => run(`${command} --server ${url}`, { env });
const parseRunId = (output) => /^Run: (.*)/m.exec(output)[1];
const waitForOutput = (started, pattern) =>
  expect.poll(() => started.output, { timeout: 40_000 }).toMatch(pattern);

defineRemoteParityTests(service, ["script", "OpenEvolve"]);

test("a judged task sends its model endpoints", async () => {
  const fixture = createCliFixture();
  await fixture.run("init --mode judge");
  const { url } = await startMockModel(({ body, prompt }) =>
    body.model === "writer"
      ? formatFencedResponse("A clearer text.")
      : `Score: ${prompt.includes("A clearer text.") ? 9 : 4}`,
  );
  const command = `run . --expansions 1 --no-probe --model writer --judge-model judge --base-url ${url}`;
  expect((await runOnServer(fixture, command)).stdout).toContain("Held-out score: 0.4 → 0.9");
});

test("a task is sent once, without its secrets or results, and resumes", async () => {
  const fixture = createCliFixture({ ".env": "KEY=secret", "helper.txt": "sent once" });
  await fixture.run("init");
  appendFileSync(join(fixture.cwd, "evaluator.js"), 'const HELPER_PATH = "helper.txt";\n');
  const first = await runOnServer(fixture, "run . --expansions 20 --out best.js --ui");
  const id = parseRunId(first.stdout);
  expect(first.stderr).toMatch(/^warn: .* left out of the workspace: \.env\. .*\nUploading [\d.]+ KiB\.\n$/);
  expect(first.stdout).toContain(`Dashboard: ${service.url}/#/runs/${id}`);
  const { workspace_bundle } = JSON.parse(
    readFileSync(join(service.settings.dataDir, "evolve-runs", id, "request.json")),
  );
  expect(readDirectoryTree(join(getBundlesDirectory(service), workspace_bundle, "files"))).toEqual({
    data: "/",
    "helper.txt": "sent once",
  });

  const second = await runOnServer(fixture, "run . --resume --expansions 25 --json");
  const records = second.stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect([second.code, parseRunId(second.stderr), records.at(-1).event.candidates]).toEqual([0, id, 26]);
  expect(second.stderr).not.toContain("Uploading");

  writeFileSync(join(fixture.cwd, "helper.txt"), "changed");
  const third = await runOnServer(fixture, `run . --resume ${id.slice(0, -2)} --expansions 30`);
  expect([third.code, third.stderr]).toEqual([
    2,
    expect.stringContaining("its workspace changed after it started, in helper.txt"),
  ]);
});

test("the read commands take --server, and the server stores the run's metric", async () => {
  const fixture = createCliFixture();
  await fixture.run("init --mode dataset");
  const id = parseRunId((await runOnServer(fixture, "run . --expansions 3 --no-probe")).stdout);
  const reader = createCliFixture();
  const read = async (command) => (await runOnServer(reader, command)).stdout;
  expect(await read("runs")).toMatch(RegExp(`${id}.*rmse, lower is better`));
  expect(JSON.parse(await read(`show ${id.slice(0, -2)} --json`))).toMatchObject({
    searchId: id,
    minimises: "rmse",
  });
  expect(await read(`diff ${id} 1`)).toContain("+++ b/seed.js");
  expect(await read(`best ${id}`)).toContain("trainAndPredict");
  expect(await read(`report ${id} --out -`)).toContain('<script id="report"');
});

/** A TCP proxy to the service whose connections can be dropped. */
async function startProxy() {
  const sockets = new Set();
  const server = createServer((near) => {
    const far = connect(Number(new URL(service.url).port), "127.0.0.1");
    for (const socket of [near, far]) sockets.add(socket.on("error", () => {}));
    near.pipe(far).pipe(near);
  });
  await once(server.listen(await getFreePort(), "127.0.0.1"), "listening");
  const cut = () => {
    for (const socket of sockets) socket.destroy();
  };
  const close = () => {
    server.close();
    cut();
  };
  onTestFinished(close);
  return { url: `http://127.0.0.1:${server.address().port}`, cut, close };
}

async function startWaitingRun(url) {
  const fixture = createCliFixture();
  await fixture.run("init task");
  const model = await startMockModel(() => new Promise(() => {}));
  const flags = `--no-probe --workers 1 --model slow --base-url ${model.url} --server ${url}`;
  const started = fixture.start(`run task ${flags}`.split(" "), { env });
  const asked = (count) => expect.poll(() => model.requests.length, { timeout: 40_000 }).toBe(count);
  await Promise.all([asked(1), waitForOutput(started, /^seed/m)]);
  return { started, asked, summary: () => createTypedClient(service).get(parseRunId(started.output)) };
}

test("a dropped connection is restored, and Ctrl-C stops the run with no expansion lost", async () => {
  const { url, cut } = await startProxy();
  const { started, asked, summary } = await startWaitingRun(url);
  cut();
  await asked(2);
  started.child.kill("SIGINT");
  expect((await started.exited)[0]).toBe(130);
  expect(started.output).toMatch(
    /Best program: .*\n\nEnded early \(interrupted\).*\n.* --server .* --resume /,
  );
  expect(await summary()).toMatchObject({ status: "stopped", stopReason: "interrupted", candidates: 1 });
});

test("Ctrl-C ends the command even if the server is unreachable", async () => {
  const { url, close } = await startProxy();
  const { started, summary } = await startWaitingRun(url);
  let stderr = "";
  started.child.stderr.on("data", (chunk) => {
    stderr += chunk;
  });
  close();
  started.child.kill("SIGINT");
  expect([(await started.exited)[0], stderr]).toEqual([
    130,
    expect.stringContaining("did not confirm the stop"),
  ]);
  await expect.poll(async () => (await summary()).status).toBe("stopped");
});

test("a probe runs on the server, and what can't work there is rejected with the reason", async () => {
  const fixture = createCliFixture();
  await fixture.run("init task");
  const unreachableUrl = `http://127.0.0.1:${await getFreePort()}`;
  const outcomes = await Promise.all([
    runOnServer(fixture, "probe task"),
    runOnServer(fixture, "run task --mount task"),
    runOnServer(fixture, "run task", "http://me:secret@127.0.0.1"),
    runOnServer(fixture, "run task", unreachableUrl),
    fixture.run(`run task --server ${service.url}`, {
      env: { SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN: "wrong" },
    }),
  ]);
  expect(outcomes.map(({ code, stdout, stderr }) => [code, stdout + stderr])).toEqual([
    [0, expect.stringContaining("The scoring can rank")],
    [2, expect.stringContaining("--mount can't be used with --server: only the server's operator")],
    [2, expect.not.stringContaining("secret")],
    [1, expect.stringContaining("ECONNREFUSED")],
    [2, expect.stringContaining("Set SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN")],
  ]);
});
