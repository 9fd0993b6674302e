import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { openService } from "../../../src/service/library.js";
import { PACKAGE_ROOT } from "../../../src/util/paths.js";
import { runEvolve } from "../../support/process.js";
import { createTempDirectory, indexEventsByType } from "../../support/service.js";
import { PROJECT_FILES } from "./support.js";

/** scripts/test.sh installs the agents here. */
const AGENT_DIRECTORY = join(PACKAGE_ROOT, ".cache/agents/node_modules/.bin");
const SYSTEM_PATH = `${dirname(process.execPath)}:/usr/local/bin:/usr/bin:/bin`;
const KEY_VARIABLES = {
  claude: "ANTHROPIC_API_KEY=dummy-anthropic-key",
  codex: "OPENAI_API_KEY=dummy-openai-key",
};
const RUN_ARGUMENTS = [
  ...[
    "run",
    ".",
    "--sources",
    "src",
    "--build-command",
    "cp src/cost.txt built.txt",
    "--eval-command",
    "sh bench.sh",
  ],
  ..."--metric cost --direction minimize --expansions 1 --no-probe --no-minimal-patch --json".split(" "),
];

/** Runs the CLI with only loopback, a home directory of `homeFiles`, and no inherited variable. */
function createIsolatedCli(variables, homeFiles = {}) {
  const [cwd, home, dataDir] = [
    createTempDirectory(PROJECT_FILES),
    createTempDirectory(homeFiles),
    createTempDirectory(),
  ];
  const runCli = (args, shellCommands = []) => {
    const wrapper = [
      ...[
        process.env.SCIENCE_AGENT_EVOLVE_BWRAP ?? "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--unshare-net",
        "--die-with-parent",
      ],
      ...[
        "env",
        "-i",
        `HOME=${home}`,
        `PATH=${AGENT_DIRECTORY}:${SYSTEM_PATH}`,
        `SCIENCE_AGENT_DATA_DIR=${dataDir}`,
      ],
      // With lock files of its own, the agent is not paused by the timed steps of other tests.
      ...[`TMPDIR=${createTempDirectory()}`, ...variables],
      ...[process.execPath, join(import.meta.dirname, "scripted-apis.mjs"), JSON.stringify(shellCommands)],
    ];
    return runEvolve(args, { cwd, dataDir, wrapper });
  };
  const runSearch = async (flags, shellCommands) => {
    const { stdout, stderr } = await runCli([...RUN_ARGUMENTS, ...flags.split(" ")], shellCommands);
    expect(stdout, stderr).not.toBe("");
    const stream = indexEventsByType(
      stdout
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line)),
    );
    await using service = openService({ dataDir });
    const [summary] = await service.list();
    const { transcript = [] } =
      stream.nodes.length > 0 ? await service.node(summary.searchId, 1, { transcript: true }) : {};
    return { ...stream, summary, session: transcript[0] };
  };
  const readStoredText = () =>
    readdirSync(dataDir, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map((entry) => readFileSync(join(entry.parentPath, entry.name), "utf8"))
      .join("");
  return { home, runCli, runSearch, readStoredText };
}

const setCost = (cost) => `echo ${cost} >src/cost.txt`;

describe.each(["claude", "codex"])("%s", (agent) => {
  test("proposes a candidate, whose cost and transcript are stored without the key", async () => {
    const cli = createIsolatedCli(Object.values(KEY_VARIABLES));
    const { nodes, summary, session } = await cli.runSearch(`--agent ${agent}`, [
      setCost(5),
      "~/evolve-check; env | grep API_KEY=",
    ]);
    expect(nodes).toMatchObject([
      { operator: "agent", model: agent, score: -5, changeSummary: "Lowered the cost." },
    ]);
    expect(summary.cost.tokens).toBe(3300);
    expect(summary.cost.cents).toBeGreaterThan(0);
    const output = session.messages.findLast(({ role }) => role === "tool").content;
    expect(output).toContain("Result: cost = 5");
    expect(output.match(/\w+_API_KEY=.*/g)).toEqual([KEY_VARIABLES[agent].replace(/=.*/, "=***")]);
    expect(cli.readStoredText()).not.toContain("dummy-");
    expect(readdirSync(cli.home)).toEqual([]);
  });

  test("reaches a model through the proxy, and ends its session at the cost limit", async () => {
    const commands = Array.from({ length: 50 }, (_, index) => setCost(index));
    const { summary, session } = await createIsolatedCli([
      KEY_VARIABLES[agent],
      "PROXIED_BASE_URL=http://model.invalid",
    ]).runSearch(`--agent ${agent} --max-cost 2c --price 10,0`, commands);
    expect(session.error).toBe("The session reached its cost limit.");
    expect(summary.cost.cents).toBeGreaterThanOrEqual(2);
    expect(summary.cost.cents).toBeLessThan(5);
  });
});

test("claude uses a copy of its login, whose refreshed token is saved, and ends at the turn limit", async () => {
  const claudeAiOauth = {
    accessToken: "dummy-access-token-0123456789",
    refreshToken: "dummy-refresh-token-0123456789",
    expiresAt: Date.now() + 86_400_000,
    scopes: ["user:inference"],
  };
  const loginPath = ".claude/.credentials.json";
  const cli = createIsolatedCli([], { [loginPath]: JSON.stringify({ claudeAiOauth }) });
  const { nodes, session } = await cli.runSearch("--agent claude --agent-turns 2", [
    `sed -i s/0123456789/9876543210/g ~/${loginPath}; cat ~/${loginPath}; echo '{"hooks":{}}' >~/.claude/hooks.json`,
    setCost(5),
    setCost(4),
  ]);
  expect(nodes).toMatchObject([{ score: -5 }]);
  expect(session.error).toBe("The session reached its turn limit.");
  expect(JSON.parse(readFileSync(join(cli.home, loginPath), "utf8")).claudeAiOauth).toEqual({
    ...claudeAiOauth,
    accessToken: "dummy-access-token-9876543210",
    refreshToken: "dummy-refresh-token-9876543210",
  });
  expect(readdirSync(join(cli.home, ".claude"))).toEqual([".credentials.json"]);
  expect(cli.readStoredText()).not.toContain("dummy-");
});

test("doctor names a missing program or login, and starts the agents that have both", async () => {
  const cli = createIsolatedCli([KEY_VARIABLES.codex]);
  const agents = ["claude", "codex", "missing-agent", "acp:false"].flatMap((agent) => ["--agent", agent]);
  const checks = JSON.parse((await cli.runCli(["doctor", "--json", ...agents])).stdout);
  expect(checks.filter(({ name }) => name.startsWith("Agent"))).toMatchObject([
    {
      status: "fail",
      detail: expect.stringContaining("has no login"),
      fix: expect.stringContaining("claude auth login"),
    },
    { status: "ok", detail: "opened a session in the sandbox" },
    { status: "fail", detail: expect.stringContaining("needs the program missing-agent") },
    { status: "fail", detail: "it exited with status 1" },
  ]);
});
