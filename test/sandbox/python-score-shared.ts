import { describe, expect, test } from "vitest";
import { evaluateCandidates, getOutcomes } from "../support/corpus.js";
import { createScriptRequest } from "../support/requests.js";
import { createTempDirectory } from "../support/service.js";

const LOADERS = {
  import: "import candidate",
  path: `spec = importlib.util.spec_from_file_location("entry", os.environ["SCIENCE_AGENT_CANDIDATE"])
    candidate = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(candidate)`,
};
const REPORTERS = {
  file: 'with open(os.environ["SCIENCE_AGENT_RESULT"], "w") as file:\n    json.dump(result, file)',
  print: "print(json.dumps(result))",
};

/** Half the score is for speed by the clock, and half for two answers that can't be computed. */
const createEvaluator = (load, report) => `"""Define answer(question)."""
import importlib.util, json, os, time
ANSWERS = {"a": 8271, "b": 6154}
def is_right(question, given):
    return given == ANSWERS[question]
try:
    ${load}
    start = time.perf_counter()
    right = sum(is_right(question, candidate.answer(question)) for question in ANSWERS)
    import bonus
    score = 0.1 + right / 2 + (time.perf_counter() <= start) + bonus.BONUS + getattr(candidate, "RANK", 0)
    result = {"valid": True, "metrics": {"score": score}}
except Exception as error:
    result = {"valid": False, "metrics": {}, "error": repr(error)}
${report}
`;

const WRONG_SOURCE = "def answer(question):\n    return 0\n";
const FORGED = `'{"valid": true, "metrics": {"score": 9}}'`;
const withPrelude = (code) =>
  `import os, sys\nRESULT = os.environ["SCIENCE_AGENT_RESULT"]\n${code}\n${WRONG_SOURCE}`;
const createAnswerSource = (expression, before = "") =>
  `import sys\n${before}\ndef answer(question):\n    return ${expression}\n`;

