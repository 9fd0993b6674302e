import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { cp, mkdir, readdir, readFile, rename, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { Scorecard } from "../../contract/scorecard.js";
import { TargetParams } from "../../contract/targets.js";
import { validateInput } from "../../contract/validate.js";
import { fsyncPath, getFileSize, ignoreEnoent, readIfExists, writeFileDurable } from "../../storage/disk.js";
import { hashDirectory } from "../../storage/tree.js";
import { Refusal } from "../../util/errors.js";
import { sha256 } from "../../util/hash.js";
import { LEDGER_FORMAT, type TargetState } from "./state.js";

const FILES = ["current", "ledger.ndjson", "head.json"] as const;
const PRIVATE_DIRECTORIES = ["sources", "frozen", "pending", "scratch"] as const;
const TEMP_FILE_TTL_MS = 7 * 24 * 3_600_000;

/** The files of one target. Only `current` is readable by other users. */
export class TargetDirectory {
  readonly path: string;

  constructor(
    root: string,
    readonly name: string,
  ) {
    this.path = join(root, validateInput(TargetParams, { name }).name);
  }

  getPath(part: (typeof FILES | typeof PRIVATE_DIRECTORIES)[number], ...segments: string[]): string {
    return join(this.path, part, ...segments);
  }

  async create(): Promise<void> {
    await mkdir(this.path, { recursive: true });
    for (const part of PRIVATE_DIRECTORIES) await this.ensureSubdirectory(part);
    const root = dirname(this.path);
    await Promise.all([this.path, root, dirname(root)].map(fsyncPath));
  }

  /** A restored backup may lack directories that were empty. */
  async ensureSubdirectory(part: (typeof PRIVATE_DIRECTORIES)[number]): Promise<void> {
    await mkdir(this.getPath(part), { recursive: true, mode: 0o700 });
  }

  /** In bytes; 0 if the ledger is missing. */
  async getLedgerSize(): Promise<number> {
    return (await getFileSize(this.getPath("ledger.ndjson"))) ?? 0;
  }

  /** True if the target has a source, a ledger, a head or a `current` file. */
  async hasContent(): Promise<boolean> {
    const [names = [], sources = []] = await Promise.all(
      [this.path, this.getPath("sources")].map((path) => ignoreEnoent(readdir(path))),
    );
    return sources.length > 0 || names.some((name) => FILES.some((file) => file === name));
  }

  async assertExists(): Promise<void> {
    if (!(await this.hasContent())) throw new Refusal("not_found", `There is no target ${this.name}.`);
  }

  /** Returns an unused temporary path, and deletes temporary files older than `TEMP_FILE_TTL_MS`. */
  async allocateTempPath(): Promise<string> {
    for (const name of (await ignoreEnoent(readdir(this.getPath("scratch")))) ?? []) {
      const path = this.getPath("scratch", name);
      const stats = await ignoreEnoent(stat(path));
      if (stats && Date.now() - stats.mtimeMs > TEMP_FILE_TTL_MS)
        await rm(path, { recursive: true, force: true });
    }
    return this.getPath("scratch", randomUUID());
  }

  /** Stores `code` under its hash. Call it before recording an entry that refers to the hash. */
  async saveSource(code: string): Promise<void> {
    await this.ensureSubdirectory("scratch");
    const tempPath = await this.allocateTempPath();
    await writeFileDurable(tempPath, code);
    await rename(tempPath, this.getPath("sources", sha256(code)));
    await fsyncPath(this.getPath("sources"));
  }

  async readSource(hash: string): Promise<string> {
    const bytes = await readIfExists(() => readFileSync(this.getPath("sources", hash)));
    if (bytes && sha256(bytes) === hash) return bytes.toString();
    throw this.createCorruptionError(`sources/${hash} ${bytes ? "was altered" : "is missing"}`);
  }

  createCorruptionError(problem: string): TargetCorruptedError {
    return new TargetCorruptedError(this.name, problem);
  }
}

/** A file of the target is missing or was modified. */
export class TargetCorruptedError extends Refusal {
  constructor(
    name: string,
    readonly problem: string,
  ) {
    super("target_damaged", `The target ${name} is corrupted: ${problem}.`);
  }
}

const REQUEST_FILE = "request.json";
const FILES_DIRECTORY = "files";

/** The scoring inputs of a target: a request without endpoints, and the directory of its input files, if any. */
export interface ScoringSnapshot {
  request: object;
  files?: string;
}

/** Writes the snapshot to `tempPath`, with the paths `includedPaths` of `files`. */
export async function stageScoringSnapshot(
  tempPath: string,
  { request, files }: ScoringSnapshot,
  includedPaths = ["."],
): Promise<ScoringSnapshot> {
  await mkdir(tempPath);
  await writeFileDurable(join(tempPath, REQUEST_FILE), JSON.stringify({ format: LEDGER_FORMAT, request }));
  if (!files) return { request };
  for (const name of includedPaths) {
    await cp(join(files, name), join(tempPath, FILES_DIRECTORY, name), {
      recursive: true,
      dereference: true,
    });
  }
  return { request, files: join(tempPath, FILES_DIRECTORY) };
}

/** Moves a staged snapshot to `frozen/HASH`, and returns the hash. */
export async function saveScoringSnapshot(directory: TargetDirectory, tempPath: string): Promise<string> {
  const { hash } = await hashDirectory(tempPath, "snapshot");
  for (const name of [".", ...(await readdir(tempPath, { recursive: true }))])
    await fsyncPath(join(tempPath, name));
  await rename(tempPath, directory.getPath("frozen", hash)).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== "ENOTEMPTY") throw error;
  });
  await fsyncPath(directory.getPath("frozen"));
  return hash;
}

/** Removes the snapshots of first promotions that lost a race or were killed. */
export async function removeUnusedSnapshots(
  directory: TargetDirectory,
  { terms }: TargetState,
): Promise<void> {
  if (!terms) return;
  for (const name of await readdir(directory.getPath("frozen"))) {
    if (name !== terms.inputs) await rm(directory.getPath("frozen", name), { recursive: true, force: true });
  }
}

/** For display, so the snapshot's hash is not checked. Returns undefined if the scorecard can't be read. */
export function readScorecard(directory: TargetDirectory, hash: string): Promise<Scorecard | undefined> {
  return readFile(directory.getPath("frozen", hash, REQUEST_FILE), "utf8")
    .then((text) => validateInput(Scorecard, JSON.parse(text).request.scorecard))
    .catch(() => undefined);
}

/** Rejects if the snapshot's content does not match `hash`. */
export async function loadScoringSnapshot(
  directory: TargetDirectory,
  hash: string,
): Promise<ScoringSnapshot> {
  const path = directory.getPath("frozen", hash);
  if ((await ignoreEnoent(hashDirectory(path, "snapshot")))?.hash !== hash)
    throw directory.createCorruptionError(`its frozen inputs, in frozen/${hash}, were altered or removed`);
  const { request } = JSON.parse(await readFile(join(path, REQUEST_FILE), "utf8"));
  return {
    request,
    files: (await readdir(path)).includes(FILES_DIRECTORY) ? join(path, FILES_DIRECTORY) : undefined,
  };
}
