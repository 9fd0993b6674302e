import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { loadTask, openService } from "evolve-sidecar";
import { expect, test } from "vitest";
import { createTempDirectory } from "../support/service.js";
import { createCliFixture } from "./support.js";

const formatRows = (header, formatRow) =>
  `${header}\n${Array.from({ length: 64 }, (_, row) => `${formatRow(row)}\n`).join("")}`;

test("evolve predict trains on every row, keeps the input's ids and order, and overwrites only when forced", async () => {
  const { cwd, run } = createCliFixture({
    "task/evolve.yaml": "seed: seed.js\ndataset: { csv: data.csv, target: y }\n",
    "task/seed.js":
      "export const trainAndPredict = (train, rows) => rows.map((row) => train.length + row.x + (row.y ?? 0) + (row.id ?? 0));\n",
    "task/data.csv": formatRows("id,x,y", (row) => `${row},${row % 9}.5,${row}`),
    "new.csv": "y;x;id\n5;2,5;009\n;1,25;003\n7;2,5;009\n",
  });
  expect(await run("run task --tuner --no-probe --expansions 1")).toMatchObject({ code: 0 });
  expect(await run("predict new.csv")).toMatchObject({
    code: 0,
    stderr: expect.stringMatching(/trained on 64 rows/),
  });
  const path = join(cwd, "predictions.csv");
  const expected = "id,y\n009,66.5\n003,65.25\n009,66.5\n";
  expect(readFileSync(path, "utf8")).toBe(expected);

  writeFileSync(path, "earlier");
  expect(await run("predict new.csv")).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/exists; pass --force/),
  });
  expect(readFileSync(path, "utf8")).toBe("earlier");
  expect(await run("predict new.csv --force --out task/data.csv")).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/is an input/),
  });
  expect(await run("predict new.csv --force")).toMatchObject({ code: 0 });
  expect(readFileSync(path, "utf8")).toBe(expected);
});

test.each([
  [
    "f1",
    "seed.js",
    "export const trainAndPredict = (_, rows) => rows.map(({ x }) => (x > 1 ? 2 : 0));",
    "x > 1 ? 2 : 0",
    "Math.floor(x)",
    ["row", "kind"],
    [
      ["1", "Cat"],
      ["2", "Bird"],
    ],
  ],
  [
    "log_loss",
    "seed.py",
    "import csv\ndef train_and_predict(_, path):\n    return [[0.5 if k == 0 else 0.25 for k in range(3)] for row in csv.DictReader(open(path))]\n",
    "k == 0",
    'k == int(float(row["x"]))',
    ["row", "Bird", "Cat", "Dog"],
    [
      ["1", 0.25, 0.5, 0.25],
      ["2", 0.5, 0.25, 0.25],
    ],
  ],
])(
  "with %s, the library predicts classes by name with the run's result",
  async (metric, seed, code, from, to, columns, rows) => {
    const directory = createTempDirectory({
      "evolve.yaml": `seed: ${seed}\ndataset: { csv: data.csv, target: kind, metric: ${metric} }\nexpansions: 1\n`,
      [seed]: code,
      "data.csv": formatRows("x,kind", (row) => `${row % 3}.${row + 1}1,${["Bird", "Cat", "Dog"][row % 3]}`),
      "new.csv": "x\n1.5\n0.5\n",
    });
    await using service = openService({ dataDir: createTempDirectory() });
    await using task = await loadTask(directory);
    const search = service.search(task.request, {
      proposer: ({ parent }) => parent.source.replace(from, to),
    });
    await Array.fromAsync(search);
    const predictions = await service.predict(search.id, join(directory, "new.csv"));
    expect(predictions).toMatchObject({ nodeIndex: 1, trainingRowCount: 64, columns, rows });
  },
);
