import { isDeepStrictEqual } from "node:util";
import type { TSchema } from "@sinclair/typebox";
import type { RunRequest } from "./request.js";
import { type Criterion, Scorecard } from "./scorecard.js";
import { findVariant } from "./validate.js";

/** The control plane's provenance, and settings that it applies itself before it sends a request. */
const BOOKKEEPING_FIELD =
  /^scorecard\.(?:hash|confirmedAt|confirmedBy|derivedFrom)$|\.measure\.(?:judgeModelId|split\.(?:shardRows|trainRows))$|\wCas$/;
/** In script and judge scoring, the first criterion's values of these apply to all criteria. */
const SHARED_MEASURE_FIELDS = ["split", "scale", "samplesPerCandidate", "varianceThreshold"];

/** The paths of the scorecard fields that have no effect, although a caller could expect one. */
export function findIgnoredScorecardFields({ scorecard, candidate_timeout_seconds }: RunRequest): string[] {
  // With these values, a measure's field describes what the service does anyway.
  const effectiveValues: Record<string, unknown> = {
    timeoutSeconds: candidate_timeout_seconds,
    blind: true,
    dispersion: "range",
  };
  const unknownPaths = listUnknownFields(Scorecard, scorecard, "scorecard")
    .filter(({ path, value }) => value !== effectiveValues[path.split(".measure.")[1] ?? ""])
    .map(({ path }) => path)
    .filter((path) => !BOOKKEEPING_FIELD.test(path));
  const unusedPaths = scorecard.criteria.flatMap((criterion, index) =>
    listUnusedFields(criterion, scorecard.criteria[0]!).map((path) => `scorecard.criteria[${index}].${path}`),
  );
  return [...unknownPaths, ...unusedPaths];
}

function listUnknownFields(
  schema: TSchema,
  value: unknown,
  path: string,
): { path: string; value: unknown }[] {
  if (typeof value !== "object" || value === null) return [];
  const shape = schema.anyOf ? findVariant(schema, value)! : schema;
  if (Array.isArray(value))
    return value.flatMap((item, index) => listUnknownFields(shape.items, item, `${path}[${index}]`));
  return Object.entries(value).flatMap(([key, field]) =>
    Object.hasOwn(shape.properties, key)
      ? listUnknownFields(shape.properties[key], field, `${path}.${key}`)
      : { path: `${path}.${key}`, value: field },
  );
}

/** Known fields that another setting overrides. */
function listUnusedFields({ normalize, measure }: Criterion, first: Criterion): string[] {
  const bounds = normalize.kind === "clamp" ? [] : ["lo", "hi"].filter((key) => key in normalize);
  const overriddenKeys = SHARED_MEASURE_FIELDS.filter(
    (key) =>
      measure.kind !== "dataset_metric" &&
      !isDeepStrictEqual(Reflect.get(measure, key), Reflect.get(first.measure, key)),
  );
  return [...bounds.map((key) => `normalize.${key}`), ...overriddenKeys.map((key) => `measure.${key}`)];
}
