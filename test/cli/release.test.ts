import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { assignCaseIds } from "../../src/domains/splits.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { createReleaseFixture } from "../releases/support.js";
import { createTargetFixture } from "../releases/targets/support.js";
import { runEvolve } from "../support/process.js";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { createTempDirectory, useService } from "../support/service.js";
import { createCliFixture } from "./support.js";

const service = useService();
const { run, search, promote } = createReleaseFixture(service);

test("the walk-through in docs/releases.md prints what it shows", async () => {
  const page = readFileSync(join(PACKAGE_ROOT, "docs/releases.md"), "utf8");
  const steps = [...page.matchAll(/^```console\n(.*?)^```/gms)].flatMap(([, block]) =>
    block.split(/^\$ evolve /m).slice(1),
  );
  expect(steps.length).toBeGreaterThan(8);
  const { run } = createCliFixture();
  for (const step of steps) {
    const [command, ...expectedLines] = step.trimEnd().split("\n");
    const { code, stdout, stderr } = await run(
      command.match(/"[^"]*"|\S+/g).map((word) => word.replaceAll('"', "")),
    );
    expect(code, `${command}: ${stderr}`).toBe(0);
    for (const line of expectedLines) expect(stdout).toContain(line.replace("…", "").trim());
  }
});

test.each(["the data directory", "--server"])(
  "a pending promotion is reviewed, approved and rolled back through %s",
  async (transport) => {
    const name = transport === "--server" ? "remote" : "local";
    const processOptions =
      transport === "--server"
        ? {
            dataDir: createTempDirectory(),
            env: { SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN: service.settings.token },
          }
        : { dataDir: service.settings.dataDir };
    const release = (...args) =>
      runEvolve(
        ["release", ...args, ...(processOptions.env ? ["--server", service.url] : [])],
        processOptions,
      );

    const held = await release("promote", await search("id < 0 ? fetch() : /* \u202E */ 0.5"), "--as", name);
    expect([held.code, held.stdout]).toEqual([4, expect.stringContaining("network: fetch, line 2")]);
    expect((await release("diff", name, "held")).stdout).toContain(
      "+  return id < 0 ? fetch() : /* <U+202E> */ 0.5;",
    );
    await release("pause", name);
    expect(await release("approve", name)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("paused"),
    });
    await release("resume", name);
    expect((await release("approve", name, "--by", "ops")).stdout).toContain(
      "is at generation 1 (on probation)",
    );
    const rolledBack = JSON.parse(
      (await release("rollback", name, "--original", "--reason", "\x1b[2JDrill", "--json")).stdout,
    );
    expect(rolledBack).toMatchObject({ current: 0, generations: [{}, { approval: { by: "ops" } }] });
    expect((await release("status", name)).stdout).toContain("from generation 1 to 0. Drill");
    expect((await release("list")).stdout).toMatch(new RegExp(`^${name} +0 +2 +1 `, "m"));
    expect((await release("verify", name, "--head", "1".repeat(64))).code).toBe(1);
  },
);

test("promote --server accepts a prefix of a run id, and rejects an ambiguous or missing one", async () => {
  const id = await search(0.5, { search_id: "prefix-one" });
  await search(0.6, { search_id: "prefix-two" });
  const env = { SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN: service.settings.token };
  const runPromote = (prefix) =>
    createCliFixture().run(`release promote ${prefix}--as prefixed --json --server ${service.url}`, { env });
  expect(await runPromote("prefix- ")).toMatchObject({ code: 2, stderr: expect.stringMatching(/2 runs/) });
  expect(await runPromote("")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("requires a run id"),
  });
  const { target } = JSON.parse((await runPromote("prefix-o ")).stdout);
  expect(target.generations[1].origin.searchId).toBe(id);
});

