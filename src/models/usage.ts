import type { Endpoint } from "../contract/request.js";
import type { ChatMessage, Usage } from "../core/model.js";
import type { TokenCounts } from "./providers/provider.js";

const CACHE_WRITE_PRICE_FACTOR = 1.25;
/** Between typical values for code and for prose. */
const CHARACTERS_PER_TOKEN = 3.5;

export const NO_TOKENS: TokenCounts = { input: 0, cacheRead: 0, cacheWrite: 0, output: 0 };

export function estimateTokens(characterCount: number): number {
  return Math.ceil(characterCount / CHARACTERS_PER_TOKEN);
}

export function estimateCharacters(tokenCount: number): number {
  return Math.floor(tokenCount * CHARACTERS_PER_TOKEN);
}

export function estimatePromptTokens(messages: ChatMessage[]): number {
  return estimateTokens(messages.reduce((sum, { content }) => sum + content.length, 0));
}

export function sumTokens({ input, cacheRead, cacheWrite, output }: TokenCounts): number {
  return input + cacheRead + cacheWrite + output;
}

/** Prices `counts`, but not below what the server reported: a router's cost depends on the host that it chose. */
export function computeUsage(counts: TokenCounts, price: Endpoint["price"], reportedCents = 0): Usage {
  const tokens = sumTokens(counts);
  if (!price) return { tokens, cents: reportedCents };
  const { input, cacheRead, cacheWrite, output } = counts;
  const { cache_read = price.input, cache_write = CACHE_WRITE_PRICE_FACTOR * price.input } = price;
  const microdollars =
    input * price.input + cacheRead * cache_read + cacheWrite * cache_write + output * price.output;
  return { tokens, cents: Math.max(microdollars / 10_000, reportedCents) };
}
