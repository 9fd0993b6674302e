import { chmodSync, mkdirSync, mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { readSettings, type Settings } from "../../../src/config/settings.js";
import type { CommandJob } from "../../../src/core/sandbox.js";
import { isCredentialFile } from "../../../src/domains/credentials.js";
import { LocalSandboxPool } from "../../../src/sandbox/local-pool.js";
import { removeTree } from "../../../src/storage/disk.js";
import { InputStore } from "../../../src/storage/inputs.js";
import { createSnapshot } from "../../../src/storage/snapshot-writer.js";

export const NEVER_ABORTED = new AbortController().signal;

/** A file that starts with "#!" is executable. */
export function writeTestFiles(root: string, files: Record<string, string>): void {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content);
    if (content.startsWith("#!")) chmodSync(join(root, path), 0o755);
  }
}

/** Creates a project of `files` in a temporary directory, and a pool with two slots. */
export async function openProject(files: Record<string, string>, overrides: Partial<Settings> = {}) {
  const resources = new AsyncDisposableStack();
  const root = resources.adopt(realpathSync(mkdtempSync(join(tmpdir(), "evolve-command-"))), removeTree);
  const directory = join(root, "project");
  writeTestFiles(directory, files);
  const settings = { ...readSettings(), dataDir: join(root, "data"), slots: 2, ...overrides };
  const inputs = resources.adopt(new InputStore(settings.dataDir), (store) => store.close());
  const pool = resources.use(await LocalSandboxPool.open(settings, inputs));
  const warnings: string[] = [];
  const session = resources.use(pool.openSession((message) => warnings.push(message)));
  const takeSnapshot = (include: string[] = []) =>
    createSnapshot(
      directory,
      { excludedPaths: [], include, isCredential: isCredentialFile },
      inputs,
      NEVER_ABORTED,
    );

  /** Snapshots the project, and returns a function that runs one candidate. */
  const openTask = async (commands: CommandJob["commands"], sources: string[] = []) => {
    const { hash } = await takeSnapshot();
    return async (
      changes: CommandJob["changes"] = {},
      fields: Partial<CommandJob> = {},
      signal = NEVER_ABORTED,
    ) => {
      const limits = { seconds: 300, memoryMb: 2048 };
      const job = {
        inputs: hash,
        directory,
        sources,
        commands,
        changes,
        limits,
        randomSeed: 0,
        isTimed: false,
      };
      const outcome = await session.run(
        { runtime: "command", env: {}, evalEnv: {}, ...job, ...fields },
        signal,
      );
      return { ...outcome, steps: outcome.steps!, last: outcome.steps!.at(-1)! };
    };
  };
  return Object.assign(resources, {
    root,
    directory,
    settings,
    inputs,
    pool,
    session,
    warnings,
    takeSnapshot,
    openTask,
  });
}
