import { hash } from "node:crypto";
import { uniformFloat64 } from "pure-rand/distribution/uniformFloat64";
import { xoroshiro128plusFromState } from "pure-rand/generator/xoroshiro128plus";

/** Uniform on [0, 1). */
export type Random = () => number;

/** The stream depends only on `key`, so no random state needs to be stored. */
export function createRandom(...key: (string | number)[]): Random {
  // Most streams of an expansion are never read, so `key` is hashed on first use.
  let generator: ReturnType<typeof createGenerator> | undefined;
  return () => {
    generator ??= createGenerator(key.join(":"));
    return uniformFloat64(generator);
  };
}

function createGenerator(key: string): ReturnType<typeof xoroshiro128plusFromState> {
  const digest = hash("sha256", key, "buffer");
  return xoroshiro128plusFromState([0, 4, 8, 12].map((offset) => digest.readInt32LE(offset)));
}

/** Returns an unsigned 32-bit seed for an external generator. */
export function deriveSeed(...key: (string | number)[]): number {
  return Math.floor(createRandom(...key)() * 2 ** 32);
}
