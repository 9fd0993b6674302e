import { createCandidate, getSource } from "../core/candidate.js";
import type { Domain, ProbeCandidates } from "../core/domain.js";
import { type JsonField, parseJsonFields } from "../languages/json-object.js";
import { FatalRunError, getErrorMessage } from "../util/errors.js";
import { replaceRanges, truncateMiddle } from "../util/text.js";
import { createFailure } from "./jobs.js";

type JsonFields = Map<string, JsonField>;

/** `scorecard.direction.editable`: a candidate that differs from the seed outside `editableKeys` is not evaluated. */
export function restrictToEditableKeys(domain: Domain, editableKeys: string[]): Domain {
  const seed = getSource(domain.seed);
  const seedFields = parseSeedFields(seed, editableKeys);
  const rule = `Only the values of these top-level keys may change: ${formatKeys(editableKeys)}.`;
  const instruction = `The text is one JSON object, with no comments. ${rule} A version that adds or removes a key, or changes any other value, is invalid.`;
  return {
    ...domain,
    promptContext: {
      ...domain.promptContext,
      language: "text",
      contract: `${domain.promptContext.contract}\n\n${instruction}`,
      editableKeys,
    },
    async evaluate(candidate, ...rest) {
      const violation = findViolation(getSource(candidate), seedFields, editableKeys);
      return violation
        ? { aggregate: createFailure("invalid_source", `Not evaluated: the candidate ${violation}. ${rule}`) }
        : domain.evaluate(candidate, ...rest);
    },
    createProbeCandidates: async (signal) =>
      degradeEditableNumbers(seed, seedFields, editableKeys) ?? domain.createProbeCandidates(signal),
  };
}

function parseSeedFields(seed: string, editableKeys: string[]): JsonFields {
  let fields: JsonFields;
  try {
    fields = parseJsonFields(seed);
  } catch (error) {
    throw new FatalRunError(
      `scorecard.direction.editable needs a seed that is a JSON object (${getErrorMessage(error)}): fix the seed, or remove scorecard.direction.`,
    );
  }
  const missingKeys = editableKeys.filter((key) => !fields.has(key));
  if (missingKeys.length === 0) return fields;
  throw new FatalRunError(
    `scorecard.direction.editable names ${formatKeys(missingKeys)}, but the seed's top-level keys are ${truncateMiddle(formatKeys([...fields.keys()]), 300) || "none"}: name only those.`,
  );
}

/** Completes the sentence "The candidate …". */
function findViolation(source: string, seedFields: JsonFields, editableKeys: string[]): string | undefined {
  let fields: JsonFields;
  try {
    fields = parseJsonFields(source);
  } catch (error) {
    return `is not a valid JSON object (${truncateMiddle(getErrorMessage(error), 200)})`;
  }
  const isChanged = (key: string): boolean =>
    fields.has(key) && fields.get(key)!.canonical !== seedFields.get(key)!.canonical;
  const keysByVerb = {
    adds: [...fields.keys()].filter((key) => !seedFields.has(key)),
    removes: [...seedFields.keys()].filter((key) => !fields.has(key)),
    changes: [...seedFields.keys()].filter((key) => isChanged(key) && !editableKeys.includes(key)),
  };
  const descriptions = Object.entries(keysByVerb).flatMap(([verb, keys]) =>
    keys.length > 0 ? `${verb} ${truncateMiddle(formatKeys(keys), 200)}` : [],
  );
  return descriptions.join(" and ") || undefined;
}

/**
 * Sets every editable value to null, if all are numbers. Any other number could be better than the seed's, and
 * null could act as a valid flag or option, so with either the probe could call a sound scoring flat.
 */
function degradeEditableNumbers(
  seed: string,
  seedFields: JsonFields,
  editableKeys: string[],
): ProbeCandidates | undefined {
  const fields = [...seedFields].flatMap(([key, field]) => (editableKeys.includes(key) ? field : []));
  if (!fields.every(({ canonical }) => /^[-\d]/.test(canonical))) return undefined;
  const degraded = replaceRanges(
    seed,
    fields.map((field) => ({ ...field, text: "null" })),
  );
  return { degraded: createCandidate(degraded), label: "every editable value is null" };
}

function formatKeys(keys: string[]): string {
  return keys.map((key) => JSON.stringify(key)).join(", ");
}
