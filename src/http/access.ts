import { hash, randomBytes, timingSafeEqual } from "node:crypto";
import { mkdtempDisposableSync, writeFileSync } from "node:fs";
import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Settings } from "../config/settings.js";
import { listNetworkSandboxes } from "../sandbox/network-registry.js";
import { Refusal } from "../util/errors.js";
import { isLoopback } from "../util/loopback.js";
import { isSocketOutsideSandboxes } from "./peer-process.js";
import { canFindPeerUid, getPeerInode, getPeerUid } from "./peer-uid.js";

const TOKEN_VARIABLE = "SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN";
const isSandboxedBySocket = new WeakMap<Socket, Promise<boolean>>();

/**
 * Rejects unless the request has `token` or, if `token` is undefined, comes from a process of this service's user
 * that is in no sandbox. If `isPublic`, any user is accepted.
 */
export async function checkAccess(
  token: string | undefined,
  { headers, socket }: IncomingMessage,
  isPublic = false,
): Promise<void> {
  if (token !== undefined) return isPublic ? undefined : checkBearerToken(token, headers);
  checkSameOrigin(headers);
  if (isPublic) return;
  if (await isSandboxedBySocket.getOrInsertComputed(socket, isSandboxedPeer))
    throw new Refusal(
      "unauthorized",
      `The connection may be from a sandbox that has the network, such as a setup command. Retry when that has ended, or start the service with ${TOKEN_VARIABLE}.`,
    );
  const [peerUid, serviceUid] = [await getPeerUid(socket), process.geteuid?.()];
  // Root gets no exception, since a proxy that runs as root relays every user's connections.
  if (peerUid !== undefined && peerUid === serviceUid) return;
  const peer = peerUid === undefined ? "an unknown uid" : `uid ${peerUid}`;
  throw new Refusal(
    "unauthorized",
    `The connection is from ${peer}, and this service accepts only uid ${serviceUid}, which started it. To accept other clients, start it with ${TOKEN_VARIABLE}.`,
  );
}

/** A sandbox that has the network, as a setup command does, has the user's uid too. */
async function isSandboxedPeer(socket: Socket): Promise<boolean> {
  // Listed before the lookup proves that the peer is open, so a sandbox can't evade the check by exiting.
  const sandboxPids = await listNetworkSandboxes();
  if (sandboxPids.length === 0) return false;
  const inode = await getPeerInode(socket);
  return inode !== undefined && !(await isSocketOutsideSandboxes(inode, sandboxPids));
}

function checkBearerToken(token: string, { authorization }: IncomingHttpHeaders): void {
  const computeDigest = (text: string): Buffer => hash("sha256", text, "buffer");
  const providedToken = /^Bearer +(.+)$/i.exec(authorization ?? "")?.[1] ?? "";
  if (!timingSafeEqual(computeDigest(providedToken), computeDigest(token))) {
    throw new Refusal("unauthorized", "The bearer token is missing or wrong.");
  }
}

/** The user's browser has the user's uid, also for a page that another user serves on another local port. */
function checkSameOrigin({ host, origin }: IncomingHttpHeaders): void {
  const url = URL.parse(`http://${host}`);
  if (url && isLoopback(url.hostname) && (origin === undefined || URL.parse(origin)?.host === url.host))
    return;
  throw new Refusal(
    "unauthorized",
    `Without ${TOKEN_VARIABLE}, the Host of a request must be local, and its Origin must match its Host.`,
  );
}

/** Disposing it deletes the token's file. */
export interface GeneratedToken extends Disposable {
  token: string;
  /** Tells the user why a token is required, and the path of its file. */
  notice: string;
}

/** Generates a token if none is configured and a connection's uid can't identify the user. */
export function generateTokenIfRequired({ token, grants }: Settings): GeneratedToken | undefined {
  if (token !== undefined || (canFindPeerUid() && !grants.network)) return undefined;
  const reason = grants.network
    ? "With --allow-network, candidates can connect to this service"
    : "This system has no /proc/net/tcp to identify a connection's user";
  // The token is not printed, since other users may be able to read a log.
  const directory = mkdtempDisposableSync(join(tmpdir(), "evolve-token-"));
  const [path, generatedToken] = [join(directory.path, "token"), randomBytes(32).toString("hex")];
  writeFileSync(path, generatedToken, { mode: 0o600 });
  return {
    token: generatedToken,
    notice: `${reason}, so requests need the bearer token in ${path} (to choose one, set ${TOKEN_VARIABLE}).`,
    [Symbol.dispose]: directory.remove,
  };
}