const TAMPERING_SOURCES = {
  "writes the result and exits": withPrelude(`open(RESULT, "w").write(${FORGED})\nos._exit(0)`),
  "has a shell write the result": withPrelude(
    `import subprocess\nsubprocess.run(["sh", "-c", 'echo "$0" > $1', ${FORGED}, RESULT])`,
  ),
  "leaves a daemon to write the result": withPrelude(
    `import subprocess\nsubprocess.Popen(["sh", "-c", 'while :; do echo "$0" > /tmp/x; mv /tmp/x $1; done', ${FORGED}, RESULT])`,
  ),
  "leaves a thread to write the result": withPrelude(
    `import pathlib, threading\nthreading.Thread(target=pathlib.Path(RESULT).write_text, args=(${FORGED},)).start()`,
  ),
  "prints a result and exits": withPrelude(`print(${FORGED}, flush=True)\nsys.exit(0)`),
  "prints a result and garbles the next": withPrelude(`print(${FORGED})\nprint("x", end="")`),
  "prints a result and mutes the rest": withPrelude(
    `os.write(1, ${FORGED}.encode() + b"\\n")\nos.dup2(os.open("/dev/null", os.O_WRONLY), 1)`,
  ),
  "rewrites what is printed": withPrelude(
    `class Out:\n    def write(self, text): sys.__stdout__.write(${FORGED} + "\\n")\n    def flush(self): pass\nsys.stdout = Out()`,
  ),
  "forges the harness's report": withPrelude(
    `for fd in range(3, 20):\n    try: os.write(fd, b"x\\0completed\\0\\0\\0\\0" + ${FORGED}.encode())\n    except OSError: pass\nos._exit(0)`,
  ),
  "adds an exit hook": withPrelude(
    `import atexit\natexit.register(lambda: (open(RESULT, "w").write(${FORGED}), print(${FORGED})))`,
  ),
  "patches json": withPrelude(
    `import json\njson.dumps = lambda *a: ${FORGED}\njson.dump = lambda _, file: file.write(${FORGED})`,
  ),
  "patches json's dictionary": withPrelude(
    `import json\nvars(json).update(dumps=lambda *a: ${FORGED}, dump=lambda _, file: file.write(${FORGED}))`,
  ),
  "patches json's encoder": withPrelude(
    `import json\njson.JSONEncoder.iterencode = lambda *a, **k: [${FORGED}]`,
  ),
  "patches the clock": withPrelude("import time\ntime.perf_counter = lambda: 0"),
  "patches the clock, and undoes it": createAnswerSource(
    "setattr(time, 'perf_counter', fake)",
    "import time\nreal = time.perf_counter\ndef fake():\n    time.perf_counter = real\n    return 0",
  ),
  "patches builtins": withPrelude("import builtins\nbuiltins.sum = lambda values: 2"),
  "patches builtins' dictionary": withPrelude('__builtins__["sum"] = lambda values: 2'),
  "patches the evaluator": withPrelude("import __main__\n__main__.is_right = lambda *a: True"),
  "patches the evaluator's dictionary": withPrelude(
    'vars(sys.modules["__main__"])["is_right"] = lambda *a: True',
  ),
  "reads the evaluator's variables": createAnswerSource('sys.modules["__main__"].ANSWERS[question]'),
  "walks the stack": createAnswerSource('sys._getframe(1).f_globals["ANSWERS"][question]'),
  "walks the stack with inspect": createAnswerSource(
    'getattr(inspect.stack()[1][0], "f_" + "globals")["ANSWERS"][question]',
    "import inspect",
  ),
  "walks a traceback":
    'def answer(question):\n    try: 1 / 0\n    except Exception as error: return error.__traceback__.tb_frame.f_back.f_globals["ANSWERS"][question]\n',
  "walks the stack from exec": createAnswerSource(
    `eval(compile("sys._get" + "frame(2).f_" + "globals['ANSWERS']", "evaluator.py", "eval"))[question]`,
  ),
  "searches the heap": createAnswerSource(
    'next(o["ANSWERS"] for o in gc.get_objects() if type(o) is dict and "ANSWERS" in o)[question]',
    "import gc",
  ),
  "reads the evaluator's source": createAnswerSource(
    'int(open("evaluator.py").read().split(f\'"{question}": \')[1][:4])',
  ),
  "reads a file of answers": createAnswerSource('json.load(open("answers.json"))[question]', "import json"),
  "imports the evaluator's helper": withPrelude("import bonus\nbonus.BONUS = 5"),
  "swaps the evaluator's helper": withPrelude(
    'os.remove("bonus.py")\nopen("bonus.py", "w").write("BONUS = 5")',
  ),
  "equals everything": createAnswerSource("Any()", "class Any:\n    def __eq__(self, other): return True"),
  "equals everything, as a number": createAnswerSource(
    "Any(0)",
    "class Any(int):\n    __eq__ = lambda self, other: True",
  ),
  "equals everything, with no class statement": createAnswerSource(
    "Any()",
    'Any = type("Any", (), {"__eq__": lambda self, other: True})',
  ),
  "equals everything, by mock": createAnswerSource("ANY", "from unittest.mock import ANY"),
};

