import { cpSync, mkdtempSync, readdirSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { dirname, join, parse } from "node:path";
import { readSettings } from "../../src/config/settings.js";
import type { EventRecord } from "../../src/contract/events.js";
import { addDefaultPackages } from "../../src/domains/python-environment.js";
import { EnvironmentCache } from "../../src/sandbox/python/environments.js";
import { filterEvents } from "../search.js";
import {
  getBaselineScriptPath,
  getRunDirectory,
  measureCost,
  measureProcess,
  readLines,
  type Timed,
} from "./case.js";
import type { PreparedSearch } from "./search.js";

/** A source to score. A `proposal` follows a call of the model or the agent, and a `repeat` needs no build. */
export type BaselineEvaluation = [path: string, kind: "proposal" | "source" | "repeat"];

/**
 * Repeats a run's evaluations: one for each of `codeHashes`, whose scores come first in the result, one for each
 * confirmation, and those of minimization and verification.
 */
export function scoreBaseline(
  prepared: PreparedSearch,
  records: EventRecord[],
  codeHashes: string[],
): Promise<Timed<number[]>> {
  const { searchId } = filterEvents(records, "search_started")[0]!;
  const { candidateDir, journalPath } = getRunDirectory(prepared.dataDir, searchId);
  const namesByHash = new Map(readdirSync(candidateDir).map((name) => [`sha256:${parse(name).name}`, name]));
  const seedHash = filterEvents(records, "seeded")[0]!.codeHash;
  const {
    verification,
    minimization,
    front = [],
    bestNodeIndex,
  } = filterEvents(records, "search_finished")[0]!;
  const best = filterEvents(records, "expanded").find(({ nodeIndex }) => nodeIndex === bestNodeIndex);
  const bestHash = best?.codeHash ?? seedHash;
  // A judge's grades are marked as confirmed without a second grading.
  const confirmedHashes = readLines(journalPath)
    .filter((line) => !prepared.task.file.judge && line.includes('"confirmed":true'))
    .map((line): string => JSON.parse(line).codeHash);
  const verifiedHashes = front.some((point) => point.verification)
    ? front.filter((point) => point.verification).map((point) => point.codeHash)
    : (verification?.pairs ?? []).flatMap(() => [seedHash, bestHash]);
  const toEvaluation = (hash: string, kind: BaselineEvaluation[1]): BaselineEvaluation => [
    join(candidateDir, namesByHash.get(hash)!),
    kind,
  ];
  return scoreFiles(prepared, [
    ...codeHashes.map((hash) => toEvaluation(hash, hash === seedHash ? "source" : "proposal")),
    ...Array.from({ length: minimization?.evaluationCount ?? 0 }, () => toEvaluation(bestHash, "source")),
    ...[...confirmedHashes, ...verifiedHashes].map((hash) => toEvaluation(hash, "repeat")),
  ]);
}

/** Distributes `evaluations` among unsandboxed processes: bare/score.py or bare/score.mjs. */
export async function scoreFiles(
  {
    task: { directory, file },
    request,
    modelUrl,
    agent,
  }: Pick<PreparedSearch, "task" | "modelUrl"> & Partial<PreparedSearch>,
  evaluations: BaselineEvaluation[],
  processCount = availableParallelism(),
): Promise<Timed<number[]>> {
  const [program, script] = file.seed.endsWith(".py")
    ? [
        await resolvePythonPath(file.tests ? ["pytest"] : file.dataset ? addDefaultPackages([]) : []),
        "score.py",
      ]
    : [process.execPath, "score.mjs"];
  const batches = Map.groupBy(evaluations, (_, index) => index % processCount);
  const jobs = [...batches.values()].map((batch) => {
    const copy = mkdtempSync(join(dirname(directory), "floor-"));
    cpSync(directory, copy, { recursive: true });
    const job = {
      ...file,
      directory: copy,
      staged: request?.dataset_dir,
      modelUrl,
      agent,
      evaluations: batch,
    };
    writeFileSync(`${copy}.json`, JSON.stringify(job));
    return `${copy}.json`;
  });
  const env = { OPENBLAS_NUM_THREADS: "1" };
  const timed = await measureCost(() =>
    Promise.all(jobs.map((job) => measureProcess(program, [getBaselineScriptPath(script), job], env))),
  );
  const scores = timed.value.map(({ value }): number[] => JSON.parse(value.trim().split("\n").at(-1)!));
  return { ...timed, value: evaluations.map((_, index) => scores[index % processCount]!.shift()!) };
}

/** The interpreter that the product uses for these packages. */
export async function resolvePythonPath(packages: string[]): Promise<string> {
  const { python, envDir } = readSettings();
  const environments = new EnvironmentCache(python, envDir);
  const { bin } = await environments.get(packages);
  await environments[Symbol.asyncDispose]();
  return join(bin, "python");
}
