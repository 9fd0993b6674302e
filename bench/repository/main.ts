/**
 * Compares `evolve run` on a repository with a plain loop, which edits in place, builds incrementally and has no
 * isolation. Run `npx tsx bench/repository/main.ts [NAME...]` after a build. A name is a language, `parallel` or `size`.
 */
import { execFile } from "node:child_process";
import { randomInt } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { mean, median } from "jstat";
import { writeFiles } from "../../src/sandbox/command/layers.js";
import { type ModelResponder, withMockModel } from "../model.js";
import { spawnProcess, withTempDirectory } from "../processes.js";
import { formatDecimal, renderTable } from "../report.js";
import { filterEvents } from "../search.js";
import { CLI_PATH } from "../service.js";
import { PROJECTS, type Project, SEARCH_PATH } from "./projects.js";

const CANDIDATE_COUNT = 12;
const PARALLEL_CANDIDATE_COUNT = 60;
const PARALLEL_WORKER_COUNT = 4;
const METRIC_LABELS = { probe_count: "untimed", wall_time: "timed" };

type Row = [work: string, measurement: string, baseline: string, target: string, isTargetMet: boolean];

interface SearchSettings {
  metric: keyof typeof METRIC_LABELS;
  candidateCount: number;
  workerCount: number;
  /** Files that no command reads. */
  extraFileCount?: number;
}

const execFileAsync = promisify(execFile);
let sourceCount = 0;

/** Each source is new, even to Go's build cache. Lengths alternate, since Python's cache compares size and seconds. */
function createSource(project: Project): string {
  return project.formatSource((sourceCount++ % 2 ? 1e9 : 1e8) + 2 * randomInt(4e8) + 1);
}

async function runShell(command: string, cwd: string): Promise<void> {
  await execFileAsync("/bin/sh", ["-c", command], { cwd, env: { ...process.env, PATH: SEARCH_PATH } });
}

async function writeProject(project: Project, directory: string, extraFileCount = 0): Promise<void> {
  const extraFiles = Array.from({ length: extraFileCount }, (_, index): [string, string] => [
    `vendor/${Math.floor(index / 100)}/${index}.c`,
    `int value_${index};\n`.repeat(64),
  ]);
  const files = { ...project.files, [project.sourcePath]: createSource(project) };
  writeFiles(directory, [...Object.entries(files), ...extraFiles]);
  await runShell("git init -q", directory);
}

/** Calls `use` with a function that runs one candidate in a warm copy of `project`, and returns its milliseconds. */
function withPlainLoop<T>(
  project: Project,
  use: (runCandidate: () => Promise<number>) => Promise<T>,
): Promise<T> {
  return withTempDirectory(async (directory) => {
    const runCandidate = async (): Promise<number> => {
      const start = performance.now();
      writeFileSync(join(directory, project.sourcePath), createSource(project));
      for (const command of Object.values(project.commands)) await runShell(command, directory);
      return performance.now() - start;
    };
    await writeProject(project, directory);
    await runCandidate();
    return use(runCandidate);
  });
}

/**
 * Returns the milliseconds before the first model call, and from each response to the next call. The search is
 * stopped once `candidateCount` candidates are complete, so its final verification is not measured.
 * @param beforeResponse Runs while the search waits for the model.
 */
function measureSearch(
  project: Project,
  { metric, candidateCount, workerCount, extraFileCount }: SearchSettings,
  beforeResponse?: () => Promise<unknown>,
): Promise<{ startupMs: number; intervalsMs: number[] }> {
  return withTempDirectory(async (root) => {
    const directory = join(root, "project");
    await writeProject(project, directory, extraFileCount);
    const task = {
      sources: [project.sourcePath],
      ...Object.fromEntries(
        Object.entries(project.commands).map(([name, text]) => [`${name}_command`, text]),
      ),
      metric,
      direction: "minimize",
      expansions: 2 * candidateCount,
      workers: workerCount,
      // Each candidate then takes exactly one model call.
      options: { drafts: 0, ideas: 0, tune_time_ratio: 0, repair_attempts: 0 },
    };
    writeFileSync(join(directory, "evolve.yaml"), JSON.stringify(task));
    const completion = Promise.withResolvers<true>();
    const intervalsMs: number[] = [];
    let intervalStart = 0;
    const respond: ModelResponder = async (serial) => {
      intervalsMs.push(performance.now() - intervalStart);
      if (serial === candidateCount + workerCount) completion.resolve(true);
      else await beforeResponse?.();
      intervalStart = performance.now();
      return `Change the multiplier.\n\n${project.sourcePath}\n\`\`\`\n${createSource(project)}\`\`\``;
    };
    return withMockModel(respond, async ({ baseUrl }) => {
      const args = [CLI_PATH, "run", directory, "--model", "scripted", "--base-url", baseUrl, "--json"];
      const env = { SCIENCE_AGENT_DATA_DIR: join(root, "data"), PATH: SEARCH_PATH, TMPDIR: root };
      intervalStart = performance.now();
      const child = spawnProcess(process.execPath, args, root, env);
      const isComplete = (await Promise.race([completion.promise, child.exited])) === true;
      const [startupMs = 0, ...candidateIntervalsMs] = intervalsMs;
      await child.stop();
      const output = child.readOutput();
      const records = output.split("\n").flatMap((line) => (line.startsWith("{") ? JSON.parse(line) : []));
      const validCount = filterEvents(records, "expanded").filter(({ valid }) => valid).length;
      if (!isComplete || validCount < candidateCount)
        throw new Error(
          `expected ${candidateCount} valid candidates, found ${validCount}:\n${output.slice(-3000)}`,
        );
      return { startupMs, intervalsMs: candidateIntervalsMs };
    });
  });
}

