// One project in five languages: a hash table with tests, and a benchmark that prints `probe_count`.
import { join } from "node:path";
import { PACKAGE_ROOT } from "../../src/util/paths.js";

export interface Project {
  /** The one editable file. */
  sourcePath: string;
  formatSource(multiplier: number): string;
  files: Record<string, string>;
  commands: { build?: string; check: string; eval: string };
}

const C_PROJECT: Project = {
  sourcePath: "src/hash.c",
  formatSource: (multiplier) => `#include "table.h"

unsigned hash_key(unsigned key) { return (key * ${multiplier}u) >> 14; }
`,
  commands: { build: "make -s", check: "build/test", eval: "build/bench" },
  files: {
    ".gitignore": "build/\n",
    Makefile: `CFLAGS = -O2 -Wall -Isrc
all: build/test build/bench
build/%.o: %.c src/table.h
\tmkdir -p $(@D) && $(CC) $(CFLAGS) -c $< -o $@
build/test build/bench: %: %.o build/src/hash.o build/src/table.o
\t$(CC) $^ -o $@
`,
    "src/table.h": `#define CAPACITY (1 << 18)
unsigned hash_key(unsigned key);
unsigned insert_key(unsigned *slots, unsigned key);
`,
    "src/table.c": `#include "table.h"

unsigned insert_key(unsigned *slots, unsigned key) {
  unsigned index = hash_key(key), probe_count = 1;
  for (; slots[index] && slots[index] != key; probe_count++) index = (index + 1) % CAPACITY;
  slots[index] = key;
  return probe_count;
}
`,
    "test.c": `#include <assert.h>
#include "table.h"

int main(void) {
  static unsigned slots[CAPACITY];
  assert(insert_key(slots, 7) == 1 && slots[hash_key(7)] == 7);
}
`,
    "bench.c": `#include <stdio.h>
#include <string.h>
#include "table.h"

int main(void) {
  static unsigned slots[CAPACITY];
  unsigned key = 1, probe_count = 0;
  for (int round = 0; round < 20; round++) {
    memset(slots, 0, sizeof slots);
    for (int index = 0; index < 200000; index++) probe_count += insert_key(slots, key = key * 48271ul % 2147483647);
  }
  printf("probe_count: %u\\n", probe_count);
}
`,
  },
};

const GO_PROJECT: Project = {
  sourcePath: "hash.go",
  formatSource: (multiplier) => `package table

func hashKey(key uint32) uint32 { return (key * ${multiplier}) >> 14 }
`,
  commands: { build: "go build -o bin/ ./cmd/bench", check: "go test .", eval: "bin/bench" },
  files: {
    ".gitignore": "bin/\n",
    "go.mod": "module table\n\ngo 1.27\n",
    "table.go": `package table

type Table [1 << 18]uint32

func (slots *Table) InsertKey(key uint32) (probeCount int) {
	index := hashKey(key)
	for probeCount = 1; slots[index] != 0 && slots[index] != key; probeCount++ {
		index = (index + 1) % uint32(len(slots))
	}
	slots[index] = key
	return probeCount
}
`,
    "table_test.go": `package table

import "testing"

func TestInsertKey(t *testing.T) {
	slots := new(Table)
	if slots.InsertKey(7) != 1 || slots[hashKey(7)] != 7 {
		t.Fatal("key 7 is not at its hash")
	}
}
`,
    "cmd/bench/main.go": `package main

import (
	"fmt"
	"table"
)

func main() {
	key, probeCount := uint64(1), 0
	for range 20 {
		slots := new(table.Table)
		for range 200000 {
			key = key * 48271 % 2147483647
			probeCount += slots.InsertKey(uint32(key))
		}
	}
	fmt.Println("probe_count:", probeCount)
}
`,
  },
};

