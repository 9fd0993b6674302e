import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

interface ChatRequest {
  messages: { content: string }[];
}

interface ChatResponse {
  choices: object[];
  usage: { prompt_tokens: number; completion_tokens: number; total_tokens: number };
}

/** Answers one unstreamed request of the chat completions API. */
export type CompleteChat = (request: ChatRequest) => Promise<ChatResponse>;

export interface Cost {
  calls: number;
  tokens: number;
}

/** A loopback endpoint that counts every system's calls and tokens in the same way. */
export interface Meter extends Disposable {
  baseUrl: string;
  /** The cumulative cost before the first call, and after each. */
  costs: Cost[];
  /** Resolves at the first request for which `shouldStop` is true, and rejects if the model fails. */
  stopped: Promise<void>;
}

/** A request that arrives once `shouldStop` is true is neither answered nor counted. */
export async function startMeter(
  completeChat: CompleteChat,
  shouldStop: (cost: Cost) => boolean,
): Promise<Meter> {
  const costs = [{ calls: 0, tokens: 0 }];
  const { promise: stopped, resolve, reject } = Promise.withResolvers<void>();
  const server = createServer({ keepAliveTimeout: 600_000 }, async (request, response) => {
    if (shouldStop(costs.at(-1)!)) return resolve();
    try {
      const completion = await completeChat((await json(request)) as ChatRequest);
      costs.push({ calls: costs.length, tokens: costs.at(-1)!.tokens + completion.usage.total_tokens });
      response.setHeader("content-type", "application/json");
      response.end(JSON.stringify(completion));
    } catch (error) {
      reject(error);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    baseUrl: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`,
    costs,
    stopped,
    [Symbol.dispose]: () => server.close().closeAllConnections(),
  };
}

/** Forwards only the messages, so that every system gets the endpoint's default sampling parameters. */
export function connectModel(baseUrl: string, model: string, apiKey: string | undefined): CompleteChat {
  const url = `${baseUrl.replace(/\/+$/, "")}/chat/completions`;
  const headers = {
    "content-type": "application/json",
    ...(apiKey && { authorization: `Bearer ${apiKey}` }),
  };
  return async ({ messages }) => {
    const response = await fetch(url, { method: "POST", headers, body: JSON.stringify({ model, messages }) });
    if (!response.ok) throw new Error(`${url} returned status ${response.status}: ${await response.text()}`);
    const completion = (await response.json()) as ChatResponse;
    if (!completion.usage?.total_tokens) throw new Error(`${url} returned no usage.total_tokens.`);
    return completion;
  };
}
