import { chmodSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { evaluateCandidates, getOutcomes } from "../support/corpus.js";
import { listDescendants, readCommandLine } from "../support/process.js";
import { createScriptRequest } from "../support/requests.js";
import { createTempDirectory, startService, useService } from "../support/service.js";
import { createAttempt, defineIsolationTests, VALID_SOURCE, withPrelude } from "./python-host-shared.js";

defineIsolationTests({ warm: true });

describe("fork servers", () => {
  const service = useService();

  test("one that is killed is replaced, and no candidate fails", async () => {
    const createSlowSource = (score) =>
      `import time\ntime.sleep(0.3)\ndef value(cases):\n    return ${score}\n`;
    const running = evaluateCandidates(
      service,
      createScriptRequest("python", { search_id: "harness-killed" }),
      {
        a: createSlowSource(0.2),
        b: createSlowSource(0.3),
        c: createSlowSource(0.4),
      },
    );
    await expect
      .poll(async () => (await service.get("/runs/harness-killed")).candidates, { timeout: 30_000 })
      .toBeGreaterThan(1);
    const [bubblewrapPid] = listDescendants(process.pid).filter((pid) =>
      readCommandLine(pid).includes("evolve_harness"),
    );
    process.kill(bubblewrapPid, "SIGKILL");
    expect(getOutcomes(await running)).toEqual({ a: 0.2, b: 0.3, c: 0.4 });
  });

  test("where namespaces can't be nested, each evaluation gets its own sandbox", async () => {
    // Under root, a partly covered /proc is what prevents nesting.
    const wrapperCommand =
      process.getuid() === 0
        ? `exec bwrap "\${@/#--mount-proc/--mount}"`
        : 'exec bwrap --unshare-user --disable-userns "$@"';
    const bwrap = join(createTempDirectory({ bwrap: `#!/bin/bash\n${wrapperCommand}\n` }), "bwrap");
    chmodSync(bwrap, 0o755);
    const denied = await startService({ bwrap });
    onTestFinished(() => denied.close());
    const sources = { isFirstProcess: createAttempt("return os.getppid() == 0"), valid: VALID_SOURCE };
    const coldRun = await evaluateCandidates(denied, createScriptRequest("python"), sources);
    expect(coldRun.log.match(/take the cold path.*namespaces can't be nested/g)).toHaveLength(1);
    expect(getOutcomes(coldRun)).toEqual({
      isFirstProcess: 0,
      valid: 0.5,
    });
    expect(getOutcomes(await evaluateCandidates(service, createScriptRequest("python"), sources))).toEqual({
      isFirstProcess: 1,
      valid: 0.5,
    });
  });

  test("a task that needs only the standard library installs nothing, and sees none of the host's packages", async () => {
    const envDir = createTempDirectory();
    const emptyService = await startService({ envDir });
    onTestFinished(() => emptyService.close());
    const result = await evaluateCandidates(emptyService, createScriptRequest("python"), {
      pip: withPrelude("import pip"),
      valid: VALID_SOURCE,
    });
    expect(getOutcomes(result)).toEqual({ pip: "ModuleNotFoundError at candidate.py:2", valid: 0.5 });
    expect(
      readdirSync(envDir, { recursive: true }).filter((path) => path.includes("site-packages/")),
    ).toEqual([]);
  });
});
