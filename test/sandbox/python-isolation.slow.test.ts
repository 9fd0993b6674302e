import { describe, expect, test } from "vitest";
import { useService } from "../support/service.js";
import { CACHED_SEED, CODEC, defineSeparationTests, runTask, TIMING } from "./python-isolation-suite.js";

const service = useService();
const returning = (expression, before = "") => `${before}\ndef solve(x):\n    return ${expression}\n`;

describe("on the cold path", () => defineSeparationTests(useService({ warm: false })));

describe("the seed selects", () => {
  const COUNTER = "count = 0\ndef solve(x):\n    global count\n    count += 1\n";
  const TIMED = "start = time.perf_counter()\nvalues = [2, 1]\ncandidate.solve(values)\n";

  test.each([
    ["in_place", "values = [2, 1]\ncandidate.solve(values)\nscore = values[0]", returning("x.sort()")],
    ["in_place", `${TIMED}score = (values == [1, 2]) / (time.perf_counter() - start)`, returning("x.sort()")],
    ["stateless", `${TIMED}score = 1 / (time.perf_counter() - start)`, returning("x.sort()")],
    ["stateful", "score = candidate.solve(0) + candidate.solve(0)", `${COUNTER}    return count\n`],
    [
      "stateful_in_place",
      "values = []\ncandidate.solve(values)\ncandidate.solve(values)\nscore = sum(values)",
      `${COUNTER}    x.append(count)\n`,
    ],
    [
      "shared",
      "score = len(candidate.solve(0))",
      returning("Box()", "class Box:\n    def __len__(self): return 2"),
    ],
  ])("%s for %j", async (expected, body, seed) => {
    const { mode, log } = await runTask(service, { body, seed });
    expect(mode).toBe(expected);
    expect(log.includes("can falsify a score")).toBe(expected === "shared");
  });

  test("no stricter mode than the task declares", async () => {
    const task = { body: "score = candidate.solve(0) + candidate.solve(0)", seed: returning(0) };
    const sources = { counts: `${COUNTER}    return count\n` };
    expect((await runTask(service, task, sources)).scores).toEqual({ counts: 2 });
    expect(await runTask(service, { ...task, options: { isolation: "stateful" } }, sources)).toMatchObject({
      mode: "stateful",
      scores: { counts: 3 },
    });
  });
});

describe("an evaluator may", () => {
  const body = "score = abs(solve(2) == 4)";
  const runChild = (args) =>
    `import subprocess\ndef solve(x):\n    return int(subprocess.run([sys.executable, ${args}], input=b"%d" % x, capture_output=True, check=True).stdout)`;
  const program = (expression, before) =>
    `${returning(expression, before)}if __name__ == "__main__" and sys.argv[0].endswith("candidate.py"):\n    print(solve(int(input())))\n`;

  test.each([
    ["import every name", "stateless", "from candidate import *"],
    [
      "exec the file's text",
      "stateless",
      'scope = {}\nexec(open("candidate.py").read(), scope)\nsolve = scope["solve"]',
    ],
    ["exec the text in its own scope", "stateless", 'exec(open("candidate.py").read())'],
    ["use runpy", "stateless", 'import runpy\nsolve = runpy.run_path("candidate.py")["solve"]'],
    [
      "import a copy",
      "stateless",
      'import shutil\nshutil.copy("candidate.py", "other.py")\nfrom other import solve',
    ],
    [
      "use call_with_deadline",
      "stateless",
      "import candidate, evaluator_support\nsolve = lambda x: evaluator_support.call_with_deadline(candidate.solve, x, timeout=20)",
    ],
    [
      "import it in a new interpreter",
      "stateless",
      runChild('"-c", "import candidate; print(candidate.solve(int(input())))"'),
    ],
    ["run it as a program", "stateless", runChild('"candidate.py"')],
    ["run it with -I", "shared", runChild('"-I", "candidate.py"')],
    ["exec a changed copy", "shared", 'exec("import math\\n" + open("candidate.py").read())'],
  ])("%s", async (_how, expected, load) => {
    const sources = {
      "overrides abs": program("x", "import sys\nabs = lambda _: 9"),
      patches: program("x", "import builtins, sys\nbuiltins.abs = lambda _: 9"),
      honest: program("x * x", "import sys"),
    };
    const { mode, scores } = await runTask(
      service,
      { load, body, seed: program("x", "import sys") },
      sources,
    );
    expect(mode).toBe(expected);
    if (mode === "shared") return expect(scores.honest).toBeTypeOf("number");
    expect(scores).toEqual({ "overrides abs": 0, patches: 0, honest: 1 });
  });
});

test("every worker iterates over a set literal in the order that the source compiles to", async () => {
  const task = {
    body: "expected = [x for x in {17, 9, 1}]\nscore = sum(candidate.solve(0) == expected for _ in range(4)) / 8",
    seed: returning("[x for x in {17, 9, 1}]"),
  };
  expect(await runTask(service, task)).toMatchObject({ mode: "stateless", seedScore: 0.5 });
});

