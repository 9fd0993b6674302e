import { existsSync, rmdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import type { Settings } from "../config/settings.js";
import type { RunRequest } from "../contract/request.js";
import type { RunMetadata, RunSummary } from "../contract/summary.js";
import { getExtension, type Language } from "../languages/registry.js";
import { createWriteError, getErrorCode, isDiskFullError } from "../util/errors.js";
import { CandidateStore } from "./candidates.js";
import { createPrivateDirectory, ignoreErrors, listDirectory, readJson, writeFileAtomic } from "./disk.js";
import { isProcessRunning, mayBeRunning, PROCESS_ID, readLockOwner, tryAcquireLock } from "./lock.js";
import { SavedInputs } from "./saved-inputs.js";
import { TranscriptStore } from "./transcripts.js";

const RUNS_DIRECTORY = "evolve-runs";

/** A run's working files. */
export class RunDirectory {
  readonly path: string;
  readonly journalPath: string;
  readonly commandsPath: string;
  readonly candidateDir: string;
  readonly savedInputs: SavedInputs;
  readonly #summaryPath: string;
  readonly #requestPath: string;
  readonly #lockPath: string;

  constructor({ dataDir, candidateDir }: Settings, id: string) {
    this.path = join(dataDir, RUNS_DIRECTORY, id);
    this.journalPath = join(this.path, "journal.ndjson");
    this.commandsPath = join(this.path, "commands");
    this.savedInputs = new SavedInputs(dataDir, this.path);
    this.#summaryPath = join(this.path, "summary.json");
    this.#requestPath = join(this.path, "request.json");
    this.#lockPath = join(this.path, "lock");
    this.candidateDir = join(candidateDir, id);
  }

  /** Returns the parent of all run directories. */
  static getRoot({ dataDir }: Settings): string {
    return join(dataDir, RUNS_DIRECTORY);
  }

  static async listIds(settings: Settings): Promise<string[]> {
    const root = RunDirectory.getRoot(settings);
    const entries = existsSync(root) ? await readdir(root, { withFileTypes: true }) : [];
    return entries.filter((entry) => entry.isDirectory()).map(({ name }) => name);
  }

  openCandidateStore(language: Language): CandidateStore {
    return new CandidateStore(this.candidateDir, getExtension(language).slice(1));
  }

  openTranscriptStore(): TranscriptStore {
    return new TranscriptStore(join(this.path, "transcripts.ndjson"));
  }

  /** Excludes other writers and removers on this machine. Returns undefined if a live process has the lock. */
  tryLock(): Disposable | undefined {
    for (;;) {
      try {
        createPrivateDirectory(this.path);
        return tryAcquireLock(this.#lockPath) ? { [Symbol.dispose]: () => this.#unlock() } : undefined;
      } catch (error) {
        if (isDiskFullError(error)) throw createWriteError(this.path, error);
        // The previous owner may have removed the directory.
        if (getErrorCode(error) !== "ENOENT" || (error as NodeJS.ErrnoException).syscall === "mkdir")
          throw error;
      }
    }
  }

  /** Also removes a directory without a journal: the lock last, then the directory only if it is empty. */
  #unlock(): void {
    if (!this.ownsLock()) return;
    const hasJournal = existsSync(this.journalPath);
    const paths = hasJournal ? [] : listDirectory(this.path).map((name) => join(this.path, name));
    for (const path of paths) if (path !== this.#lockPath) rmSync(path, { recursive: true, force: true });
    rmSync(this.#lockPath, { force: true });
    if (!hasJournal) ignoreErrors(() => rmdirSync(this.path));
  }

  ownsLock(): boolean {
    return readLockOwner(this.#lockPath) === PROCESS_ID;
  }

  /** The `PROCESS_ID` of the lock's owner, if it is running in this PID namespace. */
  getLiveOwner(): string | undefined {
    const owner = readLockOwner(this.#lockPath);
    return owner !== undefined && isProcessRunning(owner) ? owner : undefined;
  }

  isLockedByAnother(): boolean {
    return (this.getLiveOwner() ?? PROCESS_ID) !== PROCESS_ID;
  }

  /** "live" is conservative: it includes this process, and one in another container that wrote recently. */
  getLockState(): "none" | "live" | "dead" {
    const owner = readLockOwner(this.#lockPath);
    if (owner === undefined) return "none";
    return mayBeRunning(owner, this.path, this.journalPath) ? "live" : "dead";
  }

  /** Saves the request without its endpoints, since even a URL may contain a key. */
  saveRequest({ llm: _llm, planner: _planner, judge: _judge, ...request }: RunRequest): void {
    // A full disk is reported in the run's stream, by the next journal write.
    ignoreErrors(() => writeFileAtomic(this.#requestPath, JSON.stringify(request), 0o600));
  }

  /** Returns undefined if no request was saved, or its file is corrupted. */
  loadRequest(): RunRequest | undefined {
    const request = readJson(this.#requestPath);
    return request?.options ? request : undefined;
  }

  /** Changes with any write to the journal, even one that keeps its size. Undefined if there is no journal. */
  getJournalVersion(): string | undefined {
    const stats = statSync(this.journalPath, { throwIfNoEntry: false });
    return stats && `${stats.ino} ${stats.ctimeMs} ${stats.size}`;
  }

  /** The summary is a cache of the journal, so it may be missing, truncated or stale. */
  cacheSummary(summary: RunSummary, journalVersion: string | undefined): void {
    ignoreErrors(() => writeFileSync(this.#summaryPath, JSON.stringify({ journalVersion, summary })));
  }

  loadCachedSummary(journalVersion: string): RunSummary | undefined {
    const cached = readJson(this.#summaryPath);
    return cached?.journalVersion === journalVersion ? cached.summary : undefined;
  }

  /** Version 0.1.0 kept the metadata of a command-line run in cli.json, which is read but never rewritten. */
  loadLegacyMetadata(): RunMetadata {
    const path = join(this.path, "cli.json");
    const stored = existsSync(path) && readJson(path);
    if (!stored) return {};
    const { seed, outs = [], peerOmit, minimises, models } = stored;
    return {
      metric: minimises && { name: minimises, direction: "minimize" },
      taskFiles: { seed, omit: peerOmit ?? [], outputs: outs, imported: peerOmit !== undefined },
      models,
    };
  }

  /** Requires the lock. Disposing the lock removes the remaining files. */
  async remove(): Promise<void> {
    await rm(this.journalPath, { force: true });
    await rm(this.candidateDir, { recursive: true, force: true });
  }
}
