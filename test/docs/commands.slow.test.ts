import { execFile } from "node:child_process";
import { chmodSync, cpSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, ENV_DIR, startMockModel, useService } from "../support/service.js";
import { createSpeedup } from "../support/speedups.js";
import { listCodeBlocks, listCommands, listPages, readPage } from "./pages.js";

/** The commands that are not run, with the reason. command-syntax.test.ts still parses those of `evolve`. */
const SKIPPED_COMMANDS = [
  [/^npm (test|run (setup|demo))\b/, "It builds the checkout that the tests are using."],
  [
    /^npm (link|install)\b/,
    "It installs outside the test's directory; package.slow.test.ts covers installs.",
  ],
  [/^npm start\b/, "It needs the fixed port 4313. The test's service replaces it."],
  [/^npm run bench\b|^npx tsx bench\//, "A benchmark takes minutes, and needs an idle machine."],
  [/\bdocker\b/, "It needs a Docker engine."],
  [/\bsudo\b/, "It changes the machine."],
  [/\.internal\b|_HOST=0\.0\.0\.0/, "It needs several machines."],
  [/^(claude|codex) /, "It configures a coding agent that is not installed."],
];

/** test/cli/release.test.ts runs this page's commands. */
const SEPARATELY_TESTED_PAGE = "docs/releases.md";

const CHANGED_TEMPLATE_SEED = readPage("src/tasks/templates/script/javascript/seed.js").replace(
  /EVOLVE-BLOCK-START.*/,
  "$&\n// Changed.",
);
const COMMIT = "git init -qb main && git add . && git commit -qm Seed";
const CREATE_TASK = { setup: "evolve init my-task" };

/** What each page assumes: `setup` runs first, `files` exist, and the model optimizes `example`. */
const FIXTURES = {
  "README.md": {
    example: "python-spelling",
    setup: `cd examples/python-spelling; rm evolve.yaml; ${COMMIT}`,
  },
  "docs/getting-started.md": { example: "python-spelling" },
  "docs/concepts.md": {
    example: "python-spelling",
    setup: `cd examples/python-spelling; ${COMMIT}; cp "$FASTER_SOURCE_PATH" spelling/__init__.py`,
  },
  "docs/repositories.md": {
    example: "rust-word-count",
    setup: "cd examples/rust-word-count; rm evolve.yaml",
  },
  "docs/cli.md": {
    files: () => ({ "better.js": CHANGED_TEMPLATE_SEED }),
    before: { "evolve hint": "evolve run my-task --manual & until evolve hint Ready; do sleep 0.5; done" },
  },
  "docs/search.md": {
    ...CREATE_TASK,
    files: (page) => ({ "mine.json": listCodeBlocks(page, ["json"])[0].code }),
  },
  "docs/models.md": CREATE_TASK,
  "docs/operations.md": CREATE_TASK,
  "docs/migrating.md": {
    files: (page) => ({
      "my_task/initial_program.py": "def solve(n):\n    return n * 1.5\n",
      "my_task/evaluator.py": listCodeBlocks(page, ["python"])[0].code,
      "my_task/config.yaml": "max_iterations: 12\nevaluator: { parallel_evaluations: 1 }\n",
    }),
  },
};

/** With --model, it adds the scripted model's URL, and limits a run to one expansion. */
const EVOLVE_WRAPPER = `#!/bin/bash
[[ $1 == run && " $* " == *" --model "* ]] && set -- "$@" --base-url "$MODEL_URL" --expansions 1 --verify-time 10
exec "${process.execPath}" "${join(PACKAGE_ROOT, "dist/cli/main.js")}" "$@"
`;
/** After a failed command, a background job would keep the output pipes open. */
const KILL_JOBS_ON_EXIT = "trap 'jobs -p | xargs -r kill' EXIT";
const STEP_SEPARATOR = "==== step ====";

const service = useService({ token: undefined });

function listRunnableCommands(page) {
  const commands = listCommands(readPage(page));
  return commands.filter(({ command }) => !SKIPPED_COMMANDS.some(([pattern]) => pattern.test(command)));
}

/** `before` maps the start of a command to the shell code that must precede it. */
function addPrerequisites(command, before) {
  const prerequisites = Object.entries(before).filter(([start]) => command.startsWith(start));
  return [...prerequisites.map(([, code]) => code), command].join("\n");
}

const pages = listPages().filter(
  (page) => page !== SEPARATELY_TESTED_PAGE && listRunnableCommands(page).length > 0,
);

test.each(pages)(
  "the commands in %s succeed, and print what the page shows",
  async (page) => {
    const { example, setup = "", before = {}, files } = FIXTURES[page] ?? {};
    const { source, response } = example
      ? createSpeedup(example)
      : { source: "", response: formatFencedResponse(CHANGED_TEMPLATE_SEED) };
    const model = await startMockModel(() => response);
    const root = createTempDirectory({ "bin/evolve": EVOLVE_WRAPPER, faster: source });
    chmodSync(join(root, "bin/evolve"), 0o755);
    const cwd = join(root, "checkout");
    cpSync(createTempDirectory(files?.(readPage(page))), cwd, { recursive: true });
    cpSync(join(PACKAGE_ROOT, "examples"), join(cwd, "examples"), { recursive: true });

    const commands = listRunnableCommands(page);
    const script = [
      `${KILL_JOBS_ON_EXIT}\n${setup}`,
      ...commands.map(({ command }) => addPrerequisites(command, before)),
      "wait",
    ]
      .join(`\necho '${STEP_SEPARATOR}'\n`)
      .replaceAll("http://127.0.0.1:4313", service.url);
    // No API key or base URL of the user's reaches the commands.
    const inheritedEnv = Object.entries(process.env).filter(
      ([name]) => !/_(KEY|URL|BASE|ENDPOINT)$/.test(name),
    );
    const env = {
      ...Object.fromEntries(inheritedEnv),
      PATH: `${join(root, "bin")}:${process.env.PATH}`,
      MODEL_URL: model.url.replace("/chat/completions", ""),
      FASTER_SOURCE_PATH: join(root, "faster"),
      XDG_STATE_HOME: join(root, "state"),
      SCIENCE_AGENT_EVOLVE_ENV_DIR: ENV_DIR,
      SCIENCE_AGENT_EVOLVE_SLOTS: "1",
      GIT_AUTHOR_NAME: "Reader",
      GIT_AUTHOR_EMAIL: "reader@example.com",
      GIT_COMMITTER_NAME: "Reader",
      GIT_COMMITTER_EMAIL: "reader@example.com",
    };
    // On a timeout, this kills the whole process group, background commands included.
    const args = ["280", "bash", "-exo", "pipefail", "-c", script];
    const { stdout } = await promisify(execFile)("timeout", args, { cwd, env }).catch((error) => {
      throw new Error(`Exit code ${error.code}:\n${error.stdout.slice(-2000)}\n${error.stderr.slice(-2000)}`);
    });

    const outputs = stdout.split(STEP_SEPARATOR).slice(1);
    expect(outputs).toHaveLength(commands.length + 1);
    for (const [index, { expectedLines }] of commands.entries()) {
      for (const line of expectedLines) expect(outputs[index]).toContain(line.replace("…", "").trim());
    }
  },
  300_000,
);
