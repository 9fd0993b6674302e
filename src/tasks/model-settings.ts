// The model and budget settings that evolve.yaml, flags and the library's `loadTask` share.

import { type Static, Type } from "@sinclair/typebox";
import { OneOf } from "../contract/primitives.js";
import { Endpoint } from "../contract/request.js";
import { RunOptions } from "../contract/run-options.js";
import { InvalidFieldError } from "../contract/validate.js";
import { PROVIDER_NAMES } from "../models/providers/registry.js";
import { omitUndefined } from "../util/objects.js";
import { COST_IN_CENTS, type Quantity, TIME_IN_SECONDS, TOKEN_COUNT } from "../util/quantities.js";
import type { ModelChoice, SearchTask, TaskFileModels } from "./task.js";
import type { TaskFile } from "./task-file.js";

const { Optional } = Type;
const { weight, price, reasoning_effort, context_tokens, url } = Endpoint.properties;
const defineAmount = ({ description }: Quantity) =>
  Optional(Type.Union([Type.Number(), Type.String()], { description }));

/** These apply to one model, or at the top level to all. */
const ENDPOINT_KEYS = {
  api: Optional(OneOf(PROVIDER_NAMES)),
  base_url: Optional(url),
  reasoning_effort,
  price,
  context_tokens,
};
const ModelEntry = Type.Object(
  { name: Type.String(), weight, ...ENDPOINT_KEYS },
  { additionalProperties: false },
);
const ModelReference = Type.Union([Type.String({ minLength: 1 }), ModelEntry], {
  description: "a name, or a mapping with a name",
});

/** The keys in evolve.yaml. None holds an API key, or names the variable that does. */
export const ModelSettings = Type.Object({
  model: Optional(
    Type.Union([...ModelReference.anyOf, Type.Array(ModelReference, { maxItems: 32 })], {
      description: "a name such as provider/name, a mapping with a name, or a list of those",
    }),
  ),
  planner: Optional(ModelReference),
  ...ENDPOINT_KEYS,
  temperature: RunOptions.properties.temperature,
  max_tokens_per_call: defineAmount(TOKEN_COUNT),
  max_cost: defineAmount(COST_IN_CENTS),
  max_tokens: defineAmount(TOKEN_COUNT),
  max_time: defineAmount(TIME_IN_SECONDS),
  verify_time: defineAmount(TIME_IN_SECONDS),
});
type ModelSettings = Static<typeof ModelSettings>;

/** An amount is a number, or a string with a unit. */
export interface LimitSettings {
  temperature?: number;
  maxTokensPerCall?: number | string;
  /** A number is in US dollars. */
  maxCost?: number | string;
  maxTokens?: number | string;
  /** A number is in seconds. */
  maxTime?: number | string;
  /** The time budget for verifying a noisy metric. A number is in seconds. */
  verifyTime?: number | string;
}

type LimitOptions = Pick<
  RunOptions,
  "temperature" | "max_cents" | "max_tokens" | "max_seconds" | "verify_seconds"
>;

/** Converts `settings` to request fields, omitting absent ones. An error names the key as evolve.yaml spells it. */
export function toLimitFields(settings: LimitSettings): {
  max_tokens_per_call?: number;
  options: LimitOptions;
} {
  const parseAmount = (
    key: string,
    value: number | string | undefined,
    quantity: Quantity,
  ): number | undefined => {
    if (value === undefined) return undefined;
    const amount = quantity.parse(String(value));
    if (amount === undefined)
      throw new InvalidFieldError([key], `is ${value}, but must be ${quantity.description}.`);
    return amount;
  };
  const options: LimitOptions = {
    temperature: settings.temperature,
    max_cents: parseAmount("max_cost", settings.maxCost, COST_IN_CENTS),
    max_tokens: parseAmount("max_tokens", settings.maxTokens, TOKEN_COUNT),
    max_seconds: parseAmount("max_time", settings.maxTime, TIME_IN_SECONDS),
    verify_seconds: parseAmount("verify_time", settings.verifyTime, TIME_IN_SECONDS),
  };
  const max_tokens_per_call = parseAmount("max_tokens_per_call", settings.maxTokensPerCall, TOKEN_COUNT);
  return {
    ...(max_tokens_per_call && { max_tokens_per_call }),
    options: omitUndefined(options),
  };
}

/** Converts the task file's limits to request fields. Rejects one that `options` also sets. */
export function readLimitFields(
  file: ModelSettings & { options: RunOptions },
): ReturnType<typeof toLimitFields> {
  const fields = toLimitFields({
    temperature: file.temperature,
    maxTokensPerCall: file.max_tokens_per_call,
    maxCost: file.max_cost,
    maxTokens: file.max_tokens,
    maxTime: file.max_time,
    verifyTime: file.verify_time,
  });
  const repeatedKey = Object.keys(fields.options).find((key) => key in file.options);
  if (repeatedKey)
    throw new InvalidFieldError(["options", repeatedKey], "repeats a top-level setting; remove one.");
  return fields;
}

/** The parts of a task that every kind of task file gives. */
export function readSearchSettings(
  file: TaskFile,
  limitFields: ReturnType<typeof toLimitFields> | undefined,
): Pick<SearchTask, "plan" | "taskFileModels"> {
  // The price of the file's own models is not that of a model that replaces them.
  const price = file.model ? undefined : file.price;
  return {
    plan: { ...file, price, options: { ...file.options, ...limitFields?.options } },
    taskFileModels: readTaskFileModels(file),
  };
}

function readTaskFileModels(file: ModelSettings & { judge?: { model?: string } }): TaskFileModels {
  const toChoice = (reference: Static<typeof ModelReference>): ModelChoice => {
    const entry = typeof reference === "string" ? { name: reference } : reference;
    const { name, weight, api, base_url: base, reasoning_effort: effort, price = file.price } = entry;
    return {
      name,
      weight,
      api,
      base,
      effort,
      price,
      contextTokens: entry.context_tokens ?? file.context_tokens,
    };
  };
  return {
    listed: [file.model ?? []].flat().map(toChoice),
    planner: file.planner ? toChoice(file.planner) : undefined,
    judge: file.judge?.model,
    api: file.api,
    base: file.base_url,
    effort: file.reasoning_effort,
  };
}
