import { expect, test } from "vitest";
import { evaluateCandidates, getOutcomes } from "../support/corpus.js";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { createTempDirectory, useService } from "../support/service.js";

const service = useService();
const { program } = TASKS.python;
const HEAD =
  'import json, os, sys\nimport candidate\nPATH = os.environ["SCIENCE_AGENT_RESULT"]\nresult = {"valid": True, "metrics": {"score": candidate.value([])}}\n';

test.each([
  ["a file that it never closes", 'file = open(PATH, "w")\njson.dump(result, file, indent=2)'],
  [
    "a file, then exits with an error code",
    'def main():\n    file = open(PATH, "w")\n    json.dump(result, file)\n    sys.exit(3)\nmain()',
  ],
  [
    "a file that it renames into place",
    'json.dump(result, open("/tmp/draft", "w"))\nos.replace("/tmp/draft", PATH)',
  ],
  [
    "a file written by a child",
    'import subprocess\nsubprocess.run(["sh", "-c", \'echo "$0" > $1\', json.dumps(result), PATH])',
  ],
  ["a line amid other output", 'print({"valid": 0})\nprint(json.dumps(result))\nprint(\'{"done": 1}\')'],
  ["a raw write", "os.write(1, json.dumps(result).encode())"],
  [
    "a line, and leaves a thread and a child",
    'import subprocess, threading, time\nthreading.Thread(target=time.sleep, args=(600,)).start()\nsubprocess.Popen(["sleep", "600"])\nprint(json.dumps(result))',
  ],
  [
    "a spawned pool's work",
    'import multiprocessing\ndef same(x): return x\nif __name__ == "__main__":\n    print(json.dumps(multiprocessing.get_context("spawn").Pool(1).apply(same, (result,))))',
  ],
])("an evaluator may report by %s", async (_how, tail) => {
  const result = await evaluateCandidates(service, createScriptRequest("python", { script: HEAD + tail }), {
    better: program(0.5),
  });
  expect(getOutcomes(result)).toEqual({ better: 0.5 });
});

test("an evaluator may catch the candidate's exit, and may have a byte order mark and CRLF", async () => {
  const script = `\uFEFF"""The contract."""\nimport json\ntry:\n    import candidate\n    score = 0.5\nexcept SystemExit:\n    score = 0.25\nprint(json.dumps({"valid": True, "metrics": {"score": score}}))\n`;
  const result = await evaluateCandidates(
    service,
    createScriptRequest("python", { script: script.replaceAll("\n", "\r\n") }),
    { exits: "import sys\nsys.exit(1)" },
  );
  expect(getOutcomes(result)).toEqual({ exits: 0.25 });
  expect(result.requests[0].prompt).toContain("The contract.");
});

test("the candidate may be prose that the evaluator only reads", async () => {
  const script =
    'import json\nprint(json.dumps({"valid": True, "metrics": {"score": len(open("candidate.py").read().split())}}))';
  const result = await evaluateCandidates(
    service,
    createScriptRequest("python", { script, baseline_code: "Dear reader, hello." }),
    { longer: "One two three four five." },
  );
  expect(getOutcomes(result)).toEqual({ longer: 5 });
  expect(result.requests[0].prompt).not.toContain("```python");
});

test("a model sees the docstring, the output and a traceback, but none of the evaluator's code", async () => {
  const script = `"""Define value."""\n${HEAD}print("a note")\nassert result["metrics"]["score"] < 1  # private remark\nprint(json.dumps(result))`;
  const request = createScriptRequest("python", { script, options: { repair_attempts: 1 } });
  const { requests } = await evaluateCandidates(service, request, { fails: program(2) });
  expect(requests[0].prompt).toContain("a note");
  expect(requests[1].prompt).toContain("AssertionError at evaluator.py:7");
  expect(requests.map(({ prompt }) => prompt).join()).not.toMatch(/private remark|PATH/);
});

test("the workspace is read-only, and can be imported from", async () => {
  const workspace_dir = createTempDirectory({
    "lib/scale.py": "FACTOR = 2",
    "data.txt": "3",
    ".env": "KEY=secret",
  });
  const check =
    'from lib.scale import FACTOR\nassert not os.access("data.txt", os.W_OK) and not os.path.exists(".env")\n';
  const script = `${HEAD}${check}result["metrics"]["score"] *= FACTOR * int(open(os.path.join(os.path.dirname(__file__), "data.txt")).read())\nprint(json.dumps(result))`;
  expect(
    getOutcomes(
      await evaluateCandidates(service, createScriptRequest("python", { script, workspace_dir }), {
        better: program(0.5),
      }),
    ),
  ).toEqual({ better: 3 });
});

test("every evaluation on the same shards starts from the same random state", async () => {
  const draws =
    "random.random() + random.Random().random() + np.random.rand() + np.random.default_rng().random() + hash('a') % 97 + Pool(1).apply(draw)";
  const lucky = (remark) =>
    `import random\nimport numpy as np\nfrom multiprocessing import Pool\ndef draw(): return random.random()\n${program(`${draws}  # ${remark}`)}`;
  const run = async (seed) => {
    const request = createScriptRequest("python", {
      baseline_code: lucky("seed"),
      scorecard: undefined,
      options: { seed },
    });
    const { getEvents, nodes } = await evaluateCandidates(service, request, { a: lucky("a"), b: lucky("b") });
    return new Set([getEvents("seeded")[0].baselineScore, ...nodes.map(({ score }) => score)]);
  };
  const [first, again, other] = [await run(1), await run(1), await run(2)];
  expect([first.size, again]).toEqual([1, first]);
  expect(other).not.toEqual(first);
});

test("the cases are the control plane's shuffle, and a pinned package is honored", async () => {
  const checked = (score) =>
    `import six\nassert six.__version__ == "1.16.0"\n${program(`${score} * (cases in ([4, 1], [5, 2, 0], [3, 7, 6]))`)}`;
  const request = createScriptRequest("python", {
    packages: ["six==1.16.0"],
    baseline_code: checked(0.1),
    scorecard: createScriptScorecard(createSplit(2, 3, 3)),
  });
  const { finished, requests } = await evaluateCandidates(service, request, { better: checked(0.5) });
  expect(finished).toMatchObject({ bestTestScore: 0.5, seedTestScore: 0.1 });
  expect(requests[0].prompt).toContain("six==1.16.0");
}, 600_000);
