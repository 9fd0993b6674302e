import closeWithGrace from "close-with-grace";
import { runWorker } from "../../sandbox/remote/worker/run-worker.js";
import { type PermissionFlags, readSettingsWithPermissions } from "../permissions.js";
import { printError } from "../terminal.js";

const SHUTDOWN_TIMEOUT_MS = 5000;

export async function runWorkerCommand({
  server,
  cache,
  ...grants
}: PermissionFlags & { server: string; cache: number }): Promise<void> {
  const options = { url: server, cacheBytes: cache * 2 ** 20, log: printError };
  const controller = new AbortController();
  const worker = runWorker(readSettingsWithPermissions(grants), options, controller.signal);
  const { uninstall } = closeWithGrace({ delay: SHUTDOWN_TIMEOUT_MS }, async ({ err }) => {
    if (err) printError(err.stack ?? err.message);
    controller.abort();
    await worker;
  });
  await worker.finally(() => controller.signal.aborted || uninstall());
}
