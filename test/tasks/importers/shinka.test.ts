import { expect, test } from "vitest";
import { useService } from "../../support/service.js";
import { createValueProgram, LOADER, searchExternalTask } from "../importers-support.js";

const service = useService();
const ARGUMENTS = `import argparse, json, os, sys
parser = argparse.ArgumentParser()
for name in ("--program_path", "--results_dir", "--factor"):
    parser.add_argument(name, default="1")
args = parser.parse_args()
`;
const PLAIN = {
  "initial.py": createValueProgram(-5),
  "evaluate.py": `${LOADER}${ARGUMENTS}
def main():
    print("private: SECRET-7", flush=True)
    print("private: SECRET-7", file=sys.stderr, flush=True)
    value = load(args.program_path).value() * int(args.factor)
    metrics = {"combined_score": value, "public": {"shown": 0.5}, "private": {"held": "SECRET-7"}, "text_feedback": "go up"}
    verdict = {"correct": value != 0, "error": None if value else "zero is wrong"}
    for name, content in (("metrics", metrics), ("correct", verdict)):
        with open(os.path.join(args.results_dir, name + ".json"), "w") as file:
            json.dump(content, file)
if __name__ == "__main__":
    sys.exit(main())
`,
};

test.each(["puct", "openevolve"])(
  "scores by the two files, and never shows what is private (%s)",
  async (engine) => {
    const config = "evo:\n  task_sys_msg: Raise it.\njob_config:\n    extra_cmd_args: {factor: 2}\n";
    const expressions = [-1, 0, 'float("nan")', "1 / 0", "exit(0)", -3];
    const { seedScore, scores, nodes, prompts, records } = await searchExternalTask(
      service,
      { ...PLAIN, "shinka.yaml": config },
      expressions.map(createValueProgram),
      { engine },
    );
    expect([seedScore, ...scores]).toEqual([-10, -2, null, null, null, null, -6]);
    expect(nodes[1].error).toContain("zero is wrong");

    for (const text of ["Raise it.", "shown: 0.5", "go up"]) expect(prompts[0]).toContain(text);
    expect(JSON.stringify([prompts, records])).not.toContain("SECRET-7");
  },
);

test("an evaluator that uses run_shinka_eval needs no package", async () => {
  const createSource = (expression) => `def run(seed):\n    return ${expression}\n`;
  const files = {
    "initial.py": createSource("seed"),
    "evaluate.py": `${ARGUMENTS}from shinka.core import run_shinka_eval
run_shinka_eval(
    program_path=args.program_path, results_dir=args.results_dir, experiment_fn_name="run", num_runs=3,
    validate_fn=lambda result: (result < 10, "too large"),
    aggregate_metrics_fn=lambda results: {"combined_score": sum(results), "extra_data": object()},
)
`,
  };
  const { seedScore, scores, nodes } = await searchExternalTask(
    service,
    files,
    ["seed * 2", "seed * 4", "1 / 0"].map(createSource),
  );
  expect([seedScore, ...scores]).toEqual([6, 12, null, null]);
  expect(nodes[1].error).toContain("too large");
  expect(nodes[2].error).toContain("ZeroDivisionError");
});

test("an evaluator that writes nothing fails the run with a specific error", async () => {
  const { log } = await searchExternalTask(service, { ...PLAIN, "evaluate.py": "pass\n" }, [
    createValueProgram(1),
  ]);
  expect(log).toContain("evaluate.py returned, and left no readable correct.json");
});
