import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createCliFixture } from "../../cli/support.js";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../../support/requests.js";
import { formatFencedResponse } from "../../support/scripted-model.js";
import { startMockModel } from "../../support/service.js";
import { loadProject, openAgentService, PROJECT_FILES } from "./support.js";

const createSingleFileRequest = (fields = {}) =>
  createScriptRequest("javascript", {
    scorecard: createScriptScorecard(createSplit(1, 1, 1)),
    agents: { names: ["agent"] },
    expansions: 1,
    ...fields,
  });

test("an agent shares a single-file run with a model, and repairs its own candidate", async () => {
  const model = await startMockModel([formatFencedResponse(TASKS.javascript.program(0.2))]);
  const { run, readTranscript } = openAgentService(
    `ls; if grep -q 'Fix this' "$EVOLVE_PROMPT_FILE"; then sed -i s/undefinedName/0.5/ candidate.js; ~/evolve-check
     else sed -i 's/return .*/return undefinedName;/' candidate.js; fi`,
  );
  const agents = { names: ["agent"], share: 0.5 };
  const { nodes } = await run(
    createSingleFileRequest({ llm: model.llm, agents, expansions: 2, options: { repair_attempts: 1 } }),
  );
  expect(nodes).toMatchObject([
    { operator: "agent", score: 0.5 },
    { operator: "rewrite", score: 0.2 },
  ]);
  expect(model.requests).toHaveLength(1);
  const [proposal, repair] = await readTranscript(1);
  expect(proposal.messages.at(-1).content).toBe("candidate.js\n");
  expect(repair.purpose).toBe("repair");
  expect(repair.messages.at(-1).content).toContain("Result: score = 0.5");
});

test("an agent connects only to the local server that the operator named, and sees no data directory", async () => {
  const [allowed, other] = [await startMockModel(["allowed"]), await startMockModel(["other"])];
  const post = (url, flags = "") =>
    `curl -s -o /dev/null -w '%{http_code}/%{http_connect} ' -d '{}' ${flags} ${url};`;
  const viaProxy = "--noproxy ''";
  const requests = [allowed.url, other.url].flatMap((url) => [
    post(url),
    post(url, viaProxy),
    post(url, `${viaProxy} -p`),
  ]);
  const agentEnv = { MODEL_URL: allowed.url, DATA_DIRECTORY: "" };
  const { run, readTranscript, dataDir } = openAgentService(
    `${requests.join(" ")} ${post(other.url.replace("127.0.0.1", "localhost"), viaProxy)} test -e "$DATA_DIRECTORY" || echo hidden`,
    agentEnv,
  );
  agentEnv.DATA_DIRECTORY = dataDir;
  await run(createSingleFileRequest());
  const [{ messages }] = await readTranscript(1);
  expect(messages.at(-1).content).toBe("200/000 200/000 200/200 000/000 403/000 000/403 403/000 hidden\n");
  expect([allowed.requests.length, other.requests.length]).toEqual([3, 0]);
  expect(existsSync(dataDir)).toBe(true);
});

test("a candidate that contains the agent's key is dropped", async () => {
  const { run } = openAgentService('echo "// $AGENT_KEY" >>candidate.js', { AGENT_KEY: "agent-secret" });
  const { nodes, records } = await run(createSingleFileRequest());
  expect(nodes[0].error).toContain("wrote a key or a login to an editable file");
  expect(JSON.stringify(records)).not.toContain("agent-secret");
});

test("the files are scored as they are at the timeout", async () => {
  const { request } = await loadProject({ agents: { timeout_seconds: 3 } });
  const { run, readTranscript } = openAgentService("echo 7 >src/cost.txt; sleep 600");
  expect((await run(request)).nodes).toMatchObject([{ score: -7 }]);
  expect(await readTranscript(1)).toMatchObject([{ error: "The session reached its time limit." }]);
});

test("a timed evaluation pauses the agents, and does not wait for them", async () => {
  const { request } = await loadProject({
    metric: "wall_time",
    direction: undefined,
    evalCommand: "sleep 0.5",
    options: { verify_seconds: 0 },
  });
  const { run, readTranscript } = openAgentService(
    `touch /tmp/times; (while :; do date +%s%3N >>/tmp/times; sleep 0.01; done) &
    wait_for_samples() { count=$(wc -l </tmp/times); until [ $(wc -l </tmp/times) -ge $((count + 2)) ]; do sleep 0.01; done; }
    wait_for_samples; ~/evolve-check >/dev/null; wait_for_samples; cat /tmp/times`,
  );
  await run(request);
  const [{ messages }] = await readTranscript(1);
  const times = messages.at(-1).content.trim().split("\n").map(Number);
  expect(Math.max(...times.slice(1).map((time, index) => time - times[index]))).toBeGreaterThanOrEqual(500);
});

test("three failures in a row end the run", async () => {
  const { run } = openAgentService("echo usage limit reached >&2; exit 3");
  const { nodes, log, finished } = await run(createSingleFileRequest({ expansions: 10 }));
  expect(nodes).toHaveLength(2);
  expect(log).toContain("failed 3 times in a row: it exited with status 3: usage limit reached");
  expect(finished.status).toBe("failed");
});

test("a budget that a plain command can't observe is an error", async () => {
  const { run } = openAgentService("true");
  const { nodes, log } = await run(createSingleFileRequest({ options: { max_cents: 100 } }));
  expect(nodes).toEqual([]);
  expect(log).toContain("reports no usage");
});

test("a stop kills the agent, and a resume needs its command again", async () => {
  const signalServer = await startMockModel(["started"]);
  const cli = createCliFixture({
    ...Object.fromEntries(Object.entries(PROJECT_FILES).map(([path, text]) => [join("project", path), text])),
    "agent.sh": "#!/bin/sh\necho 6 >src/cost.txt\n",
  });
  const task = [
    "project",
    "--sources",
    "src",
    "--eval-command",
    "echo cost: $(cat src/cost.txt)",
    "--metric",
    "cost",
  ];
  const variable = ["--agent-env", `URL=${signalServer.url}`];
  const started = cli.start([
    ...["run", ...task, "--direction", "minimize", "--expansions", "1", "--no-probe", ...variable],
    ...["--agent", "curl -d {} $URL; sleep 600"],
  ]);
  await expect.poll(() => signalServer.requests).toHaveLength(1);
  started.child.kill("SIGINT");
  expect((await started.exited)[0]).toBe(130);
  expect(started.output).toContain("To resume, with URL exported");

  expect((await cli.run(["run", "--resume", ...variable])).stderr).toContain(
    "Give them again: --agent COMMAND",
  );
  const script = join(cli.cwd, "agent.sh");
  const resumed = await cli.run([
    "run",
    "--resume",
    ...variable,
    "--agent",
    `sh ${script}`,
    "--mount",
    script,
  ]);
  expect(resumed.stdout).toContain("improved: cost 10 → 6");
});
