import { channel } from "node:diagnostics_channel";

export interface ModelCallTiming {
  seconds: number;
  /** Undefined if no complete response arrived. */
  status?: number;
}

/** Publishes a `ModelCallTiming` for each attempt of a proposer or a judge. Importing it does not load undici. */
export const modelCallChannel = channel("evolve:model-call");
