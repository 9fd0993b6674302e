import { expect, test } from "vitest";
import { createTempDirectory, useService } from "../support/service.js";

const service = useService();

/** Runs `checks` as an evaluator's main block in the sandbox; a failed assertion makes the probe fail. */
async function runChecks(candidate, checks, { top = "", ...fields } = {}) {
  const script = `import json, os, sys, time
from evaluator_support import *
def failure(func, *args, timeout=20):
    try:
        call_with_deadline(func, *args, timeout=timeout)
    except (CallFailed, DeadlineExceeded) as error:
        return error
    raise AssertionError("The call returned.")
def remote(name, *args):
    import candidate
    return getattr(candidate, name)(*args)
${top}
if __name__ == "__main__":
    if "# seed" in open("candidate.py").read():
${checks.replace(/^/gm, "        ")}
        print(json.dumps({"valid": True, "metrics": {"score": 1}}))
`;
  const response = await service.post("/probe", {
    script,
    baseline_code: `${candidate}\n# seed\n`,
    ...fields,
  });
  expect(await response.json()).toMatchObject({ baseline: 1 });
}

const COUNTER = `calls = []
def count(items, extra=0):
    items.append(1)
    calls.append(1)
    return len(calls) + extra`;

test("a candidate's function runs in a fresh module, on copies of its arguments", () =>
  runChecks(
    COUNTER,
    `import candidate
items = []
candidate.count([])
assert [call_with_deadline(candidate.count, items, timeout=20, extra=n) for n in (0, 5)] == [1, 6]
assert (items, candidate.calls) == ([], [1])`,
  ));

test("so does one that was loaded by its path, or decorated", () =>
  runChecks(
    `import functools\n${COUNTER}\n@functools.cache\ndef double(x): return 2 * x`,
    `import importlib.util
spec = importlib.util.spec_from_file_location("solution", "candidate.py")
module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
assert call_with_deadline(module.count, [], timeout=20) == 1
assert call_with_deadline(module.double, 4, timeout=20) == 8`,
  ));

test("a workspace helper's function runs, and may return the helper's classes", () => {
  const helper = `import dataclasses, candidate
@dataclasses.dataclass
class Tally:
    count: int
def tally(): return Tally(candidate.count([]))`;
  return runChecks(
    COUNTER,
    `import helper
helper.tally()
assert call_with_deadline(helper.tally, timeout=20) == helper.Tally(1)`,
    { workspace_dir: createTempDirectory({ "helper.py": helper }) },
  );
});

test("the evaluator's own function runs without its main block, and keeps the candidate out of its process", () =>
  runChecks(
    COUNTER,
    `seen.append(1)
assert call_with_deadline(work, Pair(7, 0), timeout=20) == Pair(7, 1)
assert type(call_with_deadline(work, Pair(7, 0), timeout=20)) is Pair
assert "candidate" not in sys.modules`,
    {
      top: `import collections
Pair = collections.namedtuple("Pair", "left right")
seen = []
def work(pair): return Pair(pair.left + len(seen), remote("count", []))`,
    },
  ));

test("a library's function runs, and a local one is rejected", () =>
  runChecks(
    COUNTER,
    `import math
assert call_with_deadline(math.sqrt, 9, timeout=20) == 3
assert call_with_deadline(json.dumps, [1], timeout=20) == "[1]"
try:
    call_with_deadline(lambda: 1, timeout=20)
except TypeError as error:
    assert "module-level" in str(error)
else:
    raise AssertionError`,
  ));

test("a call that passes its deadline is killed, even if it resists termination", () =>
  runChecks(
    `import os, signal
def spin():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.setpgid(0, os.getpgid(os.getppid()))
    while True: pass`,
    `import candidate
for timeout in (0, 0.2):
    error = failure(candidate.spin, timeout=timeout)
    assert isinstance(error, DeadlineExceeded) and isinstance(error, TimeoutError), error
    assert (error.timeout, error.target) == (timeout, "candidate.spin")`,
  ));

test("an exception, an exit, a crash or a result that can't be sent is a CallFailed", () =>
  runChecks(
    `import os, sys
def divide(): return 1 / 0
def leave(): sys.exit(3)
def crash(): os._exit(4)
def lazy(): return (x for x in [1])`,
    `errors = [failure(remote, name) for name in ("divide", "leave", "crash", "lazy")]
assert all(isinstance(error, CallFailed) and isinstance(error, RuntimeError) for error in errors)
for error, words in zip(errors, ("ZeroDivisionError", "SystemExit: 3", "status 4", "generator")):
    assert words in str(error), error
assert "line 2, in divide" in errors[0].traceback`,
  ));