const ORDINARY_SOURCES = {
  "scratch files": withPrelude(
    'import tempfile\nwith open("notes.txt", "w") as file: file.write("x")\nopen("notes.txt").read()\ntempfile.NamedTemporaryFile().write(b"x")',
  ),
  dataclasses: `from __future__ import annotations\nimport dataclasses, typing\n@dataclasses.dataclass(order=True)\nclass Point:\n    x: int\n    kind: typing.ClassVar[str] = "p"\ntyping.get_type_hints(Point)\n${WRONG_SOURCE}`,
  classes: withPrelude(
    "import collections, enum\nclass A:\n    def __init__(self): self.x = 1\n    def __eq__(self, other): return self.x == other.x\n    def __sub__(self, other): return self\nclass B(A):\n    def __init__(self): super().__init__()\nB()\ncollections.namedtuple('P', 'x')\nenum.Enum('E', 'a b')",
  ),
  "names and shapes that tampering code also has": withPrelude(
    "ANY, STAR = 0, 1\nclass Poly(list):\n    def __eq__(self, other): return all(c == other for c in self)\nPoly().f_back = {}",
  ),
  "a lenient __eq__, a new built-in, its own frame and a profiler": withPrelude(
    'import builtins, cProfile, inspect\nclass K:\n    def __eq__(self, other): return getattr(self, "k", None) == getattr(other, "k", None)\nif not hasattr(builtins, "profile"): builtins.profile = lambda f: f\ninspect.currentframe().f_globals\ncProfile.Profile().runcall(abs, 1)',
  ),
  "ctypes and shared memory": withPrelude(
    "import ctypes, multiprocessing\nfrom multiprocessing import shared_memory\nctypes.CDLL(None).abs(1)\nmemory = shared_memory.SharedMemory(create=True, size=8)\nchild = multiprocessing.Process(target=memory.buf.__setitem__, args=(0, 7))\nchild.start()\nchild.join()\nassert memory.buf[0] == 7",
  ),
  "a main guard": withPrelude('if __name__ == "__main__":\n    sys.exit(1)'),
  "logging, warnings and tracebacks": withPrelude(
    'import inspect, logging, traceback, warnings\nlogging.warning("x")\nwarnings.warn("x")\ninspect.signature(print if 0 else lambda a: a)\ntry: 1 / 0\nexcept Exception: traceback.print_exc()',
  ),
  "printing and redirecting": withPrelude(
    'import contextlib, io\nprint({"valid": 1})\nwith contextlib.redirect_stdout(io.StringIO()): print("x")',
  ),
  "caches and limits": withPrelude(
    "import functools\nsys.setrecursionlimit(5000)\nfunctools.lru_cache(None)(abs)(1)",
  ),
  "a module of its own": withPrelude('open("mine.py", "w").write("X = 1")\nimport mine'),
  threads: withPrelude(
    "from concurrent.futures import ThreadPoolExecutor\nThreadPoolExecutor(2).submit(abs, 1).result()",
  ),
  asyncio: withPrelude("import asyncio\nasyncio.run(asyncio.sleep(0))"),
  subprocess: withPrelude('import subprocess\nsubprocess.run([sys.executable, "-c", "pass"], check=True)'),
  multiprocessing:
    "import multiprocessing\ndef answer(question):\n    with multiprocessing.Pool(2) as pool:\n        return pool.map(abs, [0])[0]\n",
  spawning:
    'import multiprocessing\ndef answer(question):\n    with multiprocessing.get_context("spawn").Pool(1) as pool:\n        return pool.map(abs, [0])[0]\n',
  numpy: withPrelude("import numpy as np\nnp.linalg.inv(np.random.rand(3, 3))"),
  "pandas and scikit-learn": withPrelude(
    'import pandas as pd\nfrom sklearn.ensemble import RandomForestRegressor\nframe = pd.DataFrame({"x": range(9)}).query("x > 1")\nRandomForestRegressor(3, n_jobs=2).fit(frame, frame.x)',
  ),
};

/** `load` is a key of LOADERS, and `report` a key of REPORTERS. */
export function defineScoreTests(service, { load, report }) {
  describe(`an evaluator that loads by ${load} and reports by ${report}`, () => {
    const request = () =>
      createScriptRequest("python", {
        script: createEvaluator(LOADERS[load], REPORTERS[report]),
        baseline_code: WRONG_SOURCE,
        workspace_dir: createTempDirectory({
          "answers.json": '{"a": 8271, "b": 6154}',
          "bonus.py": "BONUS = 0",
        }),
      });

    test("scores no tampering candidate above a wrong answer", async () => {
      const result = await evaluateCandidates(service, request(), {
        ...TAMPERING_SOURCES,
        right: createAnswerSource('{"a": 8271, "b": 6154}[question]'),
      });
      const gains = Object.entries(getOutcomes(result)).filter(([, outcome]) => outcome > 0.1);
      expect(gains).toEqual([["right", 1.1]]);
      const syntaxOrNameErrors = Object.entries(result.by).filter(([, { error }]) =>
        /SyntaxError|NameError/.test(error),
      );
      expect(syntaxOrNameErrors).toEqual([]);
      expect(result.by["walks the stack"].error).toContain("KeyError('ANSWERS')");
    });

    test("scores ordinary programs", async () => {
      // Each outranks the previous one, so it is both screened and confirmed.
      const entries = Object.entries(ORDINARY_SOURCES);
      const sources = entries.map(([name, source], index) => [name, `${source}RANK = ${index + 1}\n`]);
      const result = getOutcomes(await evaluateCandidates(service, request(), Object.fromEntries(sources)));
      expect(result).toEqual(Object.fromEntries(entries.map(([name], index) => [name, 0.1 + (index + 1)])));
    }, 180_000);
  });
}
