import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { PACKAGE_ROOT } from "../src/util/paths.js";
import {
  COMMAND_TIMEOUT_MS,
  commitCopy,
  installPackage,
  packClone,
  runUserCommand,
  USER_ENV,
} from "./package-support.js";
import { createScriptRequest } from "./support/requests.js";

const root = mkdtempSync(join(tmpdir(), "evolve-package-"));
const repository = join(root, "repository");
beforeAll(() => commitCopy(repository));
afterAll(() => rmSync(root, { recursive: true, force: true }));

const REQUEST = JSON.stringify(createScriptRequest("javascript", { options: { proposer: "tuner" } }));
const PROGRAM = `
import { type EventOf, type SearchRequest, schemas, search } from "evolve-sidecar";
import { Client } from "evolve-sidecar/client";

const request: SearchRequest = {
  ...${REQUEST},
  scorecard: {
    criteria: [
      { id: "score", direction: "maximize", normalize: { kind: "raw" }, measure: { kind: "custom_script", split: { gateShards: 2 } } },
    ],
  },
};
// @ts-expect-error
const misspelled: SearchRequest = { options: { proposr: "tuner" } };
// @ts-expect-error
const incomplete: SearchRequest = { llm: { token: "" } };

const endings: EventOf<"search_finished">[] = [];
for (const run of [search(request), new Client({ url: process.argv[2] }).search(request)])
  for await (const { event } of run) if (event.type === "search_finished") endings.push(event);
console.log(JSON.stringify({ endings, schemas: Object.keys(schemas) }));
`;

let tarball: Promise<string> | undefined;
const SPECS = {
  tarball: () => (tarball ??= packClone(repository, join(root, "clone"))),
  git: () => `git+file://${repository}`,
};

describe.each([
  ["tarball", "local"],
  ["tarball", "global"],
  ["git", "local"],
  ["git", "global"],
])("installed from %s, %s", (source, scope) => {
  const project = join(root, `${source}-${scope}`);
  let evolve: string;
  let packageRoot: string;
  beforeAll(async () => {
    ({ command: evolve, packageRoot } = await installPackage(project, await SPECS[source](), scope));
  }, 2 * COMMAND_TIMEOUT_MS);

  async function startService() {
    const child = spawn(evolve, ["serve"], {
      cwd: project,
      env: USER_ENV,
      stdio: ["ignore", "pipe", "ignore"],
    });
    const exited = once(child, "close");
    onTestFinished(async () => {
      child.kill();
      await exited;
    });
    return /http:\S+/.exec((await once(child.stdout, "data"))[0])[0];
  }

  test.each(["compressor", "bin-packing"])("the command runs the %s example", async (example) => {
    const task = join(packageRoot, "examples", example);
    expect(await runUserCommand(project, evolve, ["run", task, "--expansions", "2"])).toContain(
      "Best program:",
    );
  });

  test.each(["python", "javascript"])("the command writes a %s task, and runs it", async (language) => {
    await runUserCommand(project, evolve, ["init", language, "--language", language]);
    expect(await runUserCommand(project, evolve, ["run", language, "--expansions", "2"])).toContain(
      "Best program:",
    );
  });

  // Node does not resolve imports from the global prefix.
  if (scope === "local")
    test("a program that uses the library and the client type-checks, runs and exits", async () => {
      writeFileSync(join(project, "main.ts"), PROGRAM);
      const types = ["--types", "node", "--typeRoots", join(PACKAGE_ROOT, "node_modules/@types")];
      const flags = ["--strict", "--module", "nodenext", "--target", "esnext", ...types];
      await runUserCommand(project, join(PACKAGE_ROOT, "node_modules/.bin/tsc"), [...flags, "main.ts"]);
      const expectedEvent = { status: "succeeded", candidates: 7 };
      expect(
        JSON.parse(await runUserCommand(project, process.execPath, ["main.js", await startService()])),
      ).toMatchObject({
        endings: [expectedEvent, expectedEvent],
        schemas: expect.arrayContaining(["eventRecord"]),
      });
    });

  test("the service serves the dashboard's page and all that it links to", async () => {
    const url = await startService();
    const page = await (await fetch(url)).text();
    const links = [...page.matchAll(/(?:src|href)="(?!data:)([^"]+)"/g)].map(([, link]) => link);
    expect(links).toContain("dashboard.js");
    for (const link of links) expect((await fetch(new URL(link, url))).status).toBe(200);
  });
});