test("a live generation that fails for lack of a grant is not replaced by a worse candidate", async () => {
  const { script, program } = TASKS.python;
  const request = createScriptRequest("python", {
    script: script.replace(
      "result =",
      `if cases != [${assignCaseIds(createSplit(0, 1, 1)).gate.ids}] and candidate.value(cases) == 0.9: os.environ["KEY"]\nresult =`,
    ),
    scorecard: createScriptScorecard(createSplit(0, 1, 1)),
  });
  const [better, worse] = [await run(request, program(0.9)), await run(request, program(0.2))];
  const args = ["release", "promote", better, "--as", "granted", "--env", "KEY=1"];
  expect((await runEvolve(args, { dataDir: service.settings.dataDir })).code).toBe(0);
  expect(await promote("granted", worse)).toMatchObject({
    code: "scoring_failed",
    message: expect.stringContaining("Generation 1 now fails on the held-out shards"),
  });
  const { stdout } = await runEvolve(["release", "status", "granted"], { dataDir: service.settings.dataDir });
  expect(stdout).toMatch(/\[rejected\] .* Generation 1 now fails on the held-out shards: KeyError/);
});

test("a promotion over --server is not limited by fetch's headersTimeout", async () => {
  const { port } = await startHttpServer(({ method }, response) => {
    if (method === "GET") return response.end(JSON.stringify({ searchId: "run", waiting: [] }));
    const detail = { code: "gate_failed", message: "Rejected after a delay." };
    setTimeout(() => response.writeHead(422).end(JSON.stringify({ detail })), 1500);
  });
  // Shortens the default `headersTimeout` of five minutes, for the promotion's request alone.
  const undici = JSON.stringify(createRequire(import.meta.url).resolve("undici"));
  const preload = `const { Agent, setGlobalDispatcher } = require(${undici});
const shortenTimeout = (dispatch) => (options, handler) =>
  dispatch(options.method === "POST" ? { ...options, headersTimeout: 1 } : options, handler);
setGlobalDispatcher(new Agent().compose(shortenTimeout));`;
  const env = {
    NODE_OPTIONS: `--require ${JSON.stringify(join(createTempDirectory({ "a.cjs": preload }), "a.cjs"))}`,
  };
  const { stderr } = await createCliFixture().run(
    `release promote run --as slow --server http://127.0.0.1:${port}`,
    {
      env,
    },
  );
  expect(stderr).toContain("Rejected after a delay.");
});

test("--server takes no permissions, and a lost connection is a failure that names the service", async () => {
  const { port } = await startHttpServer((request) => request.socket.destroy());
  const runPromote = (extraFlags) =>
    createCliFixture().run(`release promote run --as t --server http://127.0.0.1:${port}${extraFlags}`);
  expect(await runPromote(" --allow-network")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--allow-network can't be used with --server"),
  });
  expect(await runPromote("")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`127.0.0.1:${port}: `),
  });
});

test("--server is rejected if it is empty or contains credentials, which are never printed", async () => {
  for (const server of ["", "http://ops:hunter2@127.0.0.1:1"]) {
    const { code, stderr } = await runEvolve(["release", "list", "--server", server], {
      dataDir: createTempDirectory(),
    });
    expect([code, stderr]).toEqual([2, expect.stringContaining("--server takes an http")]);
    expect(stderr).not.toContain("hunter2");
  }
});

test("list names a corrupted target, and --from-generation makes a rollback idempotent", async () => {
  const { dataDir, targets, report } = await createTargetFixture(2);
  await report(2, { incident: "No" });
  expect(await runEvolve(["release", "rollback", "t", "--from-generation", "2"], { dataDir })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("t is at generation 1, not 2"),
  });
  for (const name of ["head.json", "ledger.ndjson"] as const)
    writeFileSync(targets.getDirectory("t").getPath(name), "?\n");
  expect(await runEvolve(["release", "list"], { dataDir })).toMatchObject({
    code: 1,
    stderr: "t is corrupted: line 1 of the ledger was edited.\n",
  });
});

async function startHttpServer(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  return server.address() as AddressInfo;
}
