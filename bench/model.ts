import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

/** Returns the response to call number `serial`, counted from 1. `body` is the request's JSON, unparsed. */
export type ModelResponder = (serial: number, body: () => string) => string | Promise<string>;

export interface MockModelServer {
  baseUrl: string;
  callCount: number;
  /** A `performance.now()` timestamp. */
  firstCallAt: number;
}

const USAGE = { prompt_tokens: 100, completion_tokens: 20, total_tokens: 120 };

/**
 * Serves chat completions on loopback while `use` runs. It shares the cores, so it parses and stores nothing.
 * @param streamedTokenCount If set, each response is an event stream that begins with this many one-token events.
 */
export async function withMockModel<T>(
  responder: ModelResponder,
  use: (model: MockModelServer) => Promise<T>,
  streamedTokenCount?: number,
): Promise<T> {
  const proseEvents = Buffer.from(formatStreamEvent("Then ").repeat(streamedTokenCount ?? 0));
  const model: MockModelServer = { baseUrl: "", callCount: 0, firstCallAt: 0 };
  const server = createServer({ keepAliveTimeout: 600_000 }, (request, response) => {
    const chunks: Buffer[] = [];
    request.on("data", (chunk) => chunks.push(chunk));
    request.on("end", async () => {
      model.firstCallAt ||= performance.now();
      const content = await responder(++model.callCount, () => Buffer.concat(chunks).toString());
      if (streamedTokenCount !== undefined) {
        response.setHeader("content-type", "text/event-stream").write(proseEvents);
        response.end(`${formatStreamEvent(`\n${content}`, "stop")}data: [DONE]\n\n`);
        return;
      }
      const choice = { index: 0, message: { role: "assistant", content }, finish_reason: "stop" };
      response.setHeader("content-type", "application/json");
      response.end(JSON.stringify({ choices: [choice], usage: USAGE }));
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  model.baseUrl = `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`;
  try {
    return await use(model);
  } finally {
    server.close().closeAllConnections();
  }
}

function formatStreamEvent(content: string, finishReason?: string): string {
  const choice = { index: 0, delta: { content }, finish_reason: finishReason ?? null };
  const chunk = {
    id: "mock",
    object: "chat.completion.chunk",
    choices: [choice],
    usage: finishReason && USAGE,
  };
  return `data: ${JSON.stringify(chunk)}\n\n`;
}

/** Delays each response by its entry in `delays`, in milliseconds. */
export function delayResponses(responder: ModelResponder, delays: number[] | undefined): ModelResponder {
  if (!delays) return responder;
  return (serial, body) => sleep(delays[serial - 1]).then(() => responder(serial, body));
}

export function formatRewriteResponse(program: string): string {
  return `Return another number.\n\n\`\`\`\n${program.trimEnd()}\n\`\`\``;
}

export function formatEditResponse(search: string, replacement: string): string {
  return `Return another number.\n\n<<<<<<< SEARCH\n${search}\n=======\n${replacement}\n>>>>>>> REPLACE`;
}
