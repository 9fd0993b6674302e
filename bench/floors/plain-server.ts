import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

/** Runs a `node:http` server in this process while `use` runs. */
export async function withPlainServer<Result>(
  getBody: (path: string) => string | Buffer,
  use: (url: string) => Promise<Result>,
): Promise<Result> {
  const server = createServer((request, response) => response.end(getBody(request.url!)));
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    return await use(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  } finally {
    server.close().closeAllConnections();
  }
}