/** A timed metric also pays for repeated measurements and profiles, which the plain loop does not take. */
function measureLanguage(name: string, project: Project): Promise<Row[]> {
  return withPlainLoop(project, async (runCandidate) => {
    const rows: Row[] = [];
    for (const metric of ["probe_count", "wall_time"] as const) {
      const loopTimesMs: number[] = [];
      const settings = { metric, candidateCount: CANDIDATE_COUNT, workerCount: 1 };
      const { intervalsMs } = await measureSearch(project, settings, async () =>
        loopTimesMs.push(await runCandidate()),
      );
      const limitMs = 1.1 * mean(loopTimesMs) + 20;
      rows.push([
        `Time per candidate: ${name}, ${METRIC_LABELS[metric]}`,
        formatTimes(intervalsMs),
        formatTimes(loopTimesMs),
        `mean ≤ ${formatDecimal(limitMs)} ms`,
        mean(intervalsMs) <= limitMs,
      ]);
    }
    return rows;
  });
}

/** The plain loop runs half of its candidates before the search, and half after. */
function measureParallelism(): Promise<Row[]> {
  return withPlainLoop(PROJECTS.c, async (runCandidate) => {
    const loopTimesMs: number[] = [];
    const runLoopHalf = async (): Promise<void> => {
      for (let index = 0; index < PARALLEL_CANDIDATE_COUNT / 2; index++)
        loopTimesMs.push(await runCandidate());
    };
    await runLoopHalf();
    const { intervalsMs } = await measureSearch(PROJECTS.c, {
      metric: "probe_count",
      candidateCount: PARALLEL_CANDIDATE_COUNT,
      workerCount: PARALLEL_WORKER_COUNT,
    });
    await runLoopHalf();
    const rate = (1000 * PARALLEL_CANDIDATE_COUNT) / intervalsMs.reduce((sum, each) => sum + each);
    const loopRate = 1000 / mean(loopTimesMs);
    const measurement = `${formatDecimal(rate, 1)} (${formatDecimal(rate / loopRate, 2)}×)`;
    return [
      [
        "Candidates per second: c, untimed",
        measurement,
        formatDecimal(loopRate, 1),
        "≥ 1.7×",
        rate >= 1.7 * loopRate,
      ],
    ];
  });
}

async function measureProjectSize(): Promise<Row[]> {
  const measureSize = (fileCount: number): ReturnType<typeof measureSearch> =>
    measureSearch(PROJECTS.c, {
      metric: "probe_count",
      candidateCount: 2 * CANDIDATE_COUNT,
      workerCount: 1,
      extraFileCount: fileCount - Object.keys(PROJECTS.c.files).length - 2,
    });
  const [small, large] = [await measureSize(50), await measureSize(50_000)];
  return [
    [
      "Time per candidate: 50,000 files against 50",
      formatTimes(large.intervalsMs),
      formatTimes(small.intervalsMs),
      "mean within 10%",
      mean(large.intervalsMs) <= 1.1 * mean(small.intervalsMs),
    ],
    [
      "Until the first model call: 50,000 files against 50",
      `${formatDecimal(large.startupMs)} ms`,
      `${formatDecimal(small.startupMs)} ms`,
      "< 5,000 ms",
      large.startupMs < 5000,
    ],
  ];
}

function formatTimes(timesMs: number[]): string {
  return `${formatDecimal(mean(timesMs))} ms (median ${formatDecimal(median(timesMs))})`;
}

const scenarios = new Map<string, () => Promise<Row[]>>([
  ...Object.entries(PROJECTS).map(([name, project]) => [name, () => measureLanguage(name, project)] as const),
  ["parallel", measureParallelism],
  ["size", measureProjectSize],
]);
const rows: string[][] = [];
for (const name of process.argv.length > 2 ? process.argv.slice(2) : scenarios.keys()) {
  const measureScenario = scenarios.get(name);
  if (!measureScenario)
    throw new Error(`NAME is ${name}; expected one of ${[...scenarios.keys()].join(", ")}.`);
  console.error(name);
  for (const [work, measurement, baseline, target, isTargetMet] of await measureScenario()) {
    console.error(`  ${work}: ${measurement}, baseline ${baseline}`);
    rows.push([work, measurement, baseline, target, isTargetMet ? "met" : "**missed**"]);
  }
}
console.log(renderTable(["Work", "Figure", "Baseline", "Target", "Result"], rows, 1));
