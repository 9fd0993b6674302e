import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { createServer, request as requestHttp } from "node:http";
import { request as requestHttps } from "node:https";
import { BlockList, connect, isIPv6, type Socket } from "node:net";
import { networkInterfaces } from "node:os";
import { type Duplex, pipeline } from "node:stream";
import { getErrorMessage } from "../../util/errors.js";

/** Unspecified, loopback, link-local and private addresses. */
const PRIVATE_SUBNETS =
  "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16 ::/127 fc00::/7 fe80::/10";

export type ConnectionHandler = (socket: Socket) => void;

export function getPort({ port, protocol }: URL): number {
  return Number(port) || (protocol === "https:" ? 443 : 80);
}

/**
 * An HTTP proxy, which is an agent's only route out of its network namespace. It rejects this machine and private
 * networks, where the service and its Redis listen, except for the hosts and ports of `allowedUrls`.
 */
export function createProxy(allowedUrls: URL[]): ConnectionHandler {
  const server = createServer(async (request, response) => {
    try {
      const url = new URL(request.url!);
      const socket = await openConnection(url, allowedUrls);
      const { method, headers } = request;
      const outgoing = requestHttp(url, { method, headers, createConnection: () => socket }, (incoming) =>
        pipeline(incoming, response.writeHead(incoming.statusCode!, incoming.headers), () =>
          socket.destroy(),
        ),
      );
      outgoing.on("error", () => response.destroy());
      response.on("close", () => socket.destroy());
      request.pipe(outgoing);
    } catch (error) {
      response.writeHead(403).end(getErrorMessage(error));
    }
  });
  server.on("connect", async (request, client, head) => {
    client.on("error", () => {});
    try {
      const socket = await openConnection(new URL(`http://${request.url}`), allowedUrls);
      client.write("HTTP/1.1 200 OK\r\n\r\n");
      socket.write(head);
      joinSockets(client, socket);
    } catch (error) {
      client.end(`HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n${getErrorMessage(error)}`);
    }
  });
  return (socket) => void server.emit("connection", socket);
}

/** Forwards each connection to the host and port of `url`. */
export function createForwarder(url: URL): ConnectionHandler {
  return (socket) => joinSockets(socket, connect(getPort(url), getHost(url)));
}

function joinSockets(client: Duplex, server: Duplex): void {
  pipeline(client, server, client, () => {
    client.destroy();
    server.destroy();
  });
}

function getHost({ hostname }: URL): string {
  return hostname.replace(/^\[|\]$/g, "");
}

async function openConnection(url: URL, allowedUrls: URL[]): Promise<Duplex> {
  const [host, port] = [getHost(url), getPort(url)];
  const upstreamUrl = URL.parse(process.env.https_proxy || process.env.HTTPS_PROXY || "");
  // Behind a proxy, only that proxy may be able to resolve public names.
  const addresses = await lookup(host, { all: true }).catch((error) => {
    if (upstreamUrl) return [];
    throw error;
  });
  const isPrivate = addresses.some(({ address }) => isPrivateAddress(address));
  if (isPrivate && !allowedUrls.some((allowed) => getHost(allowed) === host && getPort(allowed) === port))
    throw new Error(
      `${url.host} is on this machine or a private network. An agent can connect to it only if --agent-env has its URL.`,
    );
  if (upstreamUrl && !isPrivate) return openTunnel(upstreamUrl, `${url.hostname}:${port}`);
  // A second lookup could return an address that was not checked.
  const socket = connect({
    host,
    port,
    autoSelectFamily: true,
    lookup: (_host, _options, callback) => callback(null, addresses),
  });
  await once(socket, "connect");
  return socket;
}

async function openTunnel(proxyUrl: URL, authority: string): Promise<Duplex> {
  const { username, password, protocol, origin } = proxyUrl;
  const credentials = Buffer.from(decodeURIComponent(`${username}:${password}`)).toString("base64");
  const headers = { host: authority, ...(username && { "proxy-authorization": `Basic ${credentials}` }) };
  const sendRequest = protocol === "https:" ? requestHttps : requestHttp;
  const request = sendRequest(origin, { method: "CONNECT", path: authority, headers, agent: false });
  const [{ statusCode }, socket] = await once(request.end(), "connect");
  if (statusCode === 200) return socket;
  socket.destroy();
  throw new Error(`The proxy in HTTPS_PROXY responded with HTTP ${statusCode} for ${authority}.`);
}

function isPrivateAddress(address: string): boolean {
  const getFamily = (text: string): "ipv4" | "ipv6" => (isIPv6(text) ? "ipv6" : "ipv4");
  const blockList = new BlockList();
  for (const [network, prefix] of PRIVATE_SUBNETS.split(" ").map((subnet) => subnet.split("/")))
    blockList.addSubnet(network!, Number(prefix), getFamily(network!));
  for (const own of Object.values(networkInterfaces()).flat())
    blockList.addAddress(own!.address, getFamily(own!.address));
  return blockList.check(address, getFamily(address));
}
