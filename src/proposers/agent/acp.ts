import { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import * as acp from "@agentclientprotocol/sdk/unstable";
import type { Endpoint } from "../../contract/request.js";
import type { TranscriptEntry } from "../../contract/summary.js";
import type { Usage } from "../../core/model.js";
import { findCatalogEntry } from "../../models/catalog.js";
import { parseTokenCount } from "../../models/providers/provider.js";
import { computeUsage, NO_TOKENS } from "../../models/usage.js";
import type { AgentProcess } from "../../sandbox/agent/process.js";
import { addAbortHandler } from "../../util/async.js";

/** How long a canceled agent has to report its cost. A service must shut down sooner than a limit must take effect. */
const CANCEL_TIMEOUT_MS = { limit: 5000, abort: 1000 };
const MAX_RECEIVED_CHARS = 64 * 2 ** 20;

type Message = TranscriptEntry["messages"][number];

export interface SessionLimits {
  timeoutSeconds: number;
  maxToolCalls: number;
  budget: Usage;
  price: Endpoint["price"];
}

export type LimitName = "time" | "turn" | "cost" | "token" | "output";

export function isLoginError(error: unknown): boolean {
  return error instanceof acp.RequestError && error.code === acp.RequestError.authRequired().code;
}

/** One prompt to an agent that speaks the Agent Client Protocol. It approves every action, since the sandbox confines them. */
export class AcpSession {
  readonly messages: Message[] = [];
  /** The limit that ended the session. */
  limit: LimitName | undefined;
  readonly #toolCalls = new Map<string, { call: Message; result: Message }>();
  readonly #limitReached = Promise.withResolvers<number>();
  #tokenCounts = NO_TOKENS;
  /** The context sizes of the finished model calls, summed, and that of the current call. */
  #contextTokens = { finished: 0, current: 0 };
  #reportedCents: number | undefined;
  #price: Endpoint["price"];
  #receivedChars = 0;

  constructor(private readonly limits: SessionLimits) {
    this.#price = limits.price;
  }

  get usage(): Usage {
    const price = this.#reportedCents === undefined ? this.#price : undefined;
    const usage = computeUsage(this.#tokenCounts, price, this.#reportedCents);
    const estimatedTokens = this.#contextTokens.finished + this.#contextTokens.current;
    return usage.tokens > 0 || estimatedTokens === 0
      ? usage
      : { ...usage, tokens: estimatedTokens, estimatedTokens };
  }

  get hasKnownCost(): boolean {
    return (
      this.#reportedCents !== undefined || (this.#price !== undefined && this.#tokenCounts !== NO_TOKENS)
    );
  }

  /** Resolves when the agent has answered, or soon after a limit or an abort. Without `prompt`, it only opens a session. */
  async run(
    { stream, directory }: AgentProcess,
    prompt: string | undefined,
    signal: AbortSignal,
  ): Promise<void> {
    const { timeoutSeconds, budget } = this.limits;
    const { readable, writable } = Duplex.toWeb(stream);
    using _timer = setTimeout(() => this.#reachLimit("time"), timeoutSeconds * 1000).unref();
    addAbortHandler(signal, () => this.#limitReached.resolve(CANCEL_TIMEOUT_MS.abort));
    const conversation = acp
      .client({ name: "evolve" })
      .onNotification(acp.methods.client.session.update, ({ params }) => this.#handleUpdate(params.update))
      .onRequest(acp.methods.client.session.requestPermission, ({ params }) => this.#decidePermission(params))
      .connectWith(acp.ndJsonStream(writable, readable as ReadableStream<Uint8Array>), async (agent) => {
        await agent.request(acp.methods.agent.initialize, {
          protocolVersion: acp.PROTOCOL_VERSION,
          clientCapabilities: { session: { tokenUsage: {} } },
        });
        // Claude reports its cost only when it ends, so it must enforce the budget itself.
        const options = budget.cents < Infinity ? { maxBudgetUsd: budget.cents / 100 } : {};
        const { sessionId, configOptions } = await agent.request(acp.methods.agent.session.new, {
          cwd: directory,
          mcpServers: [],
          _meta: { claudeCode: { options } },
        });
        const model = configOptions?.find(({ category }) => category === "model")?.currentValue;
        this.#price ??= findCatalogEntry({ url: "", model: model?.toString() })?.price;
        if (prompt === undefined || this.limit || signal.aborted) return;
        this.#limitReached.promise
          .then(() => agent.notify(acp.methods.agent.session.cancel, { sessionId }))
          .catch(() => {});
        const response = await agent.request(acp.methods.agent.session.prompt, {
          sessionId,
          prompt: [{ type: "text", text: prompt }],
        });
        // An agent without `token_usage` updates may report its total here.
        const { usage } = response as { usage?: acp.Usage | null };
        if (usage && this.#tokenCounts === NO_TOKENS) this.#addTokens(usage);
      });
    await Promise.race([
      conversation.catch((error) => {
        if (!this.limit && !signal.aborted) throw error;
      }),
      this.#limitReached.promise.then((timeoutMs) => sleep(timeoutMs, undefined, { ref: false })),
    ]);
  }

  #reachLimit(limit: LimitName): void {
    this.limit ??= limit;
    this.#limitReached.resolve(CANCEL_TIMEOUT_MS.limit);
  }

  #decidePermission({ options }: acp.RequestPermissionRequest): acp.RequestPermissionResponse {
    const option = this.limit
      ? undefined
      : options.find(({ kind }) => kind === "allow_once" || kind === "allow_always");
    return {
      outcome: option ? { outcome: "selected", optionId: option.optionId } : { outcome: "cancelled" },
    };
  }

  #handleUpdate(update: acp.SessionUpdate): void {
    this.#receivedChars += JSON.stringify(update).length;
    if (this.#receivedChars > MAX_RECEIVED_CHARS) {
      this.#reachLimit("output");
      return;
    }
    switch (update.sessionUpdate) {
      case "agent_message_chunk":
        if (update.content.type === "text") this.#appendText(update.content.text);
        break;
      case "tool_call":
      case "tool_call_update":
        this.#recordToolCall(update);
        if (update.status === "completed" || update.status === "failed")
          this.#contextTokens = {
            finished: this.#contextTokens.finished + this.#contextTokens.current,
            current: 0,
          };
        break;
      case "token_usage":
        this.#addTokens(update.usage);
        break;
      case "usage_update":
        this.#contextTokens.current = Math.max(0, update.used);
        if (update.cost?.currency === "USD")
          this.#reportedCents = Math.max(this.#reportedCents ?? 0, update.cost.amount * 100);
    }
    const { budget, maxToolCalls } = this.limits;
    if (this.usage.cents >= budget.cents) this.#reachLimit("cost");
    if (this.usage.tokens >= budget.tokens) this.#reachLimit("token");
    if (this.#toolCalls.size > maxToolCalls) this.#reachLimit("turn");
  }

  #appendText(text: string): void {
    const last = this.messages.at(-1);
    if (last?.role === "assistant" && !last.tool) last.content += text;
    else this.messages.push({ role: "assistant", content: text });
  }

  /** Each update replaces the fields that it has. */
  #recordToolCall({
    toolCallId,
    name,
    title,
    rawInput,
    rawOutput,
    content,
    _meta,
  }: acp.ToolCallUpdate): void {
    const { call, result } = this.#toolCalls.getOrInsertComputed(toolCallId, () => {
      const tool = name ?? title ?? "tool";
      const pair = {
        call: { role: "assistant", tool, content: "" },
        result: { role: "tool", tool, content: "" },
      } as const;
      this.messages.push(pair.call, pair.result);
      return pair;
    });
    const formatValue = (value: unknown): string =>
      typeof value === "string" ? value : JSON.stringify(value);
    call.content = rawInput ? formatValue(rawInput) : call.content || (title ?? "");
    const blocks = content?.filter(({ type }) => type !== "terminal");
    const output = rawOutput ?? (blocks?.length ? blocks : undefined);
    if (output) result.content = formatValue(output);
    // Codex streams a command's output in this extension.
    result.content += (_meta?.terminal_output_delta as { data?: string } | undefined)?.data ?? "";
  }

  #addTokens({ totalTokens, outputTokens, cachedReadTokens, cachedWriteTokens }: acp.Usage): void {
    const [output, cacheRead, cacheWrite] = [
      parseTokenCount(outputTokens),
      parseTokenCount(cachedReadTokens),
      parseTokenCount(cachedWriteTokens),
    ];
    const counts = this.#tokenCounts;
    this.#tokenCounts = {
      input: counts.input + parseTokenCount(totalTokens - output - cacheRead - cacheWrite),
      cacheRead: counts.cacheRead + cacheRead,
      cacheWrite: counts.cacheWrite + cacheWrite,
      output: counts.output + output,
    };
  }
}
