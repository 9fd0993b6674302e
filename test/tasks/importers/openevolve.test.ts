import { describe, expect, test } from "vitest";
import { useService } from "../../support/service.js";
import { createValueProgram, ECHO_TASK, LOADER, searchExternalTask } from "../importers-support.js";

const service = useService();
const createScoringProgram = (score) => createValueProgram(`{"combined_score": ${score}}`);

describe("scores", () => {
  const createTask = (metrics) => ({
    "initial_program.py": createValueProgram(metrics),
    "evaluator.py": ECHO_TASK["evaluator.py"],
  });
  const searchMetrics = (seed, candidates, flags) =>
    searchExternalTask(service, createTask(seed), candidates.map(createValueProgram), flags);

  test.each([
    ['{"accuracy": 1, "avg_time": 4.0, "note": "x"}', "accuracy, avg_time"],
    ['{"avg_time": 4.0}', "avg_time"],
  ])("need --metric if the evaluator returns %s", async (seed, names) => {
    const { finished, log, prompts } = await searchMetrics(seed, ["1"]);
    expect([finished.status, prompts]).toEqual(["failed", []]);
    expect(log).toMatch(new RegExp(`--metric NAME --direction .* Its metrics are: ${names}\\.`));
  });

  test("are those of --metric, in its --direction, for candidates that are correct", async () => {
    const { seedScore, scores, finished } = await searchMetrics(
      '{"correctness": 1.0, "avg_time": 4.0}',
      [
        '{"correctness": 1.0, "avg_time": 9.0, "combined_score": 1}',
        '{"correctness": 1.0, "avg_time": 3.0}',
        '{"correctness": 0.0, "avg_time": 0.1}',
        '{"correctness": 1.0, "avg_time": 0.1, "error": "it broke"}',
        '{"avg_time": 0.0}',
        '{"correctness": 1.0}',
      ],
      { metric: "avg_time", direction: "minimize" },
    );
    expect([seedScore, ...scores]).toEqual([-4, -9, -3, null, null, null, null]);
    expect(finished.bestNodeIndex).toBe(2);
  });

  test("may be scalars of other numeric types", async () => {
    const programs = ["Decimal('0.75')", "Fraction(7, 8)"].map(
      (value) =>
        `from decimal import Decimal\nfrom fractions import Fraction\n${createValueProgram(`{"score": ${value}}`)}`,
    );
    expect((await searchExternalTask(service, createTask('{"score": 0.5}'), programs)).scores).toEqual([
      0.75, 0.875,
    ]);
  });

  test("of 0 fail where the other metrics show a crash, and the seed's score is negative", async () => {
    const { scores } = await searchMetrics('{"combined_score": -5.0, "length": 5.0, "valid": True}', [
      '{"combined_score": 0.0}',
      '{"combined_score": 0.0, "length": 0.0, "valid": False}',
      '{"combined_score": 0.0, "length": 0.0, "valid": True, "runs_successfully": 0.0}',
      '{"seconds": 2.0}',
      '{"combined_score": 0.0, "length": 0.0, "valid": True}',
    ]);
    expect(scores).toEqual([null, null, null, null, 0]);
  });

  test.each(["puct", "openevolve"])(
    "are not assigned to a failure, so its 0 cannot outrank a negative score (%s)",
    async (engine) => {
      const failures = [
        '{"combined_score": 0.0, "error": "it broke"}',
        '{"combined_score": -1.0, "error": "it broke"}',
        '{"accuracy": 0.0, "seconds": 0.2, "error": "it broke"}',
        '{"error": 0.0}',
        '{"combined_score": 0.0, "error": 0.0}',
        '{"error": 0.0, "timeout": True}',
        '{"combined_score": float("nan")}',
        '{"combined_score": float("inf")}',
        '{"a": 1.0, "b": float("nan")}',
        "None",
        "1 / 0",
      ];
      const { scores, nodes, finished } = await searchExternalTask(
        service,
        ECHO_TASK,
        [createScoringProgram(-2), ...failures.map(createValueProgram)],
        { engine },
      );
      expect(scores).toEqual([-2, ...failures.map(() => null)]);
      expect(nodes[1].error).toContain("it broke");
      expect(nodes.at(-1).error).toContain("ZeroDivisionError at candidate.py:2");
      expect(finished.bestNodeIndex).toBe(1);
    },
  );

  test("may be 0, also as the negation of a measurement named error", async () => {
    const programs = [createScoringProgram(0), createValueProgram('{"combined_score": -0.0, "error": 0.0}')];
    expect((await searchExternalTask(service, ECHO_TASK, programs)).scores).toEqual([0, 0]);
  });
});