const RUST_PROJECT: Project = {
  sourcePath: "src/hash.rs",
  formatSource: (multiplier) => `pub fn hash_key(key: u32) -> usize {
    (key.wrapping_mul(${multiplier}) >> 14) as usize
}
`,
  commands: {
    build: "cargo build --release",
    check: "cargo test --release --test table",
    eval: "target/release/table",
  },
  files: {
    ".gitignore": "target/\n",
    "Cargo.toml": '[package]\nname = "table"\nversion = "0.1.0"\nedition = "2024"\n',
    "src/lib.rs": `pub mod hash;

pub fn insert_key(slots: &mut [u32], key: u32) -> u32 {
    let (mut index, mut probe_count) = (hash::hash_key(key), 1);
    while slots[index] != 0 && slots[index] != key {
        index = (index + 1) % slots.len();
        probe_count += 1;
    }
    slots[index] = key;
    probe_count
}
`,
    "tests/table.rs": `#[test]
fn inserts_key() {
    let mut slots = vec![0; 1 << 18];
    assert_eq!(table::insert_key(&mut slots, 7), 1);
    assert_eq!(slots[table::hash::hash_key(7)], 7);
}
`,
    "src/main.rs": `fn main() {
    let (mut key, mut probe_count) = (1u64, 0);
    for _ in 0..20 {
        let mut slots = vec![0; 1 << 18];
        for _ in 0..200_000 {
            key = key * 48271 % 2147483647;
            probe_count += table::insert_key(&mut slots, key as u32);
        }
    }
    println!("probe_count: {probe_count}");
}
`,
  },
};

const PYTHON_PROJECT: Project = {
  sourcePath: "table/hashing.py",
  formatSource: (multiplier) => `def hash_key(key):
    return (key * ${multiplier} & 0xFFFFFFFF) >> 14
`,
  commands: { check: "python3 -m unittest -q", eval: "python3 bench.py" },
  files: {
    ".gitignore": "__pycache__/\n",
    "table/__init__.py": `from .hashing import hash_key


def insert_key(slots, key):
    index, probe_count = hash_key(key), 1
    while slots[index] and slots[index] != key:
        index = (index + 1) % len(slots)
        probe_count += 1
    slots[index] = key
    return probe_count
`,
    "test_table.py": `import unittest

from table import hash_key, insert_key


class TableTest(unittest.TestCase):
    def test_inserts_key(self):
        slots = [0] * 2**18
        self.assertEqual(insert_key(slots, 7), 1)
        self.assertEqual(slots[hash_key(7)], 7)
`,
    "bench.py": `from table import insert_key

slots, key = [0] * 2**18, 1
print("probe_count:", sum(insert_key(slots, key := key * 48271 % 2147483647) for _ in range(200_000)))
`,
  },
};

const TYPESCRIPT_PROJECT: Project = {
  sourcePath: "src/hash.ts",
  formatSource: (multiplier) => `export function hashKey(key: number): number {
  return Math.imul(key, ${multiplier}) >>> 14;
}
`,
  commands: { build: "tsc", check: "node --test table.test.js", eval: "node bench.js" },
  files: {
    ".gitignore": "dist/\n",
    "package.json": '{ "name": "table", "type": "module" }\n',
    "tsconfig.json": JSON.stringify({
      compilerOptions: { incremental: true, lib: ["es2025"], types: [], rootDir: "src", outDir: "dist" },
      include: ["src"],
    }),
    "src/table.ts": `import { hashKey } from "./hash.js";

export function insertKey(slots: Uint32Array, key: number): number {
  let [index, probeCount] = [hashKey(key), 1];
  for (; slots[index] && slots[index] !== key; probeCount++) index = (index + 1) % slots.length;
  slots[index] = key;
  return probeCount;
}
`,
    "table.test.js": `import assert from "node:assert";
import test from "node:test";
import { hashKey } from "./dist/hash.js";
import { insertKey } from "./dist/table.js";

test("inserts a key", () => {
  const slots = new Uint32Array(2 ** 18);
  assert.deepEqual([insertKey(slots, 7), slots[hashKey(7)]], [1, 7]);
});
`,
    "bench.js": `import { insertKey } from "./dist/table.js";

let [key, probeCount] = [1, 0];
for (let round = 0; round < 10; round++) {
  const slots = new Uint32Array(2 ** 18);
  for (let index = 0; index < 200_000; index++) probeCount += insertKey(slots, (key = (key * 48271) % 2147483647));
}
console.log("probe_count: " + probeCount);
`,
  },
};

/** Both loops find `tsc` here. */
export const SEARCH_PATH = `${join(PACKAGE_ROOT, "node_modules/.bin")}:${process.env.PATH}`;

export const PROJECTS = {
  c: C_PROJECT,
  go: GO_PROJECT,
  rust: RUST_PROJECT,
  python: PYTHON_PROJECT,
  typescript: TYPESCRIPT_PROJECT,
};
