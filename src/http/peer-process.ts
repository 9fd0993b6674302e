import { readdir, readFile, readlink } from "node:fs/promises";

/**
 * Whether the socket `inode` belongs to a process that descends from none of `sandboxPids`. A sandbox can hide its
 * descriptors, so this is false for a socket with no visible owner, an SSH tunnel's included.
 */
export async function isSocketOutsideSandboxes(inode: string, sandboxPids: number[]): Promise<boolean> {
  const parentPids = await readParentPids();
  const isOutside = (pid: number): boolean => {
    for (let ancestor = pid, depth = 0; depth <= parentPids.size; depth++) {
      if (sandboxPids.includes(ancestor)) return false;
      const parentPid = parentPids.get(ancestor);
      // An unknown ancestor has just exited, which a sandbox could arrange.
      if (!parentPid) return parentPid === 0;
      ancestor = parentPid;
    }
    return false;
  };
  // A client tends to be a recent process.
  for (const pid of [...parentPids.keys()].reverse())
    if ((await listDescriptorTargets(pid)).includes(`socket:[${inode}]`)) return isOutside(pid);
  return false;
}

async function readParentPids(): Promise<Map<number, number>> {
  const parentPids = new Map<number, number>();
  for (const pid of (await readdir("/proc")).map(Number).filter(Boolean)) {
    const status = await readFile(`/proc/${pid}/status`, "utf8").catch(() => "");
    const [, parentPid] = /\nPPid:\t(\d+)/.exec(status) ?? [];
    if (parentPid) parentPids.set(pid, Number(parentPid));
  }
  return parentPids;
}

/** Returns none if the process is another user's, has exited, or forbids access as sshd does. */
async function listDescriptorTargets(pid: number): Promise<string[]> {
  const descriptors = await readdir(`/proc/${pid}/fd`).catch(() => []);
  return Promise.all(descriptors.map((name) => readlink(`/proc/${pid}/fd/${name}`).catch(() => "")));
}
