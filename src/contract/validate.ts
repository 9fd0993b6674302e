import type { Static, TSchema } from "@sinclair/typebox";
import { Value, type ValueError, ValueErrorType } from "@sinclair/typebox/value";
import { closest, distance } from "fastest-levenshtein";
import { Refusal } from "../util/errors.js";
import { truncateMiddle } from "../util/text.js";
import { KEEPS_EMPTY_FIELDS } from "./primitives.js";

export const MAX_NESTING_DEPTH = 32;

/** A schema violation. The message names the field but omits its value, which may be a secret. */
export class InvalidFieldError extends Refusal {
  constructor(
    readonly path: string[],
    /** The message without the field's name. */
    readonly problem: string,
  ) {
    super("invalid_request", `${truncateMiddle(formatFieldPath(path), 200)} ${problem}`);
  }
}

/** Drops empty fields, applies defaults and validates the result. It does not mutate `input`. */
export function validateInput<Schema extends TSchema>(schema: Schema, input: unknown): Static<Schema> {
  const value = normalizeValue(schema, input, []);
  const error = Value.Errors(schema, value).First();
  if (error) throw toFieldError(error);
  return value;
}

/** Returns the known key of which `key` is probably a misspelling. */
export function findSimilarKey(key: string, known: string[]): string | undefined {
  const normalizeKey = (name: string): string => name.slice(0, 100).toLowerCase().replace(/[-_ ]/g, "");
  return known.find((name) => distance(normalizeKey(key), normalizeKey(name)) <= (name.length > 6 ? 2 : 1));
}

function normalizeValue(schema: TSchema | undefined, value: unknown, path: string[]): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (path.length >= MAX_NESTING_DEPTH) {
    throw new InvalidFieldError(path.slice(0, 1), `is nested more than ${MAX_NESTING_DEPTH} levels deep.`);
  }
  const shape = schema?.anyOf ? findVariant(schema, value) : schema;
  if (Array.isArray(value)) {
    if (value.length > (shape?.maxItems ?? Infinity)) {
      throw new InvalidFieldError(path, `has more than ${shape?.maxItems} entries.`);
    }
    return value.map((item, index) => normalizeValue(shape?.items, item, [...path, String(index)]));
  }
  const properties: Record<string, TSchema> = shape?.properties ?? {};
  const fields = new Map<string, unknown>();
  for (const [key, field] of Object.entries(value)) {
    const isKnown = Object.hasOwn(properties, key);
    if (!isKnown && shape?.additionalProperties === false) {
      const nearest = closest(key.slice(0, 100), Object.keys(properties));
      throw new InvalidFieldError([...path, key], `is not known; the nearest known key is ${nearest}.`);
    }
    if (shape && KEEPS_EMPTY_FIELDS in shape ? field === undefined : isEmpty(field)) continue;
    fields.set(key, normalizeValue(isKnown ? properties[key] : undefined, field, [...path, key]));
  }
  for (const [key, field] of Object.entries(properties)) {
    if (!fields.has(key) && "default" in field)
      fields.set(key, normalizeValue(field, field.default, [...path, key]));
  }
  return Object.fromEntries(fields);
}

/** The control plane sends unused fields as "", {} or [], and an unused endpoint as {url: "", token: ""}. */
function isEmpty(value: unknown): boolean {
  const isBlank = (item: unknown): boolean => item === null || item === undefined || item === "";
  if (Array.isArray(value)) return value.length === 0;
  return isBlank(value) || (typeof value === "object" && Object.values(value as object).every(isBlank));
}

/** Unions here are discriminated by JSON type, or by a `kind` field. */
export function findVariant(union: TSchema, value: unknown): TSchema | undefined {
  const type = Array.isArray(value) ? "array" : typeof value;
  return (union.anyOf as TSchema[]).find(
    (variant) =>
      variant.type === type &&
      !("const" in variant) &&
      (!variant.properties?.kind ||
        variant.properties.kind.const === (value as { kind?: unknown } | null)?.kind),
  );
}

function toFieldError(error: ValueError): InvalidFieldError {
  const { type, schema, value } = error;
  const path = error.path.split("/").slice(1);
  if (type === ValueErrorType.ObjectRequiredProperty) return new InvalidFieldError(path, "is required.");
  if (type === ValueErrorType.StringPattern)
    return new InvalidFieldError(path, `must be ${schema.description}.`);
  if (type === ValueErrorType.Literal)
    return new InvalidFieldError(path, `must be ${JSON.stringify(schema.const)}.`);
  if (type !== ValueErrorType.Union)
    return new InvalidFieldError(path, `is invalid: ${error.message.toLowerCase()}.`);

  const variants: TSchema[] = schema.anyOf;
  const variantError = error.errors[variants.indexOf(findVariant(schema, value)!)]?.First();
  if (variantError) return toFieldError(variantError);
  const kinds = variants.map((variant) => variant.properties?.kind?.const);
  if (kinds.every(Boolean))
    return new InvalidFieldError([...path, "kind"], `must be one of ${kinds.join(", ")}.`);
  const values = variants.map((variant) => variant.const);
  const expected = values.every(Boolean) ? `one of ${values.join(", ")}` : schema.description;
  return new InvalidFieldError(path, `must be ${expected}.`);
}

function formatFieldPath(path: string[]): string {
  const parts = path.map((part) => (/^\d+$/.test(part) ? `[${part}]` : `.${part}`));
  return parts.join("").replace(/^\./, "") || "The body";
}
