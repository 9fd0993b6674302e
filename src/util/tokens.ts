/** The distinct tokens of a source string, as sorted hashes. */
export type TokenSet = Int32Array;

/** A direct-mapped cache of the added hashes. Most tokens recur, and it is much faster than the `Set`. */
const recentHashes = new Int32Array(4096);

/** A token is a word or any other non-space character. Runs in one pass, without allocating strings. */
export function createTokenSet(text: string): TokenSet {
  const hashes = new Set<number>();
  const addHash = (hash: number): void => {
    if (recentHashes[hash & 4095] === hash) return;
    recentHashes[hash & 4095] = hash;
    hashes.add(hash);
  };
  recentHashes.fill(0);
  let word = 0;
  for (let index = 0; index <= text.length; index++) {
    const unit = index < text.length ? text.charCodeAt(index) : 0;
    if (isWordCharacter(unit)) {
      word = Math.imul(word ^ unit, 0x01000193);
      continue;
    }
    if (word !== 0) addHash(word);
    if (unit > 0x20) addHash(unit);
    word = 0;
  }
  return new Int32Array(hashes).sort();
}

/** 1 − Jaccard. */
export function computeJaccardDistance(a: TokenSet, b: TokenSet): number {
  let sharedCount = 0;
  for (let i = 0, j = 0; i < a.length && j < b.length;) {
    const difference = a[i]! - b[j]!;
    if (difference === 0) sharedCount++;
    if (difference <= 0) i++;
    if (difference >= 0) j++;
  }
  return 1 - sharedCount / Math.max(1, a.length + b.length - sharedCount);
}

/** Letters, digits and "_". Scripts from U+2E80 up have no spaces, so each of their characters is a token. */
function isWordCharacter(unit: number): boolean {
  if (unit >= 0x80) return unit < 0x2e80;
  const lower = unit | 0x20;
  return (lower >= 0x61 && lower <= 0x7a) || (unit >= 0x30 && unit <= 0x39) || unit === 0x5f;
}
