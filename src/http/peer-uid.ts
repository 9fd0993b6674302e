import { existsSync, readSync } from "node:fs";
import { isIPv4, type Socket } from "node:net";
import { endianness } from "node:os";
import { setImmediate } from "node:timers/promises";
import { ignoreEnoent } from "../storage/disk.js";
import { openFile } from "../util/files.js";

/** The second is absent if IPv6 is disabled. */
const SOCKET_TABLES = ["/proc/net/tcp", "/proc/net/tcp6"];
/** Captures the endpoints, the uid and the inode. It skips inode 0: no process has that socket open, so its uid reads as 0. */
const ROW_PATTERN = /: (\w+:\w+ \w+:\w+) \w+ \S+ \S+ \w+ +(\d+) +\d+ ([1-9]\d*)/g;
/** The kernel can skip a row if other sockets close during a scan. */
const MAX_SCAN_COUNT = 3;
const CHUNK_BYTES = 256 * 1024;

interface UidLookup {
  /** The peer's endpoints, as each table would list them. */
  keys: string[];
  uid?: number;
  inode?: string;
}

const lookupBySocket = new WeakMap<Socket, Promise<UidLookup | undefined>>();
let nextBatch: { lookups: UidLookup[]; scan: Promise<void> } | undefined;
let lastScan: Promise<void> = Promise.resolve();

export function canFindPeerUid(): boolean {
  return existsSync(SOCKET_TABLES[0]!);
}

/** Returns the uid that owns the other end of `socket`, or undefined if no local process has that end open. */
export async function getPeerUid(socket: Socket): Promise<number | undefined> {
  return (await lookupBySocket.getOrInsertComputed(socket, lookUpPeer))?.uid;
}

/** Returns the inode of the other end of `socket`, if `getPeerUid` finds that end. */
export async function getPeerInode(socket: Socket): Promise<string | undefined> {
  return (await lookupBySocket.getOrInsertComputed(socket, lookUpPeer))?.inode;
}

async function lookUpPeer(socket: Socket): Promise<UidLookup | undefined> {
  const { remoteAddress, remotePort, localAddress, localPort } = socket;
  if (!remoteAddress || !remotePort || !localAddress || !localPort) return undefined;
  const localEndpoints = formatEndpoints(localAddress, localPort);
  const lookup: UidLookup = {
    keys: formatEndpoints(remoteAddress, remotePort).map((peer, index) => `${peer} ${localEndpoints[index]}`),
  };
  for (let count = 0; count < MAX_SCAN_COUNT && lookup.uid === undefined && !socket.destroyed; count++)
    await joinNextScan(lookup);
  // After a reset, the row may be that of another user's connection from the same port. A write detects the reset.
  const writeError = await new Promise((resolve) => socket.write("", resolve));
  return writeError ? undefined : lookup;
}

/** A scan's cost is linear in the machine's sockets, so all lookups that arrive during one share the next. */
function joinNextScan(lookup: UidLookup): Promise<void> {
  if (!nextBatch) {
    const lookups: UidLookup[] = [];
    const scan = lastScan.then(() => {
      nextBatch = undefined;
      return scanSocketTables(lookups);
    });
    nextBatch = { lookups, scan };
    lastScan = scan.catch(() => {});
  }
  nextBatch.lookups.push(lookup);
  return nextBatch.scan;
}

/** Sets the `uid` of each lookup that has a row, and stops reading when all have one. */
async function scanSocketTables(lookups: UidLookup[]): Promise<void> {
  const lookupByKey = new Map(lookups.flatMap((lookup) => lookup.keys.map((key) => [key, lookup] as const)));
  const scanTable = async (path: string): Promise<void> => {
    let text = "";
    for await (const chunk of readChunks(path)) {
      text += chunk;
      const end = text.lastIndexOf("\n") + 1;
      for (const [, key, uid, inode] of text.slice(0, end).matchAll(ROW_PATTERN)) {
        const lookup = lookupByKey.get(key!);
        if (!lookup) continue;
        [lookup.uid, lookup.inode] = [Number(uid), inode];
        for (const each of lookup.keys) lookupByKey.delete(each);
      }
      if (lookupByKey.size === 0) return;
      text = text.slice(end);
    }
  };
  for (const path of SOCKET_TABLES) if (lookupByKey.size > 0) await ignoreEnoent(scanTable(path));
}

/** Each read returns only one page, so reads are blocking and batched; the event loop runs between chunks. */
async function* readChunks(path: string): AsyncGenerator<string> {
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  using file = openFile(path);
  for (;;) {
    let [length, bytesRead] = [0, 0];
    do {
      bytesRead = readSync(file.fd, buffer, { offset: length });
      length += bytesRead;
    } while (bytesRead > 0 && length < CHUNK_BYTES);
    yield buffer.toString("latin1", 0, length);
    if (bytesRead === 0) return;
    await setImmediate();
  }
}

/** An IPv4 endpoint has two forms, since the peer may use an IPv6 socket with a mapped address. */
function formatEndpoints(address: string, port: number): string[] {
  const ipv4 = address.replace(/^::ffff:/, "");
  const addresses = isIPv4(ipv4)
    ? [Buffer.from(ipv4.split(".").map(Number)), parseIpv6(`::ffff:${ipv4}`)]
    : [parseIpv6(address)];
  return addresses.map((bytes) => {
    const words = endianness() === "LE" ? bytes.swap32() : bytes;
    return `${words.toString("hex")}:${port.toString(16).padStart(4, "0")}`.toUpperCase();
  });
}

function parseIpv6(address: string): Buffer {
  const canonical = new URL(`http://[${address.replace(/%.*/, "")}]`).hostname.slice(1, -1);
  const [head = "", tail = ""] = canonical
    .split("::")
    .map((groups) => groups.replace(/(\w+):?/g, (_match, group: string) => group.padStart(4, "0")));
  return Buffer.from(head + tail.padStart(32 - head.length, "0"), "hex");
}
