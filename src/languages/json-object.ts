/** A top-level value of a JSON object, with its offsets in the source. */
export interface JsonField {
  /** Equal for equal values, whatever their whitespace, key order, escapes and number notation. */
  canonical: string;
  start: number;
  end: number;
}

const MAX_NESTING_DEPTH = 100;
/** Commas and colons are skipped: in valid JSON they follow from the other tokens. */
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]]|[\w.+-]+/g;
const JSON_NUMBER = /^(-?)(\d+)(?:\.(\d+))?(?:e(.+))?$/i;

/**
 * Returns the fields of `source` by key. Throws a `SyntaxError` unless it is one JSON object with no duplicate key
 * at any depth, since parsers disagree on which duplicate counts.
 */
export function parseJsonFields(source: string): Map<string, JsonField> {
  JSON.parse(source);
  const tokens = source.matchAll(JSON_TOKEN);
  let token: RegExpExecArray;
  const readToken = (): string => {
    token = tokens.next().value!;
    return token[0];
  };

  function readFields(depth: number): Map<string, JsonField> {
    const fields = new Map<string, JsonField>();
    while (readToken() !== "}") {
      const key: string = JSON.parse(token[0]);
      if (fields.has(key)) throw new SyntaxError(`Duplicate key ${JSON.stringify(key)}`);
      readToken();
      const start = token.index;
      const canonical = readValue(depth + 1);
      fields.set(key, { canonical, start, end: token.index + token[0].length });
    }
    return fields;
  }

  /** Reads the value that starts at `token`. */
  function readValue(depth: number): string {
    if (depth > MAX_NESTING_DEPTH) throw new SyntaxError(`Nested more than ${MAX_NESTING_DEPTH} levels deep`);
    const [text] = token;
    if (text === "{") {
      const entries = Array.from(
        readFields(depth),
        ([key, field]) => `${JSON.stringify(key)}:${field.canonical}`,
      );
      return `{${entries.sort()}}`;
    }
    if (text !== "[") return canonicalizeNumber(text) ?? JSON.stringify(JSON.parse(text));
    const items: string[] = [];
    while (readToken() !== "]") items.push(readValue(depth + 1));
    return `[${items}]`;
  }

  if (readToken() !== "{") throw new SyntaxError("The top-level value is not an object");
  return readFields(0);
}

/** Works on the digits, since doubles can't distinguish large integers. Returns undefined for any other token. */
function canonicalizeNumber(text: string): string | undefined {
  const [, sign, integer, fraction = "", exponent = "0"] = JSON_NUMBER.exec(text) ?? [];
  if (integer === undefined) return undefined;
  const digits = (integer + fraction).replace(/^0+/, "");
  const significand = /^\d*[1-9]/.exec(digits)?.[0];
  if (!significand) return "0";
  return `${sign}0.${significand}e${BigInt(exponent) + BigInt(digits.length - fraction.length)}`;
}
