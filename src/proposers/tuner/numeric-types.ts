import type { CompiledDialect } from "../../languages/registry.js";

/** What a statically typed language requires of a literal's replacement. */
export interface NumericType {
  /** The literal without its suffix and digit separators. */
  digits: string;
  suffix: string;
  integer: boolean;
  range: [min: number, max: number];
}

const SUFFIXES: Record<CompiledDialect, RegExp> = {
  c: /^(?:[fF]|[uU]?(?:ll?|LL?|[zZ])?|(?:ll?|LL?|[zZ])[uU])$/,
  rust: /^(?:_*(?:[iu](?:8|16|32|64|128|size)|f32|f64))?$/,
  go: /^$/,
  java: /^[lLfFdD]?$/,
};
const NUMBER_PARTS = /^(?!0[\d_']+(?![\d_'.e]))([\d_'.]*[\d.](?:[eE][+-]?\d+)?)(.*)$/;
const SIZED_TYPE = /^_*(?:(u)(?:int)?|i|int)(8|16|32|64|128)(?:_t)?$/;
const BIT_COUNTS: Record<string, number> = { byte: 8, char: 8, short: 16, int: 32, long: 64, isize: 64 };
const MAX_FLOAT32 = 3.4e38;

/**
 * Returns undefined for another notation or a user-defined suffix. `declaration` has the tokens before an `=` that
 * directly precedes the literal, which may name its type.
 */
export function inferNumericType(
  text: string,
  isNegative: boolean,
  declaration: string[],
  dialect: CompiledDialect,
): NumericType | undefined {
  const [, number, suffix = ""] = NUMBER_PARTS.exec(text) ?? [];
  if (!number || !SUFFIXES[dialect].test(suffix)) return undefined;
  const digits = number.replace(/[_']/g, "");
  if (/[.e]/i.test(digits) || /[fd]/i.test(suffix))
    return { digits, suffix, integer: false, range: [-MAX_FLOAT32, MAX_FLOAT32] };

  const names = [suffix, ...declaration.toReversed()];
  const sizedType = names.map((name) => SIZED_TYPE.exec(name)).find(Boolean);
  const namedBits = names
    .map((name) => (Object.hasOwn(BIT_COUNTS, name) ? BIT_COUNTS[name] : 0))
    .find(Boolean);
  const isLong = /^u?ll?u?$/i.test(suffix) || Number(digits) >= 2 ** 31;
  const bitCount = Number(sizedType?.[2] ?? namedBits ?? (isLong ? 64 : 32));
  const isUnsigned =
    Boolean(sizedType?.[1]) ||
    /u/i.test(suffix) ||
    names.includes("unsigned") ||
    (dialect === "go" && names.includes("byte"));
  // A type that is not stated may be unsigned, or a length.
  const isSigned = !isUnsigned && (isNegative || dialect === "java" || Boolean(sizedType ?? namedBits));
  const limit = 2 ** (isUnsigned ? bitCount : bitCount - 1);
  return {
    digits,
    suffix,
    integer: true,
    range: [isSigned ? -limit : 0, Math.max(limit - 1, Number(digits))],
  };
}
