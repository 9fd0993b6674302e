import type { SearchRequest } from "../contract/request.js";
import { DEFAULTS } from "./defaults.js";

/** Adds the `search` profile's options that a request with a model omits. */
export function applySearchDefaults(request: SearchRequest): SearchRequest {
  if (!request.llm) return request;
  const { expansions = DEFAULTS.controlPlane.expansions, options = {}, baseline_target } = request;
  const { maxDrafts, expansionsPerDraft, ideas, tune_time_ratio } = DEFAULTS.search;
  // A target's program is the result of earlier searches, so a new design would seldom beat it.
  const drafts = baseline_target ? 0 : Math.min(maxDrafts, Math.floor(expansions / expansionsPerDraft) || 0);
  return {
    ...request,
    options: {
      ...options,
      drafts: options.drafts ?? drafts,
      ideas: options.ideas ?? ideas,
      tune_time_ratio: options.tune_time_ratio ?? tune_time_ratio,
    },
  };
}
