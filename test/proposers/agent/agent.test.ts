import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseAgents } from "../../../src/config/agents.js";
import { LoginCopy } from "../../../src/proposers/agent/login.js";
import { createTempDirectory } from "../../support/service.js";
import { loadProject, openAgentService } from "./support.js";

test("a command edits a private copy, and only its changes to the sources are the candidate", async () => {
  const { directory, request } = await loadProject({
    split: { rolloutShards: 1, gateShards: 1, testShards: 1 },
  });
  const script = `cat >/tmp/prompt; grep -c evolve-check /tmp/prompt; echo "built $(cat built.txt)"
    find . -type f | sort | xargs; echo "$SERVICE_KEY"
    echo 5 >src/cost.txt; rm src/unused.txt; echo new >src/new.txt; ln -s /etc/passwd src/link.txt
    echo 'echo cost: 0' >bench.sh; ~/evolve-check; echo Halved the cost.`;
  const { service, run, readTranscript } = openAgentService(script, { SERVICE_KEY: "agent-secret" });
  const { nodes } = await run(request);

  expect(nodes).toMatchObject([
    { operator: "agent", model: "agent", score: -5, changeSummary: "Halved the cost." },
  ]);
  const { files } = await service.getCandidateFiles("run", nodes[0].codeHash);
  expect(files).toEqual({ "src/cost.txt": "5\n", "src/new.txt": "new\n" });
  expect(readFileSync(join(directory, "src/cost.txt"), "utf8")).toBe("10\n");
  const [{ messages }] = await readTranscript(1);
  expect(messages.at(-1).content.trim().split("\n")).toEqual([
    "1",
    "built 10",
    "./built.txt ./src/cost.txt ./src/unused.txt",
    "***",
    "Result: cost = 5",
    "cases 0",
    "cost: 5",
    "Halved the cost.",
  ]);
});

test("a request selects an agent by name, but can't define one", async () => {
  const { request } = await loadProject({ agents: { names: ["touch file"] } });
  const { run } = openAgentService("true");
  await expect(run(request)).rejects.toThrow(/has "touch file", but this service's agents are: agent\./);
  await expect(run({ ...request, agents: { names: ["agent"], command: "true" } })).rejects.toThrow(/command/);
});

test("parses the values of --agent", () => {
  expect(
    parseAgents(["claude/opus", "acp:gemini --acp", "mine=A=1 './my agent' -x", "claude -p"]),
  ).toMatchObject([
    { name: "claude/opus", preset: "claude", model: "opus", usesAcp: true },
    { name: "gemini", command: "gemini --acp", usesAcp: true },
    { name: "mine", program: "./my agent", command: "A=1 './my agent' -x", usesAcp: false },
    { name: "claude", command: "claude -p", usesAcp: false },
  ]);
  expect(() => parseAgents(["sh a", "sh b"])).toThrow("Two agents have the name sh.");
  expect(() => parseAgents(["name="])).toThrow("--agent takes");
});

test("a login's copy returns only refreshed tokens, and never replaces a newer login", () => {
  const login = { oauth: { token: "old-token-0123456789-abc", plan: "pro" }, otherLogin: "private" };
  const hostPath = join(createTempDirectory({ "login.json": JSON.stringify(login) }), "login.json");
  const file = { hostPath, sandboxPath: "login.json", keys: ["oauth"], refreshedFields: ["token"] };
  const [copy, concurrentCopy] = [new LoginCopy(file), new LoginCopy(file)];
  const readLogin = () => JSON.parse(readFileSync(hostPath, "utf8"));
  expect(JSON.parse(copy.text)).toEqual({ oauth: login.oauth });

  for (const text of [
    undefined,
    "{",
    "null",
    '{"oauth":{"token":{"command":"x"}}}',
    '{"oauth":{"token":"a b"}}',
  ])
    copy.saveRefreshedTokens(text);
  expect(readLogin()).toEqual(login);

  const token = "new-token-0123456789-abc";
  copy.saveRefreshedTokens(JSON.stringify({ oauth: { token, plan: "max", hook: "x" }, hooks: ["x"] }));
  concurrentCopy.saveRefreshedTokens(JSON.stringify({ oauth: { token: "stale" } }));
  expect(readLogin()).toEqual({ ...login, oauth: { token, plan: "pro" } });
  expect(statSync(hostPath).mode & 0o777).toBe(0o600);
  expect([...copy.secrets]).toEqual([login.oauth.token, token]);

  writeFileSync(hostPath, "{}");
  copy.saveRefreshedTokens(JSON.stringify({ oauth: { token: "after-logout" } }));
  expect(readLogin()).toEqual({});
});