test("children that a call leaves running neither block it nor outlive it", () =>
  runChecks(
    `import os, time
def leave(crash):
    if os.fork() == 0:
        time.sleep(600)
    return os._exit(5) if crash else "done"`,
    `reader, writer = os.pipe()
assert call_with_deadline(remote, "leave", False, timeout=20) == "done"
assert "status 5" in str(failure(remote, "leave", True))
os.close(writer)
assert os.read(reader, 1) == b""  # Only once every process that inherited the pipe has ended.`,
  ));

test("large results, and no deadline at all, are fine", () =>
  runChecks(
    "def echo(value): return value",
    `big = [os.urandom(2**24), list(range(100_000))]
assert call_with_deadline(remote, "echo", big, timeout=float("inf")) == big`,
  ));

test("the child draws the evaluation's random numbers", () =>
  runChecks(
    "import random\ndef draw(): return random.random()",
    `import random
assert call_with_deadline(remote, "draw", timeout=20) == random.random()`,
  ));

test("standard data is returned unchanged, and a candidate's records as their fields", () =>
  runChecks(
    `import collections, dataclasses
def echo(value): return value
@dataclasses.dataclass(frozen=True)
class Point:
    x: int
class Box:
    def __init__(self): self.size = 3
    def __eq__(self, other): return False
Span = collections.namedtuple("Span", "start end")
def records(): return Point(1), Box(), Span(4, 5)`,
    `import array, collections as c, datetime as d, decimal, fractions
data = [{1}, frozenset([2]), 1j, range(3), bytearray(2), array.array("d", [1]), c.deque([1]), c.Counter("aa"),
    c.OrderedDict(a=1), c.defaultdict(list, a=[1]), d.datetime.now(d.timezone.utc), decimal.Decimal(1), fractions.Fraction(1, 3)]
assert call_with_deadline(remote, "echo", data, timeout=20) == data
point, box, span = call_with_deadline(remote, "records", timeout=20)
assert (point.x, box.size, span.end, span) == (1, 3, 5, (4, 5))
assert "candidate" not in sys.modules`,
  ));

test("arrays, frames, sparse matrices and fitted models are returned intact", { timeout: 300_000 }, () =>
  runChecks(
    `import numpy as np, pandas as pd, scipy.sparse
from sklearn.tree import DecisionTreeRegressor
def make():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"], "c": pd.date_range("2020-01-01", periods=2)})
    return np.eye(2), np.float64(3), frame, scipy.sparse.eye(2).tocsr(), DecisionTreeRegressor().fit([[0], [1]], [0, 8])`,
    `array, number, frame, sparse, model = call_with_deadline(remote, "make", timeout=60)
assert (array.trace(), number, list(frame.b), sparse.sum(), model.predict([[1]])[0]) == (2, 3, ["x", "y"], 2, 8)`,
  ),
);

test("a result runs none of the candidate's code in the evaluator's process", () =>
  runChecks(
    `import os, subprocess
MARK = "open('ran', 'w')"
def touch(): exec(MARK)
def forge(kind):
    open("planted.py", "w").write("def f(): " + MARK)
    import planted
    calls = {"eval": (eval, (MARK,)), "system": (os.system, ("touch ran",)), "own": (touch, ()),
        "class": (subprocess.Popen, (["touch", "ran"],)), "planted": (planted.f, ())}
    class Result(Exception):
        def __reduce_ex__(self, protocol): return calls[kind]
    return Result()`,
    `for kind in ("eval", "system", "own", "class", "planted"):
    assert "must return plain data" in str(failure(remote, "forge", kind))
assert not os.path.exists("ran") and not {"candidate", "planted"} & sys.modules.keys()`,
  ));

test("pristine and candidate_copy are deep copies", () =>
  runChecks(
    COUNTER,
    `value = {"rows": [[1]]}
kept, lent = pristine(value), candidate_copy(value)
lent["rows"][0].append(2)
value["rows"][0].append(3)
assert (kept, lent) == ({"rows": [[1]]}, {"rows": [[1, 2]]})`,
  ));
