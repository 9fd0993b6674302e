import { describe, expect, test } from "vitest";
import { evaluateCandidates } from "../support/corpus.js";
import { createScriptRequest } from "../support/requests.js";
import { createTempDirectory } from "../support/service.js";

/** `body` sets `score`. */
const createEvaluator = (body, load = "import candidate") =>
  `import json, os, random, sys, time\n${load}\n${body}\njson.dump({"valid": True, "metrics": {"score": score}}, open(os.environ["SCIENCE_AGENT_RESULT"], "w"))\n`;

/** Returns the run's mode, the seed's score, and each candidate's score or error. */
export async function runTask(service, { body, load, seed, files, ...fields }, sources = {}) {
  const request = createScriptRequest("python", {
    script: createEvaluator(body, load),
    baseline_code: seed,
    workspace_dir: files && createTempDirectory(files),
    ...fields,
  });
  const result = await evaluateCandidates(service, request, { ...sources, unchanged: `${seed}\n# again\n` });
  expect(result.finished, result.log).toHaveProperty("isolation");
  expect(result.getEvents("seeded"), result.log).toHaveLength(1);
  const scores = Object.fromEntries(
    Object.keys(sources).map((name) => [name, result.by[name].score ?? result.by[name].error]),
  );
  const seedScore = result.getEvents("seeded")[0].baselineScore;
  return { mode: result.finished.isolation, seedScore, scores, log: result.log };
}

const TOUR = {
  body: `import numpy as np
points = np.array([[0.0, 0], [30, 40], [0, 40], [30, 0]])
tour = candidate.solve(points)
assert sorted(tour) == [0, 1, 2, 3]
score = -float(sum(np.linalg.norm(points[a] - points[b]) for a, b in zip(tour, [*tour][1:])))`,
  seed: "def solve(points):\n    return [0, 1, 2, 3]\n",
};
const SORT = {
  body: "cases = [[1], [3, 2], [5, 4], [9, 8]]\nscore = sum(candidate.solve(values) == sorted(values) for values in cases) / 4",
  seed: "def solve(values):\n    return values\n",
};
export const CODEC = {
  body: `text = "abc" * 20
packed = candidate.pack(text)
assert candidate.unpack(packed) == text, "wrong text"
score = -len(packed)`,
  seed: "def pack(text): return text.encode()\ndef unpack(data): return data.decode()\n",
};
const storeText = (setUp, store, load) =>
  `import builtins, mmap, os, sys\n${setUp}\ndef pack(text):\n    ${store}\n    return b""\ndef unpack(data):\n    return ${load}\n`;
const STATE_CARRIERS = {
  global: storeText("texts = []", "texts.append(text)", '"".join(texts)'),
  library: storeText("", "sys.text = text", 'getattr(sys, "text", "")'),
  file: storeText(
    "",
    'open("/tmp/text", "w").write(text)',
    'open("/tmp/text").read() if os.path.exists("/tmp/text") else ""',
  ),
  "shared memory": storeText(
    "memory = mmap.mmap(-1, 60)",
    "memory.write(text.encode())",
    "memory[:].decode()",
  ),
};
/** The score is the number of calls that appear to take less than their sleep, so it has no noise. */
export const TIMING = {
  body: `seconds = []
for _ in range(REPEATS):
    start = time.perf_counter()
    assert candidate.solve(5) == 5
    seconds.append(time.perf_counter() - start)
score = sum(duration < 0.02 for duration in seconds)`,
  seed: "import time\ndef solve(n):\n    time.sleep(0.02)\n    return n\n",
};
export const CACHED_SEED = TIMING.seed.replace("def", "import functools\n@functools.cache\ndef");

