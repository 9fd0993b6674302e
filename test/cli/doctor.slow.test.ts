import { once } from "node:events";
import { chmodSync, readdirSync } from "node:fs";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { getProvider, PROVIDER_NAMES } from "../../src/models/providers/registry.js";
import { createCliFixture } from "./support.js";

const NO_KEYS = Object.fromEntries(
  PROVIDER_NAMES.flatMap((name) => getProvider(name).apiKeyVariables.map((key) => [key, ""])),
);
const BARE = { SCIENCE_AGENT_EVOLVE_BWRAP: "/nonexistent", SCIENCE_AGENT_EVOLVE_PYTHON: "/nonexistent" };
const indexByName = (stdout) => Object.fromEntries(JSON.parse(stdout).map((result) => [result.name, result]));

test("a machine that runs these tests passes, and is left as it was", async () => {
  const { run, cwd } = createCliFixture();
  const { code, stdout } = await run("doctor", { env: NO_KEYS });
  expect([code, readdirSync(cwd)]).toEqual([0, []]);
  for (const name of ["Node", "Data directory", "Isolate addon", "Jail", "Python venv"])
    expect(stdout).toContain(`ok    ${name}`);
});

test("each part that fails comes with its fix", async () => {
  const { run, cwd } = createCliFixture({ file: "" });
  const { code, stdout } = await run("doctor --json", {
    dataDir: `${cwd}/file/data`,
    env: { ...NO_KEYS, ...BARE },
  });
  const failure = (fix) => ({ status: "fail", fix: expect.stringContaining(fix) });
  expect(code).toBe(1);
  expect(indexByName(stdout)).toMatchObject({
    "Data directory": failure("SCIENCE_AGENT_DATA_DIR"),
    "Isolate addon": { status: "ok" },
    Jail: failure("install bubblewrap"),
    Python: failure("python3-venv"),
  });
});

/** Replaces bubblewrap with a bash script. */
function createBwrapEnvironment(script) {
  const path = `${createCliFixture({ bwrap: `#!/bin/bash\n${script}\n` }).cwd}/bwrap`;
  chmodSync(path, 0o755);
  return { ...NO_KEYS, SCIENCE_AGENT_EVOLVE_BWRAP: path };
}

test("a bubblewrap older than the minimum is reported with both versions", async () => {
  const env = createBwrapEnvironment('[[ $1 == --version ]] && exec echo bubblewrap 0.6.1\nexec bwrap "$@"');
  expect(indexByName((await createCliFixture().run("doctor --json", { env })).stdout).Jail).toMatchObject({
    status: "fail",
    detail: expect.stringContaining("0.6.1 is older than 0.7.0"),
    fix: expect.stringContaining("SCIENCE_AGENT_EVOLVE_BWRAP"),
  });
});

test("an interpreter that lacks a module of the harness gives one line with its fix", async () => {
  const { run, cwd } = createCliFixture({ "modules/ctypes.py": "import _absent_ctypes" });
  await run("init task --language python");
  const { stdout, stderr, code } = await run(
    `run task --mount ${cwd}/modules:/modules --env PYTHONPATH=/modules`,
  );
  expect(code).not.toBe(0);
  expect(stdout + stderr).toMatch(/No module named '_absent_ctypes'\. Fix: .*SCIENCE_AGENT_EVOLVE_PYTHON/);
  expect(stdout + stderr).not.toContain("Traceback");
});

test("keys are tried at their APIs, and never shown", async () => {
  const headersByPath = {};
  const server = createServer(({ url, headers }, response) => {
    headersByPath[url] = headers;
    response.writeHead(headers.authorization === "Bearer sk-right" ? 200 : 401).end(JSON.stringify(headers));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const base = `http://127.0.0.1:${server.address().port}`;
  const keys = { OPENAI_API_KEY: "sk-right", ANTHROPIC_API_KEY: "sk-wrong", OPENROUTER_API_KEY: "sk-right" };
  const env = {
    ...NO_KEYS,
    ...BARE,
    ...keys,
    OPENROUTER_BASE_URL: `${base}/router`,
    OPENAI_BASE_URL: `${base}/openai/v1`,
    ANTHROPIC_BASE_URL: base,
  };
  const { stdout, stderr } = await createCliFixture().run("doctor --json", { env });
  expect(indexByName(stdout)).toMatchObject({
    OPENAI_API_KEY: { status: "ok" },
    ANTHROPIC_API_KEY: { status: "fail" },
    OPENROUTER_API_KEY: { status: "ok" },
  });
  expect(Object.keys(headersByPath).sort()).toEqual(["/openai/v1/models", "/router/key", "/v1/models"]);
  // The key is checked under the API version that runs use.
  expect(headersByPath["/v1/models"]).toMatchObject(getProvider("anthropic").buildHeaders("sk-wrong"));
  expect(stdout + stderr).not.toContain("sk-");
});

test("a task that this machine can't run exits with 3 and points to doctor", async () => {
  const { run } = createCliFixture();
  await run("init task --language python");
  expect(await run("run task", { env: BARE })).toMatchObject({
    code: 3,
    stderr: expect.stringMatching(/ doctor\n$/),
  });
});
