import type { Static, TObject, TProperties, Type } from "@sinclair/typebox";
import type { Engine } from "../core/engine.js";
import type { SearchNode } from "../core/node.js";

/** TypeBox is an argument, not an import: the CLI's start-up and the dashboard load every definition. */
export type SchemaBuilder = typeof Type;

/** The fields of an engine's configuration that other modules read. */
export interface EngineRequirements {
  /** The evaluator's metrics to keep in each node's `values`, in addition to the criteria. */
  metrics?: string[];
  /** The options that stored cell placements depend on. A resume is rejected if they change. */
  gridShape?: number[];
}

export interface EngineDefinition<
  Name extends string = string,
  Alias extends string = string,
  Options extends TProperties = TProperties,
  Config extends object = object,
  SelectedFields extends TProperties = TProperties,
  ExpandedFields extends TProperties = TProperties,
> {
  /** The value of `algorithm` in requests and events, and of `engine` in journals and summaries. */
  name: Name;
  /** Other values of `algorithm` that select this engine. */
  aliases?: Alias[];
  /** The name in the dashboard. */
  label: string;
  /** Whether `add` returns cell placements, for the dashboard to draw. */
  hasIslands?: boolean;
  /** The engine's keys in a request's `options`. Each is optional or has a default. */
  defineOptions(Type: SchemaBuilder): Options;
  /** The fields of the engine's selections to copy into events. Each must be optional. */
  defineEventFields?(Type: SchemaBuilder): { selected?: SelectedFields; expanded?: ExpandedFields };
  toConfig(options: Static<TObject<Options>>, proposer: "model" | "tuner"): Config & EngineRequirements;
  /** Import the implementation here, so that the definition stays cheap to load. */
  createEngine(config: Config, getCode: (node: SearchNode) => string): Promise<Engine>;
}

/** Infers the type parameters, from which the types of requests, events and `RunConfig` derive. */
export function defineEngine<
  const Name extends string,
  Options extends TProperties,
  Config extends object,
  const Alias extends string = never,
  SelectedFields extends TProperties = Record<never, never>,
  ExpandedFields extends TProperties = Record<never, never>,
>(
  definition: EngineDefinition<Name, Alias, Options, Config, SelectedFields, ExpandedFields>,
): typeof definition {
  return definition;
}