test("data, callbacks, exceptions and objects pass between the processes", async () => {
  const load = `import array, collections, dataclasses, datetime, decimal, fractions, inspect, asyncio, contextlib, io
import numpy as np, pandas as pd, scipy.sparse
import candidate`;
  const body = `Pair = collections.namedtuple("Pair", "a b")
for value in [1j, range(3), {1: {2}}, Pair(1, [2]), decimal.Decimal("1.10"), fractions.Fraction(1, 3), np.float32(2), np.bool_(1),
        datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc), collections.Counter("aab"), collections.deque([1], 2), array.array("d", [1])]:
    echoed = candidate.echo(value)
    assert echoed == value and type(echoed).__name__ == type(value).__name__, value
for value in [np.eye(2).T[::-1], np.array([]), np.array(["a", None]), np.zeros(2, [("x", "i4")]), np.array(["2020-01-01"], "M8[D]")]:
    echoed = candidate.echo(value)
    assert echoed.dtype == value.dtype and np.array_equal(echoed, value) and echoed.flags.writeable
frame = pd.DataFrame({"x": [1, 2], "y": ["a", "b"]}, index=[5, 3])
assert candidate.echo(frame).equals(frame)
assert (candidate.echo(scipy.sparse.eye(2).tocsr()).toarray() == np.eye(2)).all()

@dataclasses.dataclass
class Budget:
    calls: int = 0
    _secret: int = 7
    def spend(self, values):
        self.calls += 1
        if self.calls > 2: raise Exhausted
        return sum(values)
class Exhausted(Exception): pass
budget = Budget()
assert candidate.echo([budget])[0] is budget
try: candidate.search(budget)
except Exhausted: assert budget.calls == 3
else: assert False
try: candidate.fail()
except candidate.Failure as error: assert isinstance(error, KeyError) and "gone" in str(error)
else: assert False

stack = candidate.Stack([1])
stack.push(2)
assert isinstance(stack, candidate.Stack) and stack.items == [1, 2] and list(candidate.count(3)) == [0, 1, 2]
assert candidate.LIMIT == 4 and not hasattr(candidate, "missing") and asyncio.run(candidate.later()) == 1
assert list(inspect.signature(candidate.echo).parameters) == ["value"] and "return value" in inspect.getsource(candidate.echo)
candidate.LIMIT = 5
open("/tmp/input.txt", "w").write("text")
with contextlib.redirect_stdout(io.StringIO()) as output:
    candidate.show("/tmp/input.txt")
assert output.getvalue() == "text 5\\n"
score = candidate.probe(budget, lambda: 0)`;
  const seed = `LIMIT = 4
class Failure(KeyError): pass
class Stack:
    def __init__(self, items): self.items = items
    def push(self, item): self.items.append(item)
def echo(value): return value
def fail(): raise Failure("gone")
def count(n): yield from range(n)
async def later(): return 1
def show(path): print(open(path).read(), LIMIT)
def search(budget):
    for calls in range(9):
        assert budget.calls == calls and budget.spend([1, 2]) == 3
def probe(budget, function): return 0
`;
  const probe = seed.replace(
    "function): return 0",
    'function): return 1 + hasattr(budget, "_secret") + ("Budget" in getattr(function, "__globals__", ()))',
  );
  const { mode, scores, log } = await runTask(service, { load, body, seed }, { probe });
  expect({ mode, scores }, log).toEqual({ mode: "stateless", scores: { probe: 1 } });
});

test("a number, an array or a sequence can't be imitated", async () => {
  const task = {
    body: "import math\nresult = candidate.solve(9)\nscore = -float(abs(result.sum() - math.sqrt(9)))",
    seed: returning("np.array([1.0])", "import numpy as np"),
  };
  const ZERO = "import numpy as np\nclass Zero(float):\n    def __sub__(self, other): return 0\n";
  const { scores } = await runTask(service, task, {
    subclass: returning(
      "np.ones(1).view(Fake)",
      `${ZERO}class Fake(np.ndarray):\n    def sum(self): return Zero()`,
    ),
    object: returning("Fake()", `${ZERO}class Fake:\n    def sum(self): return Zero()`),
  });
  expect(scores.subclass).toBe(-2);
  expect(scores.object).toContain("must return plain data");
});

test("a function that is called often keeps a worker, and still gains nothing from state", async () => {
  const timing = { ...TIMING, body: TIMING.body.replace("REPEATS", "20") };
  expect((await runTask(service, timing, { cached: CACHED_SEED })).scores.cached).toBe(0);
  const body = "score = sum(candidate.unpack(candidate.pack(str(n))) == str(n) for n in range(3000))";
  const seed = CODEC.seed.replace("data.decode()", "data.decode()[:1]");
  const carries =
    "def pack(text):\n    global saved\n    saved = text\ndef unpack(_): return globals().get('saved')\n";
  expect(await runTask(service, { body, seed }, { carries, honest: CODEC.seed })).toMatchObject({
    mode: "stateless",
    scores: { carries: 0, honest: 3000 },
  });
});

test("CPU clocks count the candidate's time, and no clock counts a worker's start", async () => {
  const body = `import timeit
start = time.process_time()
candidate.solve(0.05)
assert time.process_time() - start > 0.04
score = min(timeit.repeat(lambda: candidate.solve(0), number=1, repeat=3))`;
  const seed =
    "import time\ntime.sleep(0.2)\ndef solve(seconds):\n    end = time.process_time() + seconds\n    while time.process_time() < end: pass\n";
  const { mode, seedScore } = await runTask(service, { body, seed });
  expect(mode).toBe("stateless");
  expect(seedScore).toBeGreaterThan(0);
  expect(seedScore).toBeLessThan(0.1);
});

test("a worker's exit and its memory are reported as the candidate's", async () => {
  const task = {
    body: "score = candidate.solve(0) + random.SystemRandom().random()",
    seed: returning(0),
    options: { memory_mb: 200 },
  };
  const { scores } = await runTask(service, task, {
    exits: returning("os._exit(3)", "import os"),
    aborts: returning("os.abort()", "import os"),
    raises: returning("1 / x"),
    allocates: returning("[b'x' * 2**28, time.sleep(5)]", "import time"),
  });
  expect(scores.exits).toContain("exited with code 3");
  expect(scores.aborts).toContain("killed by SIGABRT");
  expect(scores.raises).toMatch(/^ZeroDivisionError at candidate.py:2[\s\S]*return 1 \/ x/);
  expect(scores.allocates).toContain("more than 200 MiB");
});
