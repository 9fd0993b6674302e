import { MAX_NESTING_DEPTH } from "../contract/validate.js";
import { getErrorMessage, Refusal } from "../util/errors.js";

export const MAX_BODY_BYTES = 16 * 2 ** 20;
// Parsing and validation need about 200 bytes for an object, an array or a key, and less for an array's element.
// With the maximum of genes and capsules, a request has about 25,000 of the former and 420,000 values.
const MAX_STRUCTURE_COUNT = 100_000;
const MAX_VALUE_COUNT = 500_000;

const [QUOTE, BACKSLASH, COMMA, COLON, OPEN_BRACKET, CLOSE_BRACKET, OPEN_BRACE, CLOSE_BRACE] =
  Buffer.from('"\\,:[]{}');

/** Returns undefined for a blank body. Throws a `Refusal`. */
export function parseJsonBody(body: Buffer): unknown {
  checkJsonLimits(body);
  try {
    const text = new TextDecoder().decode(body);
    return text.trim() ? JSON.parse(text) : undefined;
  } catch (error) {
    // The parser's message quotes the body, which may contain a token.
    const position = /at position \d+/.exec(getErrorMessage(error))?.[0];
    throw new Refusal(
      "invalid_request",
      `The body is not valid JSON${position ? ` (${position})` : ""}. With curl, send a file as -d @file.`,
    );
  }
}

/** Counts the punctuation outside strings, without allocating, and stops at the first limit that is exceeded. */
function checkJsonLimits(body: Buffer): void {
  let [depth, structureCount, valueCount] = [0, 0, 1];
  for (let index = 0; index < body.length; index++) {
    const byte = body[index];
    if (byte === QUOTE) {
      for (index++; index < body.length && body[index] !== QUOTE; index++)
        if (body[index] === BACKSLASH) index++;
    } else if (byte === OPEN_BRACKET || byte === OPEN_BRACE) {
      depth++;
      structureCount++;
    } else if (byte === CLOSE_BRACKET || byte === CLOSE_BRACE) depth--;
    else if (byte === COLON) structureCount++;
    else if (byte === COMMA) valueCount++;

    // Validation enforces the exact depth, and names the field.
    if (depth > 2 * MAX_NESTING_DEPTH)
      throw new Refusal("invalid_request", `The body is nested more than ${MAX_NESTING_DEPTH} levels deep.`);
    if (structureCount > MAX_STRUCTURE_COUNT)
      throw new Refusal(
        "too_large",
        `The body has more than ${MAX_STRUCTURE_COUNT} objects, arrays and keys.`,
      );
    if (valueCount > MAX_VALUE_COUNT)
      throw new Refusal("too_large", `The body has more than ${MAX_VALUE_COUNT} values.`);
  }
}
