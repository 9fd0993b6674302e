import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createCandidate } from "../../src/core/candidate.js";
import { CandidateStore } from "../../src/storage/candidates.js";
import { sha256 } from "../../src/util/hash.js";
import { createTempDirectory } from "../support/service.js";

const sourceArbitrary = fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom("", "a", "ab", "b", '"],["'));
const pathArbitrary = fc.constantFrom(
  "main",
  "a",
  "b",
  "ab",
  "src/a.py",
  "src/b/é.py",
  "__proto__",
  "2",
  "10",
);
const entriesArbitrary = fc.uniqueArray(fc.tuple(pathArbitrary, sourceArbitrary), {
  minLength: 1,
  maxLength: 4,
  selector: ([path]) => path,
});
const toCandidate = (entries) => ({ files: Object.fromEntries(entries) });
const listEntries = ({ files }) => Object.entries(files).sort(([a], [b]) => a.localeCompare(b));

function createStore() {
  const directory = createTempDirectory();
  return {
    directory,
    store: new CandidateStore(directory, "py"),
    reopen: () => new CandidateStore(directory, "py"),
  };
}

test("a single source is stored as itself, under the SHA-256 of its bytes", () => {
  const { directory, store } = createStore();
  const property = fc.property(sourceArbitrary, (source) => {
    expect(store.put(createCandidate(source))).toEqual({
      codeHash: `sha256:${sha256(source)}`,
      codeChars: source.length,
    });
    expect(readFileSync(join(directory, `${sha256(source)}.py`), "utf8")).toBe(source);
  });
  fc.assert(property, { seed: 1 });
});

test("a candidate is loaded as it was stored, and its hash does not depend on the order of its files", () => {
  const { store, reopen } = createStore();
  const property = fc.property(entriesArbitrary, (entries) => {
    const reference = store.put(toCandidate(entries));
    expect(store.put(toCandidate(entries.toReversed()))).toEqual(reference);
    expect(reopen().has(reference.codeHash)).toBe(true);
    for (const reader of [store, reopen()])
      expect(listEntries(reader.get(reference.codeHash))).toEqual(listEntries(toCandidate(entries)));
  });
  fc.assert(property, { seed: 1 });
});

test("different candidates have different hashes, even if one's source is the other's stored form", () => {
  const { directory, store } = createStore();
  const candidatesByHash = new Map();
  const putUnique = (candidate) => {
    const { codeHash } = store.put(candidate);
    expect(listEntries(candidatesByHash.getOrInsert(codeHash, candidate))).toEqual(listEntries(candidate));
    return codeHash.slice("sha256:".length);
  };
  const property = fc.property(entriesArbitrary, (entries) => {
    const hash = putUnique(toCandidate(entries));
    const stored = readFileSync(
      join(
        directory,
        readdirSync(directory).find((name) => name.startsWith(hash)),
      ),
    );
    for (const prefix of ["", "\xff"]) putUnique(createCandidate(prefix + stored));
  });
  fc.assert(property, { seed: 1 });
});

test("a file set is one file with a stable name and content, and a change to it is detected", () => {
  const { directory, store, reopen } = createStore();
  const { codeHash } = store.put({ files: { "b.py": "2\ud800", "a.py": "1" } });
  const content = '[["a.py","1"],["b.py","2\ufffd"]]';
  const name = `${sha256(Buffer.from([0xff, ...Buffer.from(content)]))}.files.json`;
  expect(readdirSync(directory)).toEqual([name]);
  expect(readFileSync(join(directory, name), "utf8")).toBe(content);
  writeFileSync(join(directory, name), content.replace("a.py", "../a.py"));
  expect(() => reopen().get(codeHash)).toThrow("was altered");
});

test.each([
  [[], "has no files"],
  [["a", "a/b/c"], '"a/b/c" has another of its files as a parent directory'],
  ...["", "/a", "a/", "a//b", "./a", "a/../b", "..", "a\\b", "a\0", "a\n", "\ud800"].map((path) => [
    ["valid", path],
    `${JSON.stringify(path)} is invalid`,
  ]),
])("the paths %j are rejected, and nothing is written", (paths, message) => {
  const { directory, store } = createStore();
  expect(() => store.put(toCandidate(paths.map((path) => [path, "x"])))).toThrow(message);
  expect(readdirSync(directory)).toEqual([]);
});
