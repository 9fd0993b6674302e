import { once } from "node:events";
import { connect, createServer } from "node:net";
import { onTestFinished } from "vitest";

export async function collectRecords(stream) {
  const records = [];
  for await (const record of stream) records.push(record);
  return records;
}

/** A TCP proxy to `url`. `getByteLimit` returns how many response bytes a connection forwards before it fails. */
export async function startTcpProxy(url, { getByteLimit = () => Infinity, failure = "drop" } = {}) {
  const sockets = new Set();
  const proxy = { url: "", target: url, failureCount: 0 };
  const server = createServer((clientSocket) => {
    const serviceSocket = connect(Number(new URL(proxy.target).port), "127.0.0.1");
    let remainingBytes = getByteLimit();
    for (const socket of [clientSocket, serviceSocket]) sockets.add(socket.on("error", () => {}));
    clientSocket.pipe(serviceSocket);
    clientSocket.on("close", () => serviceSocket.destroy());
    serviceSocket.on("close", () => clientSocket.end());
    serviceSocket.on("data", (bytes) => {
      if (remainingBytes < 0) return;
      clientSocket.write(bytes.subarray(0, Math.min(remainingBytes, bytes.length)));
      remainingBytes -= bytes.length;
      if (remainingBytes >= 0) return;
      proxy.failureCount++;
      if (failure === "drop") serviceSocket.destroy();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return Object.assign(proxy, { url: `http://127.0.0.1:${server.address().port}` });
}
