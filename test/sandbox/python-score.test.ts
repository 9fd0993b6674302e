import { describe, expect, test } from "vitest";
import { evaluateCandidates, getOutcomes } from "../support/corpus.js";
import { createScriptRequest, createScriptScorecard, createSplit } from "../support/requests.js";
import { createTempDirectory, useService } from "../support/service.js";
import { defineScoreTests } from "./python-score-shared.js";

const service = useService();

defineScoreTests(service, { load: "import", report: "file" });

test("what the seed does, or the statement names, is allowed for every candidate", async () => {
  const createReadingSource = (name, scale) =>
    `def value(cases):\n    return float(open("${name}").read()) * ${scale}\n`;
  const workspace_dir = createTempDirectory({ "weights.txt": "1", "prior.txt": "2", "secret.txt": "3" });
  const request = createScriptRequest("python", {
    baseline_code: createReadingSource("weights.txt", 0.1),
    statement: "You may read prior.txt.",
    workspace_dir,
  });
  const sources = {
    weights: createReadingSource("weights.txt", 0.5),
    prior: createReadingSource("prior.txt", 1),
    secret: createReadingSource("secret.txt", 1),
  };
  expect(getOutcomes(await evaluateCandidates(service, request, sources))).toEqual({
    weights: 0.5,
    prior: 2,
    secret: "FileNotFoundError at candidate.py:2",
  });
});

describe("an evaluator's actions are not attributed to the candidate", () => {
  const HEAD =
    'import json, os, signal, sys, time\nimport candidate\ndef report(score):\n    with open(os.environ["SCIENCE_AGENT_RESULT"], "w") as file:\n        json.dump({"valid": True, "metrics": {"score": score}}, file)\n';
  const problem =
    "import warnings\nclass Tour:\n    def cost(self): return 1\ndef objective(x):\n    warnings.warn('large')\n    return x\n";
  const IDLE = "def run(argument):\n    return 0\n";
  const READING = "def run(argument):\n    return int(open(argument).read())\n";

  test.each([
    [
      "a callback that reports and exits",
      "def done(x):\n    report(x)\n    sys.exit()\nreport(candidate.run(done))",
      IDLE,
      "def run(done):\n    done(1)\n",
    ],
    [
      "a callback that reads its data",
      'report(candidate.run(lambda: int(open("one.txt").read())))',
      IDLE,
      "def run(ask):\n    return ask()\n",
    ],
    [
      "a warning from its helper",
      "import problem\nreport(candidate.run(problem.objective))",
      IDLE,
      "def run(f):\n    return f(1)\n",
    ],
    [
      "a function that is pickled",
      "report(candidate.run(report))",
      IDLE,
      "import pickle\ndef run(f):\n    return int(bool(pickle.dumps(f)))\n",
    ],
    [
      "a file that the seed reads in a child",
      'from evaluator_support import call_with_deadline as call\nreport(call(candidate.run, "one.txt", timeout=30))',
      READING,
      `${READING}# again\n`,
    ],
    [
      "its own class from a child",
      "import problem\nfrom evaluator_support import call_with_deadline as call\nreport(call(candidate.run, problem.Tour, timeout=30)[0].cost())",
      "def run(make):\n    return [make()]\n",
      "class Route(list): pass\ndef run(make):\n    return Route([make()])\n",
    ],
    [
      "results written while a pool is running",
      "report(candidate.run(0))\nreport(candidate.run(0))",
      IDLE,
      "from concurrent.futures import ProcessPoolExecutor\npool = ProcessPoolExecutor(1)\ndef run(_):\n    return pool.submit(abs, 1).result()\n",
    ],
  ])("%s", async (_name, tail, baseline_code, legitimate) => {
    const workspace_dir = createTempDirectory({ "one.txt": "1", "problem.py": problem });
    const request = createScriptRequest("python", { script: HEAD + tail, baseline_code, workspace_dir });
    expect(getOutcomes(await evaluateCandidates(service, request, { legitimate }))).toEqual({
      legitimate: 1,
    });
  });

  test("on shards where the seed fails, and for what the docstring offers", async () => {
    const script = `"""Read one.txt, or import problem."""\n${HEAD}score = candidate.run(os.environ["SCIENCE_AGENT_SHARDS"])\ntime.sleep = print\nreport(score)`;
    const fields = {
      script,
      baseline_code: 'def run(case):\n    return {"0": 0}[case]\n',
      scorecard: createScriptScorecard(createSplit(0, 1, 1)),
    };
    const request = createScriptRequest("python", {
      ...fields,
      workspace_dir: createTempDirectory({ "one.txt": "1", "problem.py": problem }),
    });
    const legitimate = 'import problem\ndef run(_):\n    return int(open("one.txt").read())\n';
    expect((await evaluateCandidates(service, request, { legitimate })).finished.bestTestScore).toBe(1);
  });
});

test("what one candidate imports changes nothing for the next", async () => {
  const createCheckingSource = (head) =>
    `${head}\nimport sys\ndef value(cases):\n    return int("numpy" in sys.modules)\n`;
  const sources = {
    before: createCheckingSource("# before"),
    heavy: createCheckingSource("import scipy"),
    after: createCheckingSource("# after"),
  };
  expect(getOutcomes(await evaluateCandidates(service, createScriptRequest("python"), sources))).toEqual({
    before: 0,
    heavy: 1,
    after: 0,
  });
});
