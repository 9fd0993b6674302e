import { once } from "node:events";
import {
  createServer,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
  type ServerResponse,
} from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

interface ModelCall {
  index: number;
  body: { messages: { role: string; content: string }[]; [field: string]: unknown };
  headers: IncomingHttpHeaders;
  /** The request's path and query. */
  path: string;
  /** The text of all messages, joined. */
  prompt: string;
}

interface CustomResponse {
  status?: number;
  headers?: OutgoingHttpHeaders;
  /** The whole HTTP body: a string is sent unchanged, anything else as JSON. */
  body?: unknown;
  /** Without `body`: the message's content, in an ordinary completion. */
  content?: unknown;
  finishReason?: string;
  /** Writes the response itself, instead of the other fields. */
  send?: (response: ServerResponse) => unknown;
}

export type ModelScript = (call: ModelCall) => string | CustomResponse | Promise<string | CustomResponse>;

export interface ScriptedModel {
  url: string;
  requests: ModelCall[];
  /** Drops calls that are still open. */
  close(): Promise<void>;
}

const USAGE = { prompt_tokens: 10, completion_tokens: 5, total_tokens: 15 };

/** A chat-completions server on loopback that responds to each call with the result of `script`. */
export async function startScriptedModel(script: ModelScript): Promise<ScriptedModel> {
  const requests: ModelCall[] = [];
  const server = createServer(async (request, response) => {
    try {
      const body = (await json(request)) as ModelCall["body"];
      const prompt = (body.messages ?? []).map((message) => message.content).join("\n");
      const call = { index: requests.length, body, headers: request.headers, path: request.url!, prompt };
      requests.push(call);
      const result = await script(call);
      const scripted = typeof result === "string" ? { content: result } : result;
      if (scripted.send) return void (await scripted.send(response));
      response.writeHead(scripted.status ?? 200, { "content-type": "application/json", ...scripted.headers });
      response.end(serializeBody(scripted));
    } catch (error) {
      response.writeHead(500).end(`The script threw: ${error}`);
    }
  });
  // Closing an idle connection would race with a client that reuses it.
  server.keepAliveTimeout = 0;
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1/chat/completions`,
    requests,
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}

/** A response in the format that the prompt asks for. */
export function formatFencedResponse(code: string, summary = "A change."): string {
  let fence = "```";
  while (code.includes(fence)) fence += "`";
  return `${summary}\n\n${fence}\n${code.replace(/\n$/, "")}\n${fence}`;
}

function serializeBody({ status = 200, body, content = "", finishReason = "stop" }: CustomResponse): string {
  if (body !== undefined) return typeof body === "string" ? body : JSON.stringify(body);
  if (status >= 300) return JSON.stringify({ error: { message: `Scripted status ${status}.` } });
  const choice = { index: 0, message: { role: "assistant", content }, finish_reason: finishReason };
  return JSON.stringify({ choices: [choice], usage: USAGE });
}
