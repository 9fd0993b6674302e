import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { extname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { readSettings } from "../../src/config/settings.js";
import { scanCapabilities } from "../../src/releases/scan/scan.js";
import { RunManager } from "../../src/service/run-manager.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { ENV_DIR } from "../support/service.js";

// These programs are only parsed.

let runs: RunManager;
beforeAll(async () => {
  const dataDir = mkdtempSync(join(tmpdir(), "evolve-data-"));
  runs = await RunManager.open({ ...readSettings({ SCIENCE_AGENT_DATA_DIR: dataDir }), envDir: ENV_DIR });
});
afterAll(async () => {
  await runs[Symbol.asyncDispose]();
  rmSync(runs.settings.dataDir, { recursive: true, force: true });
});

const scan = (code, language) =>
  scanCapabilities(code, language, runs.sandboxes, new AbortController().signal);
const listCapabilities = async (code, language) =>
  [...new Set((await scan(code, language)).map(({ capability }) => capability))].join();
const listCases = (table) =>
  Object.entries(table).flatMap(([expected, codes]) => codes.map((code) => [code, expected]));

const PYTHON = {
  network: [
    "import socket as s",
    "from urllib import request as r",
    "import urllib\nurllib.request.urlopen(u)",
    "def f():\n  import requests",
    "from sklearn.datasets import fetch_openml",
    "import pandas as pd\npd.read_csv('https://example.invalid/a.csv')",
    "import pandas as pd\npd.read_csv(filepath_or_buffer='s3://bucket/a.csv')",
  ],
  processes: [
    "from os import system as run",
    "import os as o\np = o\nq = p\nq.popen(c)",
    "import os.path\nos.execv(a, b)",
    "import os\ngetattr(os, 'system')(c)",
    "import random\nrandom._os.system(c)",
    "from os import *\nsystem(c)",
    "from concurrent.futures import ProcessPoolExecutor",
    "import subprocess\nx = f'{subprocess.run(c)}'",
  ],
  file_writes: [
    "open(p, 'w')",
    "open(p, mode='r+')",
    "open(p, m)",
    "open(*args)",
    "o = open\no(p, 'a')",
    "class A:\n  o = open",
    "list(map(open, ps, ms))",
    "import gzip\ngzip.open(p, 'wb')",
    "from pathlib import Path\nPath(p).write_text(t)",
    "from pathlib import Path\n(Path(p) / 'a').open('w')",
    "from pathlib import Path\nPath(p).rename(q)",
    "import numpy as np\nnp.savez(p, a)",
    "from numpy import *\nsave(p, a)",
    "def f(df):\n  df.to_csv('a.csv')",
    "from os import remove",
    "def f(image):\n  image.save('a.png')",
  ],
  dynamic_code: [
    "eval(s)",
    "e = exec",
    "__import__(n)",
    "from builtins import eval as e",
    "from importlib import import_module",
    "import pickle\npickle.loads(b)",
    "import os\ngetattr(os, 'sys' + 'tem')",
    "import os\n[os][0].system(c)",
    "import sys\nsys.modules[n]",
    "().__class__.__base__.__subclasses__()",
    "__builtins__['eval'](s)",
    "def f(eval): pass\ndef g(s): return eval(s)",
    "f = lambda eval=eval: eval(s)",
    "if False:\n  eval = None\neval(s)",
    "eval = None\ndel eval\neval(s)",
    "[1 for eval in [eval]]",
    "import numpy as np\nnp.load(p, allow_pickle=True)",
    "\uff45val(s)",
  ],
  native_calls: ["from ctypes import CDLL", "import numpy as np\nnp.ctypeslib.load_library(a, b)"],
  unreadable: ["def f(:", "x = \0", `x = ${"(".repeat(500)}${")".repeat(500)}`],
  "": [
    "# import socket\n'''os.system(c)'''\ns = 'eval(x)'",
    "import numpy as np\nfrom scipy import signal, optimize\nnp.select(a, b); np.trace(a); signal.convolve(a, b)",
    "from numpy import *\nfrom math import *\ntrace(sqrt(a))",
    "import os, sys, time, re\nos.path.join(a, b); os.environ.get(k); os.cpu_count(); re.compile(p)\nsys.setrecursionlimit(9); sys.stdout.write(s)",
    "open(p).read(); open(p, 'rb'); open(p, encoding='ascii')",
    "def f(open, close):\n  return close - open",
    "def eval(tree):\n  return eval(tree.left)\nprint(eval(t))",
    "def f(model, df, xs):\n  model.eval(); xs.remove(1); df.open.mean(); df.rename(columns=c); return df.to_csv()",
    "from pathlib import Path\ndef f(s):\n  return Path(s.replace('a', 'b')).read_text()",
    "def f(node):\n  node = node.next\n  return getattr(node, 'size', 0), [open for open in node]",
    "from timeit import default_timer\nfrom operator import attrgetter\nattrgetter('x')",
    "class A:\n  def __init__(self):\n    super().__init__(); self.code = self.__class__.__name__\nif __name__ == '__main__': A()",
  ],
};

const JAVASCRIPT = {
  network: [
    "fetch(u)",
    "const f = globalThis.fetch;",
    "const { fetch: get } = globalThis;",
    "globalThis['fet' + 'ch'](u)",
    "export default { fetch };",
    "import { request as r } from 'node:https';",
    "export * from 'net';",
    "{ const fetch = 1; } fetch(u);",
    "function f(a = fetch(u)) {}",
  ],
  processes: [
    "const { exec } = require('child_process');",
    "await import('node:child_process')",
    "process.kill(1)",
  ],
  file_writes: [
    "import { writeFileSync as w } from 'fs'; w(p, t);",
    "import fs from 'node:fs'; const g = fs; g.promises.rm(p);",
    "import * as fs from 'node:fs/promises'; fs.open(p, 'w');",
    "const fs = require('fs'); fs[name](p);",
    "import fs from 'fs'; use(fs);",
    "import('fs').then((fs) => fs.rmSync(p));",
    "function f() { if (a) { var fs = require('fs'); } fs.rmSync(p); }",
    "const a = [1]; a.fs = require('fs');",
  ],
  dynamic_code: [
    "(0, eval)(s)",
    "new Function(s)",
    "(() => {}).constructor(s)()",
    "const { constructor: F } = () => {};",
    "import(name)",
    "globalThis[name]",
    "const r = require; r(n);",
    "let g; g = globalThis;",
    "Reflect.get(process, k)",
    "process.getBuiltinModule(n)",
    "ev\\u0061l(s)",
    "eval`x`",
  ],
  native_calls: ["new WebAssembly.Module(b)", "require('./a.node')", "process.binding('fs')"],
  unreadable: ["function (", "[".repeat(100_000)],
  "": [
    "// fetch(u)\nconst s = 'eval(x)' + `require('fs')`, r = /Function/;",
    "export const f = (a, i) => Math.hypot(a[i], a[i + 1]) + Math[i](2) + new Float64Array(3)[i];",
    "function process(x) { return x; } process(1);",
    "export function f(window, self) { const global = window.length; return [global, self, window[0]]; }",
    "const cache = { fetch() {}, eval: 1 }; cache.fetch(); class A { fetch = 1; eval() {} }",
    "class A { constructor() {} copy() { return new this.constructor(this.constructor.name); } }",
    "const isList = (a) => a.constructor === Array || typeof process === 'object' || a instanceof Function;",
    "import fs, { readFileSync } from 'node:fs'; fs.existsSync(p); readFileSync(p); process.env.A;",
    "var node = node.next; module.exports = { node }; const path = require('path');",
    "for (const [window, i] of pairs) sum(window, i); try {} catch (process) { log(process); }",
  ],
};

test.each(listCases(PYTHON))("in Python, %j has [%s]", async (code, expected) => {
  expect(await listCapabilities(code, "python")).toBe(expected);
});

test.each(listCases(JAVASCRIPT).map(([code, expected]) => [code.slice(0, 120), expected, code]))(
  "in JavaScript, %j has [%s]",
  async (_title, expected, code) => {
    expect(await listCapabilities(code, "javascript")).toBe(expected);
  },
);

test("TypeScript types are not capabilities, and findings keep their line numbers", async () => {
  const code =
    "import type { Socket } from 'net';\ndeclare const fetch: Function;\n\nexport const f = (u: Socket) => fetch!(u as any);";
  expect(await scan(code, "typescript")).toEqual([{ capability: "network", line: 4, what: "fetch" }]);
});

test("a file type without a parser requires approval", async () => {
  expect(await listCapabilities("int main() {}", "text")).toBe("unscanned");
});

test("no seed among the examples and templates has a finding", async () => {
  const languages = { ".py": "python", ".js": "javascript", ".ts": "typescript" };
  const seeds = ["examples", "src/tasks/templates"]
    .flatMap((top) =>
      readdirSync(join(PACKAGE_ROOT, top), { recursive: true }).map((name) => join(top, name)),
    )
    .filter((path) => /\/seed\.(py|js|ts)$/.test(path));
  expect(seeds.length).toBeGreaterThan(9);
  for (const path of seeds) {
    const findings = await scan(readFileSync(join(PACKAGE_ROOT, path), "utf8"), languages[extname(path)]);
    expect(findings, path).toEqual([]);
  }
});
