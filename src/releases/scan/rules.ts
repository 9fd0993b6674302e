import type { Capability } from "../../contract/targets.js";

/** A reference to a name that the program does not define. */
export interface ExternalReference {
  /** The qualified name. It starts with `?` if the object is unknown, and `*` is a computed name. */
  name: string;
  line: number;
  /** An alias is tracked to its uses; a value is not. */
  use: "import" | "alias" | "call" | "value";
  /** The arguments of a call: literals as strings, and null for other expressions. */
  args?: (string | null)[];
  keywords?: Record<string, string | null>;
}

/** The first matching rule determines the capability. */
export type CapabilityRule = [
  pattern: RegExp,
  capability: Capability | undefined,
  predicate?: (reference: ExternalReference) => boolean,
];

export function findCapability(
  reference: ExternalReference,
  rules: CapabilityRule[],
): Capability | undefined {
  return rules.find(
    ([pattern, , predicate]) => pattern.test(reference.name) && (predicate?.(reference) ?? true),
  )?.[1];
}

/** Matches `names` under `prefix`, and their members. In a name, `%` matches any word characters. */
export function createPrefixPattern(prefix: string, names: string): RegExp {
  return new RegExp(`^${prefix.replaceAll(".", "\\.")}(${toAlternation(names)})(\\.|$)`);
}

/** Matches `names` as attributes of any object. */
export function createAttributePattern(names: string): RegExp {
  return new RegExp(`\\.(${toAlternation(names)})(\\.|$)`);
}

/** True if the referenced object escapes, so that its uses cannot be tracked. */
export function isEscapingReference({ use }: ExternalReference): boolean {
  return use === "value" || use === "call";
}

function toAlternation(names: string): string {
  return names.trim().replace(/[.*]/g, "\\$&").replaceAll("%", "\\w*").split(/\s+/).join("|");
}
