import { randomUUID } from "node:crypto";
import { lstatSync, lutimesSync, mkdirSync, renameSync, rmdirSync, rmSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { getErrorCode } from "../util/errors.js";
import { ignoreErrors, listDirectory } from "./disk.js";
import { HEARTBEAT_INTERVAL_MS, mayBeRunning, PROCESS_ID } from "./lock.js";

/** The suffix is the format of the lease files. `hold` marks a lease, and `bin` a tombstone directory. */
const LEASE_DIRECTORY = ".holds-1";
const LEASE_FILE_PATTERN = /^(?<kind>hold|bin)@(?<name>[^@]+)@(?<owner>[^@]+)@[0-9a-f-]{36}$/;

interface LeaseFile {
  kind: "hold" | "bin";
  name: string;
  owner: string;
  path: string;
}

/**
 * Lock-free leases on the entries of a directory that several processes share. A user creates a lease file, removes
 * every empty tombstone, and then looks up the entry. A remover creates a tombstone directory, checks for leases,
 * and then moves the entry into the tombstone. So one of the two always detects the other.
 */
export class LeaseStore {
  readonly #leaseDirectory: string;

  constructor(readonly directory: string) {
    this.#leaseDirectory = join(directory, LEASE_DIRECTORY);
  }

  /** If the entry exists when this returns, it is not removed until the lease is disposed. */
  acquireLease(name: string): Disposable {
    const leasePath = this.#createLeasePath("hold", name);
    // An entry on a full or read-only disk can still be used.
    ignoreErrors(() => {
      mkdirSync(this.#leaseDirectory, { recursive: true });
      writeFileSync(leasePath, "");
    });
    for (const file of this.#findLeaseFiles(name)) {
      if (file.kind === "bin") ignoreErrors(() => rmdirSync(file.path));
      else if (!isOwnerAlive(file)) ignoreErrors(() => rmSync(file.path));
    }
    const updateLastUsedTime = (): void => {
      const now = new Date();
      for (const path of [join(this.directory, name), leasePath])
        ignoreErrors(() => lutimesSync(path, now, now));
    };
    updateLastUsedTime();
    const heartbeat = setInterval(updateLastUsedTime, HEARTBEAT_INTERVAL_MS).unref();
    return {
      [Symbol.dispose]() {
        clearInterval(heartbeat);
        updateLastUsedTime();
        ignoreErrors(() => rmSync(leasePath));
      },
    };
  }

  isLeased(name: string): boolean {
    return this.#findLeaseFiles(name).some((file) => file.kind === "hold" && isOwnerAlive(file));
  }

  /** Returns the time of the last lease, or Infinity if the entry does not exist. */
  getLastUsedTime(name: string): number {
    return lstatSync(join(this.directory, name), { throwIfNoEntry: false })?.mtimeMs ?? Infinity;
  }

  /** Removes `entry` unless `name` is leased. `isExpired` is called while any new lease would cancel the removal. */
  async remove(name: string, entry: string, isExpired: () => boolean): Promise<boolean> {
    const tombstone = this.#createLeasePath("bin", name);
    mkdirSync(tombstone, { recursive: true });
    try {
      if (this.isLeased(name) || !isExpired()) return false;
      renameSync(join(this.directory, entry), join(tombstone, entry));
      return true;
    } catch (error) {
      if (getErrorCode(error) === "ENOENT") return false;
      throw error;
    } finally {
      await rm(tombstone, { recursive: true, force: true });
    }
  }

  /** Returns the lease files and tombstones of dead processes. */
  listOrphans(): string[] {
    return this.#listLeaseFiles().flatMap((file) => (isOwnerAlive(file) ? [] : file.path));
  }

  #createLeasePath(kind: LeaseFile["kind"], name: string): string {
    return join(this.#leaseDirectory, [kind, name, PROCESS_ID, randomUUID()].join("@"));
  }

  #findLeaseFiles(name: string): LeaseFile[] {
    return this.#listLeaseFiles().filter((file) => file.name === name);
  }

  #listLeaseFiles(): LeaseFile[] {
    return listDirectory(this.#leaseDirectory).flatMap((fileName) => {
      const parts = LEASE_FILE_PATTERN.exec(fileName)?.groups;
      return parts ? ({ ...parts, path: join(this.#leaseDirectory, fileName) } as LeaseFile) : [];
    });
  }
}

function isOwnerAlive({ owner, path }: LeaseFile): boolean {
  return mayBeRunning(owner, path);
}
