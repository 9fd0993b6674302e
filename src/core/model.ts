export interface ChatMessage {
  role: "system" | "user";
  content: string;
  /** The length of the prefix of `content` that later calls are likely to repeat, for explicit caching. */
  cachedPrefixLength?: number;
}

export interface Usage {
  tokens: number;
  cents: number;
  /** The part of `tokens` that no server reported. Absent if 0. */
  estimatedTokens?: number;
}

export const NO_USAGE: Usage = { tokens: 0, cents: 0 };

export function addUsage(a: Usage, b: Usage = NO_USAGE): Usage {
  const sum = { tokens: a.tokens + b.tokens, cents: a.cents + b.cents };
  const estimatedTokens = (a.estimatedTokens ?? 0) + (b.estimatedTokens ?? 0);
  return estimatedTokens > 0 ? { ...sum, estimatedTokens } : sum;
}

/** `usage` is that of the last attempt. The `ModelSession` receives that of the others. */
export type Completion = { usage: Usage } & (
  | { ok: true; text: string; truncated: boolean }
  | { ok: false; error: string }
);

/**
 * Makes one call, with retries. A failed call is returned as a value. Rejects only when `signal` aborts, or with a
 * `FatalRunError` when no later call can succeed.
 */
export type Model = (messages: ChatMessage[], signal: AbortSignal) => Promise<Completion>;
