import { execFile, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs, { existsSync, readFileSync, statSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { connect, createServer } from "node:net";
import { promisify } from "node:util";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { getPeerUid } from "../../src/http/peer-uid.js";
import { serveOnLoopback } from "../../src/http/server.js";
import { getFreePort } from "../support/redis.js";
import { createHttpClient, startService } from "../support/service.js";
import { createLocalService } from "./support.js";

const OTHER_UID = 12_345;
const isRoot = process.geteuid() === 0;

async function startTokenlessService(overrides = {}) {
  const service = await startService({ token: undefined, ...overrides });
  onTestFinished(() => service.close());
  return service;
}

/** Returns both ends of a connection. The server's end is paused, so it does not notice a close. */
async function openConnection(listenHost = "127.0.0.1", connectHost = listenHost, localPort = undefined) {
  const server = createServer({ pauseOnConnect: true }).listen(0, listenHost);
  await once(server, "listening");
  const { port } = server.address();
  const client = connect({ port, host: connectHost, localPort }).on("error", () => {});
  const [[socket]] = await Promise.all([once(server, "connection"), once(client, "connect")]);
  socket.on("error", () => {});
  onTestFinished(() => {
    client.destroy();
    socket.destroy();
    server.close();
  });
  return { client, socket, port };
}

describe("the uid of a connection's peer", () => {
  test.for([
    ["127.0.0.1", "127.0.0.1"],
    ["127.0.0.2", "127.0.0.2"],
    ["127.0.0.1", "::ffff:127.0.0.1"],
    ["::ffff:127.0.0.1", "127.0.0.1"],
    ["::1", "::1"],
  ])("is found for a server on %s and a client to %s", async ([listenHost, connectHost], { skip }) => {
    skip((listenHost + connectHost).includes(":") && !existsSync("/proc/net/if_inet6"), "IPv6 is disabled");
    const { socket } = await openConnection(listenHost, connectHost);
    expect(await getPeerUid(socket)).toBe(process.geteuid());
  });

  test("is unknown, not root, once the peer has closed its socket", async () => {
    const { client, socket } = await openConnection();
    await once(client.destroy(), "close");
    expect(await getPeerUid(socket)).toBeUndefined();
  });

  test("is not that of a later connection from the same port", async () => {
    // An ephemeral port may also be in use by connections to other servers, and then can't be bound.
    const { client, socket, port } = await openConnection("127.0.0.1", "127.0.0.1", await getFreePort());
    const { remotePort } = socket;
    await once(client.resetAndDestroy(), "close");
    const laterClient = connect({ host: "127.0.0.1", port, localPort: remotePort });
    onTestFinished(() => void laterClient.resetAndDestroy());
    await once(laterClient, "connect");
    expect(await getPeerUid(socket)).toBeUndefined();
  });

  test("is looked up once for a connection, and in one scan for concurrent connections", async () => {
    const connections = await Promise.all(Array.from({ length: 20 }, () => openConnection()));
    const readSpy = spyOnFs("openSync");
    for (let round = 0; round < 3; round++) {
      const uids = await Promise.all(connections.map(({ socket }) => getPeerUid(socket)));
      expect(new Set(uids)).toEqual(new Set([process.geteuid()]));
    }
    // The kernel may skip a row, which costs a scan of each table.
    expect(readSpy.mock.calls.length).toBeOneOf([1, 2, 3]);
  });
});

function spyOnFs(name) {
  const spy = vi.spyOn(fs, name);
  syncBuiltinESMExports();
  onTestFinished(() => {
    spy.mockRestore();
    syncBuiltinESMExports();
  });
  return spy;
}

describe("without a token", () => {
  test.runIf(isRoot && !spawnSync("curl", ["--version"]).error)(
    "another user gets only the public routes",
    async () => {
      const { url, get } = await startTokenlessService();
      const getStatus = async (uid, path, ...flags) => {
        const args = ["-sw", "\n%{http_code}", "--noproxy", "*", url + path, ...flags];
        return Number((await promisify(execFile)("curl", args, { uid, cwd: "/" })).stdout.split("\n").at(-1));
      };
      const body = ["-d", '{"engine": "stub"}'];
      for (const path of ["/runs", "/probe", "/worker/check-in", "/targets/a/pause"])
        expect(await getStatus(OTHER_UID, path, ...body), path).toBe(401);
      for (const path of ["/runs", "/targets", "/metrics", "/unknown"])
        expect(await getStatus(OTHER_UID, path), path).toBe(401);
      for (const path of ["/health", "/openapi.json", "/"])
        expect(await getStatus(OTHER_UID, path)).toBe(200);
      expect(await get("/runs")).toEqual({ runs: [] });
      expect(await getStatus(0, "/runs", ...body)).toBe(200);
    },
  );

  test("any uid but the service's is rejected, even root, with the fix", async () => {
    const service = await startTokenlessService();
    const uid = process.geteuid();
    const spy = vi.spyOn(process, "geteuid").mockReturnValue(OTHER_UID);
    onTestFinished(() => spy.mockRestore());
    expect(await service.postForError("/runs", { engine: "stub" })).toEqual({
      status: 401,
      code: "unauthorized",
      message: expect.stringMatching(`from uid ${uid}, .* only uid ${OTHER_UID}.*INTERNAL_TOKEN`),
    });
  });

  test.each([
    ["--allow-network", (settings) => Object.assign(settings.grants, { network: true })],
    [
      "/proc/net/tcp",
      () => {
        const original = fs.existsSync;
        spyOnFs("existsSync").mockImplementation((path) => path !== "/proc/net/tcp" && original(path));
      },
    ],
  ])("a token is generated where a uid is no evidence (%s)", async (expectedReason, configure) => {
    const service = createLocalService();
    configure(service.settings);
    const server = await serveOnLoopback(service);
    const path = /token in (\S+)/.exec(server.tokenNotice)[1];
    const token = readFileSync(path, "utf8");
    expect(server.tokenNotice).toContain(expectedReason);
    expect(server.tokenNotice).not.toContain(token);
    expect(statSync(path).mode & 0o077).toBe(0);
    expect((await createHttpClient(server.url).call("GET", "/runs")).status).toBe(401);
    expect(await createHttpClient(server.url, token).get("/runs")).toEqual({ runs: [] });
    await server.close();
    expect(existsSync(path)).toBe(false);
  });
});