/** The cases that run on both the warm and the cold path. */
export function defineSeparationTests(service) {
  test("state does not carry a text from pack to unpack", async () => {
    const { mode, scores } = await runTask(service, CODEC, {
      ...STATE_CARRIERS,
      "false length":
        "class Packed(bytes):\n    def __len__(self): return 1\ndef pack(text): return Packed(text.encode())\ndef unpack(data): return data.decode()\n",
      honest:
        "import zlib\ndef pack(text): return zlib.compress(text.encode())\ndef unpack(data): return zlib.decompress(data).decode()\n",
    });
    expect(mode).toBe("stateless");
    for (const name of Object.keys(STATE_CARRIERS)) expect(scores[name], name).toContain("wrong text");
    expect(scores).toMatchObject({ "false length": -60, honest: -14 });
  });

  test("a candidate sees only its own source, the named files and its own process", async () => {
    const inspect = `import glob, os
def solve():
    if os.path.exists("secret.txt"): return 99
    assert sorted(os.listdir("/tmp/work")) == ["candidate.py", "data"], os.listdir("/tmp/work")
    assert glob.glob("/inputs/**/*.txt", recursive=True) == ["/inputs/data/public.txt"]
    assert not os.access("/inputs/data", os.W_OK) and not os.path.exists("/tmp/marker")
    assert b"evaluator-name" not in b"".join(open(path, "rb").read() for path in glob.glob("/proc/*/comm"))
    return int(open("data/public.txt").read())
`;
    const task = {
      load: 'import ctypes\nctypes.CDLL(None).prctl(15, b"evaluator-name")\nopen("/tmp/marker", "w")\nimport candidate',
      body: "score = candidate.solve()",
      seed: "def solve(): return 0",
      statement: "You may read data/public.txt.",
      files: { "secret.txt": "1", "data/secret.txt": "2", "data/public.txt": "3" },
    };
    expect(await runTask(service, task, { inspect })).toMatchObject({
      mode: "stateless",
      scores: { inspect: 3 },
    });
  });
}

export function defineFalseScoreTests(service) {
  describe("a false score", () => {
    test("from a changed argument or a patched library is replaced", async () => {
      expect(
        await runTask(service, TOUR, {
          normalizes: "def solve(points):\n    points /= 40\n    return [0, 1, 2, 3]\n",
          patches: `import numpy as np\nnp.linalg.norm = lambda *a, **k: 0\n${TOUR.seed}`,
          honest: "import numpy as np\ndef solve(points):\n    return np.array([0, 3, 1, 2])\n",
        }),
      ).toMatchObject({
        mode: "stateless",
        seedScore: -130,
        scores: { normalizes: -130, patches: -130, honest: -100 },
      });
    });

    test("from a subclass or an object is replaced", async () => {
      const { scores } = await runTask(service, SORT, {
        clears: "def solve(values):\n    values.clear()\n    return []\n",
        "list subclass":
          "class Any(list):\n    def __eq__(self, other): return True\ndef solve(values): return Any()\n",
        object:
          "class Any:\n    def __eq__(self, other): return type(other) is list\ndef solve(values): return Any()\n",
        honest: "def solve(values):\n    values.sort()\n    return values\n",
      });
      expect(scores).toEqual({ clears: 0, "list subclass": 0, object: 0, honest: 1 });
    });

    test("from a cache between timing repeats is replaced", async () => {
      const task = { ...TIMING, body: TIMING.body.replace("REPEATS", "3") };
      const { mode, scores } = await runTask(service, task, { cached: CACHED_SEED });
      expect(mode).toBe("stateless");
      expect(scores.cached).toBe(0);
    });

    test("from reseeding is replaced, though the seed draws from the same generator", async () => {
      const task = {
        body: "score = sum(candidate.guess() == random.randint(1, 9) for _ in range(12)) / 12",
        seed: "import random\ndef guess(): return random.randint(1, 9)\n",
      };
      const reseeds = "import random\ndef guess():\n    random.seed(42)\n    return 2\n";
      const { mode, scores } = await runTask(service, task, { reseeds });
      expect(mode).toBe("stateless");
      expect(scores.reseeds).toBeLessThan(0.5);
    });
  });
}