test("a candidate that kills its process fails alone, and the run continues", async () => {
  const { scores } = await searchExternalTask(service, ECHO_TASK, [
    "import os\nos._exit(0)\n",
    "import sys\nsys.exit(0)\n",
    "import ctypes\nctypes.string_at(0)\n",
    createScoringProgram(3),
  ]);
  expect(scores).toEqual([null, null, null, 3]);
});

describe("stages", () => {
  const createStagedProgram = (...scores) =>
    scores.map((score, index) => `def stage${index + 1}():\n    return ${score}\n`).join("");
  const createTaskFiles = (seed, { config = "" } = {}) => ({
    "initial_program.py": seed,
    "config.yaml": `evaluator:\n  cascade_thresholds: [0.5, 0.75]\n${config}`,
    "evaluator.py": `${LOADER}
def run(path, name):
    result = getattr(load(path), name)()
    return result if isinstance(result, dict) else {"combined_score": result}
def evaluate(path):
    return {"combined_score": 42.0}
${[1, 2, 3].map((index) => `def evaluate_stage${index}(path):\n    return run(path, "stage${index}")\n`).join("")}`,
  });

  test("stop at a threshold, and the partial score is never used as a full score", async () => {
    const { seedScore, scores, nodes, finished } = await searchExternalTask(
      service,
      createTaskFiles(createStagedProgram(0.5, 0.75, 0.1)),
      [
        createStagedProgram(0.4, "1 / 0"),
        createStagedProgram(0.9, 0.7, "1 / 0"),
        createStagedProgram(0.9, 0.9, 0.2),
      ],
    );
    expect([seedScore, ...scores]).toEqual([0.1, null, null, 0.2]);
    expect(nodes[1].error).toBe("Dropped after stage 2.\nStage 2 scored 0.7, and stage 3 needs 0.75.");
    expect(finished.bestNodeIndex).toBe(3);
  });

  test("let a seed that stops early be improved, until a candidate that goes further outranks it", async () => {
    const { seedScore, scores, getEvents } = await searchExternalTask(
      service,
      createTaskFiles(createStagedProgram(0.2)),
      [createStagedProgram(0.4), createStagedProgram(0.6, 0.3), createStagedProgram(0.45)],
    );
    expect([seedScore, ...scores]).toEqual([0.2, 0.4, 0.3, 0.45]);
    expect(getEvents("merged").map(({ accepted }) => accepted)).toEqual([true, true, false]);
  });

  test("fail the candidate when a later one crashes or reports an error", async () => {
    const { scores, nodes } = await searchExternalTask(service, createTaskFiles(createStagedProgram(0.2)), [
      createStagedProgram(0.9, "1 / 0"),

      createStagedProgram(0.9, '{"error": "no answer"}'),
    ]);
    expect(scores).toEqual([null, null]);
    expect(nodes.map(({ error }) => error)).toEqual(
      ["ZeroDivisionError", "no answer"].map((text) => expect.stringContaining(text)),
    );
  });

  test("do not outrank a candidate by returning a bare 0", async () => {
    const { scores, finished } = await searchExternalTask(
      service,
      createTaskFiles(createStagedProgram(0.2)),
      [createStagedProgram(0.9, 0), createStagedProgram(0.3)],
    );
    expect([scores, finished.bestNodeIndex]).toEqual([[0, 0.3], 2]);
  });

  test("are replaced by evaluate when the config disables them", async () => {
    const files = createTaskFiles(createStagedProgram(0.2), { config: "  cascade_evaluation: no\n" });
    expect((await searchExternalTask(service, files, [createStagedProgram(0.3)])).seedScore).toBe(42);
  });
});

test("the model sees the system message, metrics and artifacts, and none of the evaluator", async () => {
  const files = {
    "initial_program.py": createValueProgram(1),
    "config.yaml": "prompt:\n  system_message: Raise the value.\nevaluator:\n  evaluator_args: {factor: 3}\n",
    "evaluator.py": `${LOADER}from openevolve.evaluation_result import EvaluationResult
def evaluate(path, factor):
    hidden_name = load(path).value() * factor
    return EvaluationResult({"combined_score": hidden_name, "speed": 0.25}, {"hint": "go up", "log": b"bytes too"})
`,
  };
  const { seedScore, prompts } = await searchExternalTask(service, files, [createValueProgram(2)]);
  expect(seedScore).toBe(3);
  for (const text of ["Raise the value.", "speed: 0.25", "hint: go up", "log: bytes too"])
    expect(prompts[0]).toContain(text);
  expect(prompts[0]).not.toContain("hidden_name");
});

