// Prints the V8 CPU profiles beside this file as `FunctionSample` lines.
const { readdirSync, readFileSync, realpathSync } = require("node:fs");
const { basename, join } = require("node:path");
const { fileURLToPath } = require("node:url");

const ROOT = `${realpathSync(".")}/`;
const IGNORED_NAMES = ["(root)", "(idle)", "(program)"];

/** Returns a relative path and a line for the repository's own files, and otherwise only the file's name. */
function getLocation({ url, lineNumber }) {
  const path = url.startsWith("file:") ? fileURLToPath(url) : url;
  const isOwnFile = path.startsWith(ROOT) && !path.includes("/node_modules/");
  return isOwnFile ? `${path.slice(ROOT.length)}:${lineNumber + 1}` : basename(path);
}

function summarizeProfile({ nodes, samples, timeDeltas }) {
  const functions = new Map();
  const functionsById = new Map();
  const parentIds = new Map();
  for (const { id, callFrame, children = [] } of nodes) {
    for (const child of children) parentIds.set(child, id);
    if (IGNORED_NAMES.includes(callFrame.functionName)) continue;
    const sample = [callFrame.functionName || "(anonymous)", getLocation(callFrame), 0, 0, null];
    const key = sample.join(" ");
    if (!functions.has(key)) functions.set(key, sample);
    functionsById.set(id, functions.get(key));
  }
  const secondsById = new Map();
  for (const [index, id] of samples.entries())
    secondsById.set(id, (secondsById.get(id) ?? 0) + (timeDeltas[index + 1] ?? 0) / 1e6);
  for (const [leafId, seconds] of secondsById) {
    if (!functionsById.has(leafId)) continue;
    functionsById.get(leafId)[2] += seconds;
    // A recursive function counts once.
    const callers = new Set();
    for (let id = leafId; functionsById.has(id); id = parentIds.get(id)) callers.add(functionsById.get(id));
    for (const caller of callers) caller[3] += seconds;
  }
  return [...functions.values()];
}

for (const name of readdirSync(__dirname).filter((each) => each.endsWith(".cpuprofile"))) {
  const samples = summarizeProfile(JSON.parse(readFileSync(join(__dirname, name), "utf8")));
  // A process that ran none of the repository's code is a launcher, such as npm.
  if (samples.some(([, location]) => /:\d+$/.test(location)))
    for (const sample of samples) console.log(JSON.stringify(sample));
}
