import type { TranscriptEntry } from "../contract/summary.js";
import type { ChatMessage, Completion } from "./model.js";

/** Records one model call: its prompt, and its response or error. */
export function createTranscriptEntry(
  purpose: TranscriptEntry["purpose"],
  prompt: ChatMessage[],
  completion: Completion & { model?: string },
): TranscriptEntry {
  const messages: TranscriptEntry["messages"] = prompt.map(({ role, content }) => ({ role, content }));
  if (completion.ok) messages.push({ role: "assistant", content: completion.text });
  return { purpose, model: completion.model, messages, error: completion.ok ? undefined : completion.error };
}
