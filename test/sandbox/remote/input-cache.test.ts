import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { packTree } from "../../../src/sandbox/remote/input-transfer.js";
import { InputCache } from "../../../src/sandbox/remote/worker/input-cache.js";
import { InputStore } from "../../../src/storage/inputs.js";
import { createTempDirectory } from "../../support/service.js";

const { signal } = new AbortController();

function createFixture(maxBytes, swap = (hash) => hash) {
  const [origin, store] = [new InputStore(createTempDirectory()), new InputStore(createTempDirectory())];
  const fetched = [];
  const downloadInputs = async (hash) => {
    fetched.push(hash);
    return packTree(origin.getPath(swap(hash)), origin.getEntryPaths(swap(hash)));
  };
  const put = async (entries) => (await origin.put(new Map(Object.entries(entries)))).hash;
  return { store, fetched, put, cache: new InputCache(store, { downloadInputs }, maxBytes) };
}

test("the transfer preserves the hash of any tree", async () => {
  const { cache, store, put } = createFixture(2 ** 20);
  const name = fc.constantFrom(
    "a",
    "@b",
    "c d",
    "é",
    "e\u0301",
    "-f",
    "g\\h",
    "c:",
    "..i",
    "n".repeat(150),
    "line\nbreak",
  );
  const directory = fc.array(name, { maxLength: 3 }).map((parts) => parts.map((part) => `${part}/`).join(""));
  const program = join(createTempDirectory(), "program");
  writeFileSync(program, "#!/bin/sh\n", { mode: 0o755 });
  const entry = fc.oneof(
    fc.tuple(
      fc.tuple(directory, name).map(([at, file]) => `${at}${file}.txt`),
      fc.oneof(fc.record({ content: fc.string() }), fc.constant({ from: program })),
    ),
    fc.tuple(
      fc.tuple(directory, name).map((parts) => parts.join("")),
      fc.constant({ directory: true }),
    ),
  );
  const checkTransfer = async (entries) => {
    const hash = await put(Object.fromEntries(entries));
    expect(await cache.useTree(hash, signal, async () => existsSync(store.getPath(hash)))).toBe(true);
  };
  await fc.assert(fc.property(fc.array(entry, { maxLength: 6 }), checkTransfer), {
    seed: 7,
    numRuns: 25,
    examples: [[[]]],
    endOnFailure: true,
  });
});

test("a tree is fetched once, and above maxBytes the least recently used is evicted, unless it is in use", async () => {
  const { cache, store, fetched, put } = createFixture(250_000);
  const [a, b, c, d] = await Promise.all(
    [..."abcd"].map((letter) => put({ file: { content: letter.repeat(100_000) } })),
  );
  const read = (hash) =>
    cache.useTree(hash, signal, async () => readFileSync(join(store.getPath(hash), "file"), "utf8")[0]);
  expect(await Promise.all([read(a), read(a)])).toEqual(["a", "a"]);
  await cache.useTree(a, signal, async () => [await read(b), await read(c)]);
  expect([a, b, c].map((hash) => existsSync(store.getPath(hash)))).toEqual([true, false, true]);
  await read(a);
  await read(d);
  expect([a, c, d].map((hash) => existsSync(store.getPath(hash)))).toEqual([true, false, true]);
  expect(fetched).toEqual([a, b, c, d]);
});

test("a tree with another hash is neither used nor kept", async () => {
  const { cache, store, put } = createFixture(2 ** 20, () => other);
  const [requested, other] = [
    await put({ file: { content: "one" } }),
    await put({ file: { content: "two" } }),
  ];
  await expect(cache.useTree(requested, signal, async () => "ran")).rejects.toThrow(`has the hash ${other}`);
  expect([requested, other].map((hash) => existsSync(store.getPath(hash)))).toEqual([false, false]);
});
