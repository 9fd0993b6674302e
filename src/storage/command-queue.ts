import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, rmSync, statSync, unlinkSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { getErrorCode, getErrorMessage, Refusal, type RefusalCode } from "../util/errors.js";
import { ignoreErrors, listDirectory, readJson, writeFileAtomic } from "./disk.js";
import { PROCESS_ID } from "./lock.js";
import type { RunDirectory } from "./run-directory.js";

// Commands for a run that another process owns. They are files in the run's directory, which only its user can write
// and no sandbox mounts as writable. A Unix socket would accept connections even through a read-only mount.

const RECEIVER_POLL_INTERVAL_MS = 20;
const SENDER_POLL_INTERVAL_MS = 10;
const RECEIPT_TIMEOUT_MS = 30_000;
const REQUEST_SUFFIX = ".request";
const RESPONSE_SUFFIX = ".response";

type Response = { result: unknown } | { code: RefusalCode; message: string };

/** Passes each command to `execute`. Disposal waits until all that were received have a response. */
export function receiveCommands(
  { commandsPath }: RunDirectory,
  execute: (command: unknown) => Promise<unknown>,
): AsyncDisposable {
  const responses = new Set<Promise<void>>();
  const respond = async (basePath: string, command: unknown): Promise<void> => {
    const response: Response = await Promise.try(execute, command).then(
      (result) => ({ result }),
      (error) => ({
        code: error instanceof Refusal ? error.code : "internal_error",
        message: getErrorMessage(error),
      }),
    );
    ignoreErrors(() => writeFileAtomic(basePath + RESPONSE_SUFFIX, JSON.stringify(response), 0o600));
  };
  const receive = (): void => {
    if (!existsSync(commandsPath)) return;
    for (const name of listDirectory(commandsPath)
      .filter((each) => each.endsWith(REQUEST_SUFFIX))
      .sort()) {
      const path = join(commandsPath, name);
      const request = readJson(path);
      // A request for an earlier owner has lost its sender.
      if (!tryRemoveFile(path) || request?.owner !== PROCESS_ID) continue;
      const response = respond(path.slice(0, -REQUEST_SUFFIX.length), request.command);
      responses.add(response);
      void response.then(() => responses.delete(response));
    }
  };
  const timer = setInterval(() => ignoreErrors(receive), RECEIVER_POLL_INTERVAL_MS).unref();
  return {
    async [Symbol.asyncDispose]() {
      clearInterval(timer);
      await Promise.all(responses);
    },
  };
}

/** Resolves to the owner's result, or to undefined if no live process owns the run or it exits before the receipt. */
export async function sendCommand(
  directory: RunDirectory,
  command: unknown,
  signal?: AbortSignal,
): Promise<unknown> {
  const owner = directory.getLiveOwner();
  if (!owner) return undefined;
  const { uid } = statSync(directory.path);
  if (uid !== process.geteuid!())
    throw new Refusal("unauthorized", `Only uid ${uid}, which owns ${directory.path}, may control this run.`);
  mkdirSync(directory.commandsPath, { recursive: true, mode: 0o700 });
  const basePath = join(directory.commandsPath, `${Date.now()}-${randomUUID()}`);
  const [requestPath, responsePath] = [basePath + REQUEST_SUFFIX, basePath + RESPONSE_SUFFIX];
  writeFileAtomic(requestPath, JSON.stringify({ owner, command }), 0o600);
  try {
    for (const deadline = performance.now() + RECEIPT_TIMEOUT_MS; ;) {
      await setTimeout(SENDER_POLL_INTERVAL_MS, undefined, { signal });
      // The owner responds before it unlocks, so the lock is read first.
      const hasExited = directory.getLiveOwner() !== owner;
      const response: Response | undefined = readJson(responsePath);
      if (response && "code" in response) throw new Refusal(response.code, response.message);
      if (response) return response.result;
      if (hasExited && tryRemoveFile(requestPath)) return undefined;
      if (hasExited)
        throw new Refusal(
          "conflict",
          "The run's process exited before it responded. Its events show whether the command took effect.",
        );
      if (performance.now() > deadline && tryRemoveFile(requestPath))
        throw new Refusal(
          "conflict",
          `The run's process (PID ${Number.parseInt(owner, 10)}) did not receive the command within ${RECEIPT_TIMEOUT_MS} ms. It may be suspended.`,
        );
    }
  } finally {
    for (const path of [requestPath, responsePath]) rmSync(path, { force: true });
  }
}

/** Removing a request decides atomically between its receipt and its withdrawal. */
function tryRemoveFile(path: string): boolean {
  try {
    unlinkSync(path);
    return true;
  } catch (error) {
    if (getErrorCode(error) === "ENOENT") return false;
    throw error;
  }
}
