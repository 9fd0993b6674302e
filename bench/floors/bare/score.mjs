// Scores candidates in this process, with no sandbox, and prints the scores. Model responses are discarded.
import { execSync, spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";

const readText = (path) => readFileSync(path, "utf8");
const task = JSON.parse(readText(process.argv[2]));
process.chdir(task.directory);
const shards = Array.from({ length: task.split.gate }, (_, index) => index);
const SCORER_FACTORIES = {
  evaluator: createScriptScorer,
  dataset: createDatasetScorer,
  tests: createSuiteScorer,
  judge: createJudgeScorer,
  sources: createRepositoryScorer,
};
const score = Object.entries(SCORER_FACTORIES).find(([key]) => key in task)[1]();

const scores = [];
let nextIndex = 0;
async function runWorker() {
  for (let index = nextIndex++; index < task.evaluations.length; index = nextIndex++) {
    const [path, kind] = task.evaluations[index];
    const code = readText(path);
    if (kind === "proposal" && task.modelUrl) await callModel(code);
    if (kind === "proposal" && task.agent) execSync(task.agent);
    scores[index] = await score(code, kind);
  }
}
await Promise.all([runWorker(), runWorker()]);
console.log(JSON.stringify(scores));

function createScriptScorer() {
  const { evaluate } = loadModule(readText(task.evaluator));
  return (code) => evaluate(loadModule(code), shards).metrics.score;
}

/** Each candidate gets a copy of the rows, since it may mutate them. */
function createDatasetScorer() {
  const train = readRows("train.csv");
  const test = shards.flatMap((shard) => readRows(`${shard}/test.csv`));
  const truth = shards.flatMap((shard) => JSON.parse(readText(`${task.staged}/${shard}/truth.json`)));
  const copyRows = (rows) => rows.map((row) => ({ ...row }));
  return (code) => {
    const predictions = loadModule(code).trainAndPredict(copyRows(train), copyRows(test));
    return -Math.sqrt(computeMean(truth.map((y, row) => (y - predictions[row]) ** 2)));
  };
}

function createSuiteScorer() {
  return (code) => {
    writeFileSync(task.seed, code);
    const { stdout } = spawnSync(process.execPath, ["--test", "--test-reporter=tap"], { encoding: "utf8" });
    return /^# pass (\d+)/m.exec(stdout)[1] / /^# tests (\d+)/m.exec(stdout)[1];
  };
}

/** Edits in place and builds incrementally. */
function createRepositoryScorer() {
  let isBuilt = false;
  return (code, kind) => {
    if (kind !== "repeat" || !isBuilt) {
      writeFileSync(task.seed, code);
      execSync(`${task.build_command} && ${task.check_command}`);
      isBuilt = true;
    }
    return -/\d+/.exec(execSync(task.eval_command))[0];
  };
}

function createJudgeScorer() {
  const promptPrefix = `You grade a candidate.\n${readText(task.judge.rubric)}\n${readText(task.judge.source)}\n`;
  return async (code) =>
    computeMean(await Promise.all(shards.map(async () => (await callModel(promptPrefix + code)) / 10)));
}

/** A function is much cheaper to compile than a module. */
function loadModule(source) {
  const code = task.seed.endsWith(".ts")
    ? createRequire(import.meta.url)("sucrase").transform(source, {
        transforms: ["typescript"],
        disableESTransforms: true,
      }).code
    : source;
  const name = /export (?:default )?function (\w+)/.exec(code)[1];
  return new Function(`"use strict"; ${code.replace(/export (default )?/, "")}\nreturn { ${name} };`)();
}

function readRows(name) {
  const [header, ...lines] = readText(`${task.staged}/${name}`).trim().split("\n");
  const columns = header.split(",");
  return lines.map((line) => {
    const row = {};
    for (const [index, cell] of line.split(",").entries())
      row[columns[index]] = Number.isNaN(+cell) ? cell : +cell;
    return row;
  });
}

async function callModel(content) {
  const response = await new Promise((resolve) => {
    const body = JSON.stringify({ messages: [{ role: "user", content }] });
    request(`${task.modelUrl}/chat/completions`, { method: "POST" }, resolve).end(body);
  });
  const body = await text(response);
  if (!body.startsWith("data: ")) return JSON.parse(body).choices[0].message.content;
  const events = body.split("\n\n").filter((event) => event.startsWith("data: {"));
  return events.map((event) => JSON.parse(event.slice("data: ".length)).choices[0].delta.content).join("");
}

function computeMean(values) {
  return values.reduce((sum, value) => sum + value) / values.length;
}
