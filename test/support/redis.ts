import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { Redis } from "ioredis";
import { onTestFinished } from "vitest";
import { createTempDirectory } from "./service.js";

export const REDIS_PASSWORD = "redis pass@word";

/**
 * Returns a free port below the ephemeral range. The kernel gives none of those to another test's server or
 * connection, so it stays free while its server is down.
 */
export async function getFreePort() {
  const port = randomInt(12_000, 32_000);
  const server = createServer().listen(port, "127.0.0.1");
  try {
    await once(server, "listening");
  } catch (error) {
    if (error.code === "EADDRINUSE") return getFreePort();
    throw error;
  }
  await once(server.close(), "close");
  return port;
}

/** A Redis for one test. EVOLVE_TEST_REDIS names another program, such as valkey-server. */
export async function startRedis({ persistent = false } = {}) {
  const [port, dir] = [await getFreePort(), createTempDirectory()];
  const options = {
    port,
    dir,
    bind: "127.0.0.1",
    save: "",
    appendonly: persistent ? "yes" : "no",
    requirepass: REDIS_PASSWORD,
  };
  const args = Object.entries(options).flatMap(([name, value]) => [`--${name}`, String(value)]);
  const url = `redis://:${encodeURIComponent(REDIS_PASSWORD)}@127.0.0.1:${port}`;
  let stop = async () => {};
  const start = async () => {
    const child = spawn(process.env.EVOLVE_TEST_REDIS ?? "redis-server", args);
    const exited = once(child, "close");
    stop = async () => {
      child.kill("SIGKILL");
      await exited;
    };
    let output = "";
    await new Promise((resolve, reject) => {
      child.stdout.on("data", (chunk) => {
        output += chunk;
        if (output.includes("Ready to accept")) resolve();
      });
      exited.then(() => reject(new Error(output)), reject);
    });
  };
  await start();
  const client = new Redis(url, { retryStrategy: () => 50, maxRetriesPerRequest: null }).on(
    "error",
    () => {},
  );
  onTestFinished(async () => {
    client.disconnect();
    await stop();
  });
  return { url, dir, client, start, kill: () => stop() };
}
