import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { listDescendants, startServiceProcess } from "../support/process.js";
import { createScriptRequest } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, readStream, startMockModel } from "../support/service.js";

// A surplus isolate process is closed after up to 60 s of idle time.
const POLL_OPTIONS = { timeout: 90_000 };
const createTunerRequest = (language, fields) =>
  createScriptRequest(language, { ...fields, options: { proposer: "tuner" } });

test("50 runs share the slots evenly, however many workers each asks for", async () => {
  const server = await startServiceProcess({ dataDir: createTempDirectory() });
  const script = `import time\ntime.sleep(0.01)\n${createScriptRequest("python").script}`;
  const { llm } = await startMockModel(({ index }) =>
    formatFencedResponse(`def value(cases):\n    return ${index}\n`),
  );
  const createRequest = (index) =>
    createScriptRequest("python", { script, llm, expansions: 12, workers: index % 2 ? 12 : 2 });
  const runs = await Promise.all(Array.from({ length: 50 }, (_, index) => server.run(createRequest(index))));

  const commits = runs.flatMap(({ records }, run) =>
    records.filter(({ event }) => event.type === "expanded").map(({ createdAt }) => ({ run, createdAt })),
  );
  const firstHalf = commits.toSorted((a, b) => a.createdAt.localeCompare(b.createdAt)).slice(0, 300);
  const greedyShare = firstHalf.filter(({ run }) => run % 2).length / 300;
  expect(runs.map(({ finished }) => finished.status)).toEqual(runs.map(() => "succeeded"));
  expect(new Set(firstHalf.map(({ run }) => run)).size).toBe(50);
  expect(greedyShare).toBeLessThan(0.6);
}, 180_000);

test("1,000 short runs leave no process, descriptor or temporary file", async () => {
  const [dataDir, temporary, workspace_dir] = [
    createTempDirectory(),
    createTempDirectory(),
    createTempDirectory({ "notes.txt": "x" }),
  ];
  const server = await startServiceProcess({ dataDir, env: { TMPDIR: temporary } });
  const { pid } = server.child;
  const runMany = (count) =>
    Promise.all(
      ["python", "python", "javascript", "javascript"].map(async (language) => {
        for (let index = 0; index < count / 4; index++) {
          const { finished } = await readStream(
            await server.post("/runs", createTunerRequest(language, { expansions: 1, workspace_dir })),
          );
          expect(finished.status).toBe("succeeded");
        }
      }),
    );
  // The client's connection pool varies in size, so the limits have a margin.
  const countResources = () => {
    const tree = [pid, ...listDescendants(pid)];
    const files = readdirSync(`/proc/${pid}/fd`).length;
    return { processes: tree.length, files };
  };
  await runMany(40);
  const baseline = countResources();
  await runMany(1000);
  await expect
    .poll(() => countResources().processes, POLL_OPTIONS)
    .toBeLessThanOrEqual(baseline.processes + 2);
  await expect.poll(() => countResources().files, POLL_OPTIONS).toBeLessThanOrEqual(baseline.files + 4);
  // A run's stored inputs are permanent; the copies in evolve-inputs are not.
  const listLeftovers = () =>
    readdirSync(dataDir, { recursive: true }).filter((path) =>
      /lock$|^evolve-inputs\/.*notes\.txt$/.test(path),
    );
  await expect.poll(listLeftovers, POLL_OPTIONS).toEqual([]);
  expect(readdirSync(temporary)).toEqual([]);
  expect((await server.get("/health")).running).toBe("0");
}, 400_000);
