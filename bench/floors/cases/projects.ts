// The commands that act on a project. Each floor starts one Node process, as any command of the product must.
import { execSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { GainVerification } from "../../../src/contract/verification.js";
import { loadTask, openService } from "../../../src/service/library.js";
import { formatDecimal } from "../../report.js";
import { PROJECTS } from "../../repository/projects.js";
import { assertCount } from "../../scenario.js";
import { assertRunStatus } from "../../search.js";
import {
  assertContains,
  type CaseContext,
  type CostComparison,
  getBaselineScriptPath,
  getRunDirectory,
  measureEvolve,
  measureMedian,
  measureProcess,
  RUN_ID,
  type Timed,
} from "../case.js";
import {
  createGitRepository,
  createHashTableTask,
  formatImprovedSource,
  generateSourceFiles,
} from "../repository.js";

/** Commits `$PATCH` on a new branch, without the working tree or its index. */
const COMMIT_COMMAND = `export GIT_INDEX_FILE=.git/floor-index && git read-tree HEAD && git apply --cached $PATCH &&
  git branch floor $(git commit-tree -p HEAD -m Improve $(git write-tree))`;

export async function* measureInit({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  const fileCount = scaleCount(1000);
  const project = createGitRepository(directory, {
    ...PROJECTS.go.files,
    ...generateSourceFiles(fileCount, "go"),
  });
  const floor = await measureShell(project, "git ls-files -co --exclude-standard > evolve.list");
  const product = await measureEvolve(join(directory, "data"), "init", project);
  assertContains(product.value, "check_command: go test");
  yield { work: "`evolve init` in a project", size: `${formatDecimal(fileCount)} files`, product, floor };
}

/** A deterministic metric takes two measurements of each side. */
export async function* measureVerify({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  const [extraFileCount, patchPath] = [scaleCount(1000), join(directory, "change.patch")];
  const { directory: project, file } = createHashTableTask(directory, { extraFileCount });
  writeFileSync(join(project, file.seed), formatImprovedSource(1));
  execSync(`git diff > ${patchPath} && git checkout -q .`, { cwd: project });
  const product = await measureEvolve(
    join(directory, "data"),
    "verify",
    project,
    "--patch",
    patchPath,
    "--json",
  );
  const { seedValue, resultValue }: GainVerification = JSON.parse(
    product.value.slice(product.value.indexOf("{")),
  );
  const side = [file.build_command, file.check_command, file.eval_command, file.eval_command].join(" && ");
  const floor = await measureShell(project, `${side} && git apply ${patchPath} && ${side}`);
  for (const value of [seedValue, resultValue]) assertContains(floor.value, `probe_count: ${value}\n`);
  yield {
    work: "`evolve verify --patch`, in C",
    size: `${formatDecimal(extraFileCount)} files`,
    product,
    floor,
  };
}

/** The result changes a line in each of a tenth of the project's files. */
export async function* measureResults({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  const [changeCount, dataDir] = [scaleCount(20), join(directory, "data")];
  const sources = generateSourceFiles(10 * changeCount, "c");
  const project = createGitRepository(directory, sources);
  const changes = Object.entries(sources)
    .slice(0, changeCount)
    .map(([path, source]) => [path, source.replace("= 10", "= 1")]);
  await runOneProposal(project, dataDir, { ...sources, ...Object.fromEntries(changes) });
  const patchPath = join(directory, "result.patch");
  const measureCommand = (...args: string[]): Promise<Timed<string>> => measureEvolve(dataDir, ...args);
  const measureFloor = (command: string): Promise<Timed<string>> =>
    measureShell(project, `PATCH=${patchPath} && ${command}`, getRunDirectory(dataDir).journalPath);
  const runGit = (args: string): string => execSync(`git ${args}`, { cwd: project, encoding: "utf8" });

  const diff = await measureMedian(() => measureCommand("diff"));
  assertCount("changed files", diff.value.match(/^\+\+\+ /gm)!.length, changeCount);
  writeFileSync(patchPath, diff.value);
  const report = await measureMedian(() => measureCommand("report", "--format", "markdown"));
  assertContains(report.value, "improved");
  const branch = {
    product: await measureCommand("apply", "--branch", "product"),
    floor: await measureFloor(COMMIT_COMMAND),
  };
  const applyFloor = await measureFloor("git apply $PATCH");
  runGit("checkout -q .");
  const apply = { product: await measureCommand("apply"), floor: applyFloor };
  assertCount(
    "characters that differ from the floor's commit",
    runGit("diff floor").length + runGit("diff floor product").length,
    0,
  );
  const diffFloor = await measureMedian(() => measureFloor("git diff HEAD floor"));

  const pairs = {
    diff: { product: diff, floor: diffFloor },
    "report --format markdown": { product: report, floor: diffFloor },
    apply,
    "apply --branch": branch,
  };
  for (const [command, pair] of Object.entries(pairs))
    yield { work: `\`evolve ${command}\``, size: `${changeCount} changed files`, ...pair };
}

/** Stores a run that minimizes the size of the project's sources, and whose one candidate is `files`. */
async function runOneProposal(
  project: string,
  dataDir: string,
  files: Record<string, string>,
): Promise<void> {
  await using task = await loadTask(project, {
    ...{ sources: ["vendor"], evalCommand: "echo size: $(cat vendor/*/* | wc -c)" },
    ...{ metric: "size", direction: "minimize", expansions: 1, options: { minimal_patch: false } },
  });
  await using service = openService({ dataDir });
  const request = { ...task.request, search_id: RUN_ID };
  const records = await Array.fromAsync(service.search(request, { proposer: () => ({ files }) }));
  assertRunStatus(records, "succeeded");
}

/** Measures a Node process, which parses the journal if one is given, and then `command` in `project`. */
function measureShell(project: string, command: string, journalPath?: string): Promise<Timed<string>> {
  const nodeArgs = journalPath ? [getBaselineScriptPath("read.mjs"), journalPath] : ["-e", ""];
  return measureProcess("sh", [
    "-c",
    `cd "$0" && "$@" && ${command}`,
    project,
    process.execPath,
    ...nodeArgs,
  ]);
}
