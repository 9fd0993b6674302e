import type { Candidate } from "../../core/candidate.js";

/** What precedes the integer in `SEED = 1`, `seed: u64 = 1`, `random_state=1`, `Random(1)` or `mt19937 rng{1}`. */
const ASSIGNMENT = String.raw`(?:[sS]eed|SEED|random_state)["']?[ \t]*(?::[ \t]*\w+[ \t]*=|:=|[:=])`;
const CALL = String.raw`(?:[sS]eed(?:_from_u64|Sequence|random)?|\b(?:(?:Splittable)?Random|RandomState|default_rng|PRNGKey|srand(?:48)?|NewSource|NewPCG|PCG64|MT19937|mulberry32|mt19937(?:_64)? \w+))[({]`;
const SEED_PATTERN = new RegExp(
  String.raw`((?:${ASSIGNMENT}|${CALL})\s{0,20})(0x[\da-fA-F]+|\d[\d_]*)(?![\d.])`,
  "g",
);

/**
 * Returns `result` with the random seeds of `seed`, matched by their syntax and order in each file. A random seed
 * that only `result` has is replaced by another value. Returns undefined if that changes nothing.
 */
export function revertRandomSeeds(seed: Candidate, result: Candidate): Candidate | undefined {
  let isChanged = false;
  const entries = Object.entries(result.files).map(([path, source]) => {
    const originalSource = seed.files[path] ?? "";
    if (source === originalSource) return [path, source];
    const originals = Map.groupBy(originalSource.matchAll(SEED_PATTERN), ([, prefix]) => prefix!.trim());
    const reverted = source.replace(SEED_PATTERN, (_match, prefix: string, literal: string) => {
      const original = originals.get(prefix.trim())?.shift()?.[2] ?? (literal === "1" ? "2" : "1");
      return prefix + original;
    });
    isChanged ||= reverted !== source;
    return [path, reverted];
  });
  return isChanged ? { files: Object.fromEntries(entries) } : undefined;
}
