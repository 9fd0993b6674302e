import { type SchemaOptions, type TLiteral, type TUnion, Type } from "@sinclair/typebox";

export function OneOf<const Value extends string>(
  values: readonly Value[],
  options?: SchemaOptions,
): TUnion<TLiteral<Value>[]> {
  return Type.Union(
    values.map((value) => Type.Literal(value)),
    options,
  ) as TUnion<TLiteral<Value>[]>;
}

/** The name of a target or a gene library. It is used as a directory name. */
export const ResourceName = Type.String({
  pattern: "^[a-z0-9][a-z0-9_-]{0,63}$",
  description: "1 to 64 lower-case letters, digits, hyphens or underscores",
});

/** A key of an object's schema: its null and empty fields have a meaning, so validation keeps them. */
export const KEEPS_EMPTY_FIELDS = Symbol("keepsEmptyFields");

export const Sha256 = Type.String({ pattern: "^[0-9a-f]{64}$", description: "a SHA-256, in lower-case hex" });

/** Converts `schema` to plain JSON for clients, in which a field with a default is not required. */
export function toWireSchema(schema: object): object {
  return JSON.parse(JSON.stringify(schema), (_key, node) => {
    if (!Array.isArray(node?.required)) return node;
    const required = node.required.filter((name: string) => !("default" in node.properties[name]));
    return { ...node, required: required.length > 0 ? required : undefined };
  });
}

export const EstimatedTokens = Type.Optional(
  Type.Integer({
    minimum: 1,
    description: "The part of tokens that was estimated, since no server reported it",
  }),
);

export const Index = Type.Integer({ minimum: 0 });