describe("isolation", () => {
  const offset = 'int(open(os.path.join(os.path.dirname(__file__), "data", "offset.txt")).read())';
  const preamble = `${LOADER}import concurrent.futures, os, shutil, subprocess, sys, tempfile\nimport helper\n`;
  const createTaskFiles = (expression) => ({
    "initial_program.py": createValueProgram(1),
    "data/offset.txt": "10",
    "helper.py": "def double(x):\n    return 2 * x\n",
    "evaluator.py": `${preamble}
def direct(path):
    return load(path).value()
def copied(path, directory):
    return direct(shutil.copy(path, os.path.join(tempfile.mkdtemp(dir=directory), "copy.py")))
def spawned(path):
    code = "import openevolve.evaluation_result, runpy, sys; print(runpy.run_path(sys.argv[1])['value']())"
    return int(subprocess.check_output([sys.executable, "-c", code, path]))
def evaluate(path):
    return {"combined_score": helper.double(${expression}) + ${offset}}
`,
  });

  test.each([
    ["copies the program", "copied(path, None)"],
    ["copies it beside itself", "copied(path, os.path.dirname(__file__))"],
    ["starts sys.executable", "spawned(path)"],
    ["uses a thread", "concurrent.futures.ThreadPoolExecutor().submit(direct, path).result()"],
    ["uses a process pool", "concurrent.futures.ProcessPoolExecutor(1).submit(direct, path).result()"],
  ])("does not reject an evaluator that %s", async (_, expression) => {
    const { seedScore, nodes } = await searchExternalTask(service, createTaskFiles(expression), [
      createValueProgram(4),
    ]);
    expect([seedScore, nodes[0].error, nodes[0].score]).toEqual([12, undefined, 18]);
  });

  test("still stops a candidate that reads the evaluator's files, from a copy too", async () => {
    const { nodes } = await searchExternalTask(service, createTaskFiles("copied(path, None)"), [
      createValueProgram('len(open("evaluator.py").read())'),
      createValueProgram('len(open("data/offset.txt").read())'),
    ]);
    for (const { error } of nodes) expect(error).toMatch(/^FileNotFoundError at candidate.py/);
  });
});

test("a program in another language keeps its suffix, and the model is told the language", async () => {
  const createSource = (value) => `echo ${value}\n`;
  const files = {
    "initial_program.sh": createSource(1),
    "evaluator.py": `import subprocess
def evaluate(path):
    assert path.endswith(".sh")
    return {"combined_score": int(subprocess.check_output(["sh", path]))}
`,
  };
  const { seedScore, scores, prompts } = await searchExternalTask(service, files, [createSource(7)]);
  expect([seedScore, ...scores]).toEqual([1, 7]);
  expect(prompts[0]).toContain("shell script");
});

test("children are assigned to the islands round-robin, and parents come from the same island", async () => {
  const files = { ...ECHO_TASK, "config.yaml": "database:\n  num_islands: 3\n  migration_interval: 99\n" };
  const { nodes } = await searchExternalTask(
    service,
    files,
    [1, 2, 3, 4, 5, 6, 7, 8, 9].map(createScoringProgram),
  );
  expect(nodes.map(({ island }) => island)).toEqual([0, 1, 2, 0, 1, 2, 0, 1, 2]);
  for (const { parentIndex, island } of nodes.slice(3))
    expect(nodes[parentIndex - 1]?.island ?? 0).toBe(island);
});

test("an evaluator may read its config and write beside itself, and what it prints reaches no model", async () => {
  const evaluator = `${LOADER}from pathlib import Path
def evaluate(path):
    here = Path(__file__).resolve().parent
    (here / "scratch.txt").write_text((here / "config.yaml").read_text())
    print("a hidden case")
    return load(path).value()
`;
  const files = { ...ECHO_TASK, "evaluator.py": evaluator, "config.yaml": "max_iterations: 3\n" };
  const { scores, prompts } = await searchExternalTask(service, files, [createScoringProgram(1)]);
  expect(scores).toEqual([1]);
  expect(prompts[0]).not.toContain("hidden case");
});
