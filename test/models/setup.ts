import { Value } from "@sinclair/typebox/value";
import { onTestFinished, vi } from "vitest";
import { toRunConfig } from "../../src/config/to-run-config.js";
import { RunRequest } from "../../src/contract/request.js";
import { addUsage, type ChatMessage, NO_USAGE } from "../../src/core/model.js";
import { createModel } from "../../src/models/call.js";
import { ModelSession } from "../../src/models/session.js";
import { type ModelScript, startScriptedModel } from "../support/scripted-model.js";

export const MESSAGES = [{ role: "user" as const, content: "Hello" }];

/** A real client on a scripted server, which closes when the test ends. Retries don't wait unless asked to. */
export async function createModelFixture(
  script: ModelScript,
  { options = {}, endpoint = {}, ...fields }: Record<string, object | string> = {},
) {
  const server = await startScriptedModel(script);
  onTestFinished(() => server.close());
  const requestFields = { ...fields, options: { retry_backoff: 0, ...(options as object) } };
  const config = toRunConfig(Value.Default(RunRequest, requestFields) as RunRequest).proposer;
  const warnings: string[] = [];
  /** The usage that no completion reports. */
  const recorded = { usage: NO_USAGE };
  const session = new ModelSession({
    log: (level, message) => level === "warn" && warnings.push(message),
    recordUsage: (usage) => (recorded.usage = addUsage(recorded.usage, usage)),
  });
  const model = createModel(config.modelCall, { url: server.url, ...(endpoint as object) }, session);
  const call = (signal = new AbortController().signal, messages: ChatMessage[] = MESSAGES) =>
    model(messages, signal);
  return { server, config, model, call, warnings, session, recorded };
}

/**
 * Returns a function that fires the latest timer of `seconds` at once. A timeout short enough to wait for would
 * also end a healthy call on a loaded machine, and fake timers would stay in undici's state for later test files.
 */
export function captureTimeout(seconds: number) {
  const { mock } = vi.spyOn(globalThis, "setTimeout");
  return () => mock.calls.findLast(([, delayMs]) => delayMs === seconds * 1000)![0]();
}
