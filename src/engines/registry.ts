import type { UnionToIntersect } from "@sinclair/typebox";
import type { Engine } from "../core/engine.js";
import type { SearchNode } from "../core/node.js";
import type { EngineDefinition, SchemaBuilder } from "./definition.js";
import { mapElites } from "./map-elites/definition.js";
import { puct } from "./puct/definition.js";

/** To add an engine, list its definition here. The schemas, the CLI and the dashboard derive from this. */
export const ENGINE_DEFINITIONS = [puct, mapElites];

type Registered = (typeof ENGINE_DEFINITIONS)[number];
export type EngineName = Registered["name"];
type AlgorithmName = EngineName | NonNullable<Registered["aliases"]>[number];
type EventType = "selected" | "expanded";
type EventFields<Type extends EventType> = UnionToIntersect<
  NonNullable<ReturnType<NonNullable<Registered["defineEventFields"]>>[Type]>
>;

/** The union of the engines' configurations, discriminated by `name`. */
export type EngineConfig = {
  [Definition in Registered as Definition["name"]]: { name: Definition["name"] } & ReturnType<
    Definition["toConfig"]
  >;
}[EngineName];

export const listEngineNames = (): EngineName[] => ENGINE_DEFINITIONS.map(({ name }) => name);

/** The valid values of `algorithm`: names and aliases, sorted. */
export const listAlgorithmNames = (): AlgorithmName[] =>
  ENGINE_DEFINITIONS.flatMap(({ name, aliases = [] }) => [name, ...aliases]).sort();

/** Looks up a name or an alias. Returns undefined for "stub", which has no definition of its own. */
export function findEngine(algorithm: string): EngineDefinition | undefined {
  const definitions: EngineDefinition[] = ENGINE_DEFINITIONS;
  return definitions.find(({ name, aliases }) => name === algorithm || aliases?.includes(algorithm));
}

export function defineEngineOptions(
  Type: SchemaBuilder,
): UnionToIntersect<ReturnType<Registered["defineOptions"]>> {
  return Object.assign({}, ...ENGINE_DEFINITIONS.map((engine) => engine.defineOptions(Type)));
}

export function defineEngineEventFields<Event extends EventType>(
  Type: SchemaBuilder,
  event: Event,
): EventFields<Event> {
  return Object.assign({}, ...ENGINE_DEFINITIONS.map((engine) => engine.defineEventFields?.(Type)[event]));
}

/** Uses a null schema builder, so that reading a run does not load TypeBox. */
export function listEngineEventKeys(event: EventType): string[] {
  const nullBuilder = new Proxy({}, { get: () => () => ({}) }) as SchemaBuilder;
  return Object.keys(defineEngineEventFields(nullBuilder, event));
}

export function createEngine(config: EngineConfig, getCode: (node: SearchNode) => string): Promise<Engine> {
  return findEngine(config.name)!.createEngine(config, getCode);
}
