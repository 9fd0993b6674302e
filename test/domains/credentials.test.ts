import { globSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { getCredentialPolicy } from "../../src/domains/credentials.js";
import { withWorkspace } from "../../src/domains/workspace.js";
import { RemoteService } from "../../src/service/remote.js";
import { toPythonLiteral } from "../../src/tasks/importers/external-task.js";
import { createCaseProgram, createReleaseFixture, SPLIT } from "../releases/support.js";
import { createScriptRequest, createScriptScorecard } from "../support/requests.js";
import { createTempDirectory, useService } from "../support/service.js";

const SECRET = "dummy-secret-value";
const PRIVATE_KEY = `-----BEGIN OPENSSH PRIVATE KEY-----\n${SECRET}\n-----END OPENSSH PRIVATE KEY-----\n`;
const createFiles = (paths, content = SECRET) =>
  Object.fromEntries(paths.split(/\s+/).map((path) => [path, content]));

async function listWorkspace(directory, credentials = undefined) {
  const messages = [];
  const filter = { omit: [], credentials, onCredentials: (message) => messages.push(message) };
  const files = await withWorkspace(directory, filter, new AbortController().signal, async (entries) =>
    [...entries].flatMap(([path, entry]) => (entry.from ? path : [])).sort(),
  );
  return { files, messages };
}

describe("a workspace", () => {
  test("has no credential file at any depth, and keeps files that only resemble one", async () => {
    const credentialFiles = {
      ...createFiles(`.env .env.local prod.env PROD.ENV a/b/db.env .envrc .netrc _netrc a/.npmrc .pypirc
        .git-credentials .ssh/config a/.aws/credentials .kube/config .docker/config.json keys/id_ed25519 site.p12
        credentials.json .streamlit/secrets.toml secrets/db.txt .config/gcloud/tokens.db main.tfstate`),
      ...createFiles("deploy_key tls/site.pem notes/key.txt", PRIVATE_KEY),
      "project-1a2b.json": JSON.stringify({ type: "service_account", private_key: SECRET }),
    };
    const otherFiles = {
      ...createFiles(
        "answers.key ca.pem env.py my.env.py environment.yml credentials/__init__.py docker/Dockerfile",
      ),
      "parse_key.py": 'HEADER = "-----BEGIN PRIVATE KEY-----"',
    };
    const { files, messages } = await listWorkspace(
      createTempDirectory({ ...credentialFiles, ...otherFiles }),
    );
    expect(files).toEqual(Object.keys(otherFiles).sort());
    expect(messages).toEqual([expect.stringMatching(/left out.*\.netrc.*a\/\.aws\/.* and \d+ more/)]);
  });

  test("has no link to a credential file, and no link with a credential's name", async () => {
    const directory = createTempDirectory(createFiles("a.txt .env .ssh/config .git/config"));
    const targetByLink = {
      "settings.txt": ".env",
      "hosts.txt": ".ssh/config",
      remote: ".ssh",
      repository: ".git",
      ".aws": createTempDirectory({ credentials: SECRET }),
      ".netrc": "missing",
      "b.txt": "a.txt",
    };
    for (const [link, target] of Object.entries(targetByLink)) symlinkSync(target, join(directory, link));
    expect((await listWorkspace(directory)).files).toEqual(["a.txt", "b.txt"]);
  });

  const scorecard = createScriptScorecard(SPLIT);
  const createScriptConfig = (script, workspaceInclude) => ({
    mode: "custom_script",
    scorecard,
    script,
    workspaceInclude,
  });
  const createTestGateConfig = (measure) => ({
    mode: "test_gate",
    scorecard: {
      criteria: [{ measure: { kind: "test_gate", entrypoint: [], frozen: [], testCmd: [], ...measure } }],
    },
  });

  test.each([
    ["a literal", createScriptConfig('open("./prod.env")'), ["prod.env"]],
    ["a comment", createScriptConfig("# Never read prod.env"), []],
    ["a literal of a common name", createScriptConfig('load(".env", "config", ".kube")'), []],
    ["a literal of a nested path", createScriptConfig("open('.kube/config')"), [".kube/config"]],
    [
      "an imported evaluator",
      createScriptConfig(`main(${toPythonLiteral({ evaluator: "evaluator.py" })})`),
      ["prod.env"],
    ],
    ["include", createScriptConfig("", [".env", ".kube/"]), [".env", ".kube/config", ".kube/token"]],
    ["a frozen test", createTestGateConfig({ frozen: ["tests"] }), ["tests/keys/site.pem"]],
    ["a test command", createTestGateConfig({ testCmd: ["node", "--env-file=prod.env"] }), ["prod.env"]],
  ])("keeps only what the task names: %s", async (_kind, config, expectedFiles) => {
    const sources = { "evaluator.py": 'open("prod.env")', "tests/test_a.py": 'open(KEYS / "site.pem")' };
    const directory = createTempDirectory({
      ...createFiles(".env prod.env .kube/config .kube/token"),
      ...createFiles("tests/keys/site.pem", PRIVATE_KEY),
      ...sources,
    });
    const { files, messages } = await listWorkspace(directory, getCredentialPolicy(config));
    expect(files).toEqual([...expectedFiles, ...Object.keys(sources)].sort());
    expect(messages[0].includes(`read them: ${expectedFiles.join(", ")}.`)).toBe(expectedFiles.length > 0);
  });
});

describe("a service", () => {
  const service = useService();
  const { search, promote } = createReleaseFixture(service);
  const createWorkspace = () => createTempDirectory({ "a.txt": "a", ...createFiles("prod.env .ssh/id_rsa") });
  const listFiles = (pattern) => globSync(pattern, { cwd: service.settings.dataDir });
  const getRunPath = (id, name) => join(service.settings.dataDir, "evolve-runs", id, name);

  test("stores no credential file in a bundle, a run or a target, and logs one line", async () => {
    const workspace_dir = createWorkspace();
    const messages = [];
    const remote = new RemoteService(service.url, service.settings, (message) => messages.push(message));
    const request = createScriptRequest("javascript", { workspace_dir, options: { proposer: "tuner" } });
    await remote.uploadInputs(request, "probe");
    await remote.uploadInputs(request, "run");
    const expectedLine = expect.stringContaining("left out of the workspace: .ssh/, prod.env.");
    expect(messages.filter((message) => !message.startsWith("Uploading"))).toEqual([expectedLine]);
    expect((await service.run(request)).log.match(/Credential.*/g)).toEqual([expectedLine]);

    expect((await promote("new", await search(0.5, { workspace_dir }))).status).toBe(200);
    expect(listFiles("evolve-{bundles,targets}/**/a.txt")).toHaveLength(2);
    expect(listFiles(["**/prod.env", "**/.ssh"])).toEqual([]);
    const failure = await service.postForError("/probe", {
      ...request,
      script: "export default () => missing;",
    });
    expect(failure.message).toEqual(expectedLine);
  });

  test("keeps runs, candidates and gene libraries from other users", async () => {
    const id = await search(0.5, { options: { gene_library: "private" } });
    for (const path of [`evolve-runs/${id}`, "evolve-candidates", "evolve-genes/private"])
      expect(statSync(join(service.settings.dataDir, path)).mode & 0o077, path).toBe(0);
  });

  /** Version 0.1.0 copied every file, as `workspace_include` does, and saved no inputs with the run. */
  async function createLegacyRun(expression, fields) {
    const id = await search(expression, { ...fields, workspace_include: ["prod.env", ".ssh"] });
    const { workspace_include, ...request } = JSON.parse(
      readFileSync(getRunPath(id, "request.json"), "utf8"),
    );
    writeFileSync(getRunPath(id, "request.json"), JSON.stringify(request));
    rmSync(getRunPath(id, "inputs"), { recursive: true, force: true });
    return { id, request: { ...request, options: { proposer: "tuner" } } };
  }

  test("resumes and promotes a run of 0.1.0 that had credential files, then promotes a new run there", async () => {
    const workspace_dir = createWorkspace();
    const { id, request } = await createLegacyRun(0.5, { workspace_dir });
    for (const expansions of [2, 3]) {
      const { finished, log } = await service.run({ ...request, expansions });
      expect([finished.candidates, log]).toEqual([expansions + 1, expect.stringContaining("left out")]);
    }
    expect(await promote("old", id)).toMatchObject({ status: 200, target: { heldOutUses: 1 } });
    const fields = { workspace_dir, baseline_code: createCaseProgram(0.1) };
    expect(await promote("old", await search(50, fields))).toMatchObject({
      status: 200,
      target: { heldOutUses: 2 },
    });
    expect(await service.get("/targets/old/verify")).toMatchObject({ problems: [] });

    writeFileSync(join(workspace_dir, "a.txt"), "changed");
    expect(await promote("old", await search(60, fields))).toMatchObject({
      gate: "terms",
      changed: ["workspace"],
    });
  });

  test("resumes an uploaded run of 0.1.0 from a bundle that lacks only its credential files", async () => {
    const workspace_dir = createWorkspace();
    const remote = new RemoteService(service.url, service.settings);
    const upload = async (workspace_include) => {
      const fields = { workspace_dir, workspace_include, options: { proposer: "tuner" } };
      return (await remote.uploadInputs(createScriptRequest("javascript", fields), "run")).workspace_bundle;
    };
    const { request } = await createLegacyRun(0.5, { workspace_bundle: await upload(["prod.env", ".ssh"]) });
    const workspace_bundle = await upload(undefined);
    writeFileSync(join(workspace_dir, "a.txt"), "changed");
    const changedRequest = { ...request, expansions: 2, workspace_bundle: await upload(undefined) };
    expect((await service.postForError("/runs", changedRequest)).code).toBe("resume_mismatch");
    expect((await service.run({ ...request, expansions: 2, workspace_bundle })).finished.candidates).toBe(3);
  });
});
