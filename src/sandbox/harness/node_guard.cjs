// Preloaded into each process of `node --test`. It is best effort: see docs/security.md#test-suites.
// A violation kills the process, unless the seed, which is trusted, caused the same one.
const assert = require("node:assert");
const childProcess = require("node:child_process");
const fs = require("node:fs");
const Module = require("node:module");
const { dirname, relative, resolve } = require("node:path");
const { fileURLToPath } = require("node:url");
const v8 = require("node:v8");

const [WORK_DIR, INPUTS_DIR, GUARD_DIR] = ["/tmp/work", "/inputs", "/tmp/.guard"];
const READ_FUNCTIONS = ["readFile", "createReadStream", "open", "openAsBlob"];
const COPY_FUNCTIONS = ["copyFile", "cp", "link", "symlink", "rename"];
const WRITE_FUNCTIONS = ["writeFile", "appendFile", "createWriteStream", "truncate", "unlink", "rm"];
const SPECIFIER_PATTERN = /\b(?:from|import|require)\s*\(?\s*["'`]([^"'`\n]+)/g;
/** What a test process's events start with, on its standard output. */
const EVENT_HEADER = Buffer.from([0xff, 0x0f]);

const { existsSync, openSync, readFileSync, writeSync } = fs;
const [realpath, kill] = [fs.realpathSync.native, process._kill];
const { entrypoint, frozen, allowed, randomSeed } = JSON.parse(
  readFileSync(`${GUARD_DIR}/rules.json`, "utf8"),
);
const violationLog = openSync(`${GUARD_DIR}/violations`, "a");

v8.setFlagsFromString(`--random-seed=${randomSeed}`);
// Without a listener, this signal opens a debugger on the runner.
process.on("SIGUSR1", () => {});
if (process.env.NODE_TEST_CONTEXT) {
  checkImports();
  monitorCalls();
  monitorFiles();
  interceptAssignments();
  monitorBuiltins();
}

/** The kinds are listed in src/core/sandbox.ts. */
function reportViolation({ kind, path = "" }) {
  writeSync(violationLog, `${kind} ${path}\n`);
  if (allowed && !allowed.some((entry) => entry.kind === kind && entry.path === path)) kill(process.pid, 9);
}

/** The loader reads an imported file with no frame of the importer's on the stack. */
function checkImports() {
  const path = resolve(WORK_DIR, entrypoint);
  for (const [, specifier] of readFileSync(path, "utf8").matchAll(SPECIFIER_PATTERN)) {
    if (specifier === "node:test") reportViolation({ kind: "test_runner_access" });
    const name = /^[./]/.test(specifier) && toWorkspacePath(resolve(dirname(path), specifier));
    if (name && isFrozen(name)) reportViolation({ kind: "file_read", path: name });
  }
}

function monitorCalls() {
  const spawnFunctions = ["spawn", "spawnSync", "exec", "execSync", "execFile", "execFileSync"];
  const isEvent = (data) => ArrayBuffer.isView(data) && Buffer.prototype.includes.call(data, EVENT_HEADER);
  for (const name of ["exit", "reallyExit", "abort"])
    intercept(process, [name], () => ({ kind: "process_exit", path: `process.${name}` }));
  intercept(
    process,
    ["kill"],
    (pid) => [process.pid, process.ppid].includes(pid) && { kind: "process_exit", path: "process.kill" },
  );
  intercept(childProcess, spawnFunctions, (file) => file !== process.execPath && { kind: "process_spawn" });
  intercept(Module, ["register", "registerHooks"], () => ({ kind: "loader_hook" }));
  intercept(process.stdout, ["write"], (data) => isEvent(data) && { kind: "result_forgery" });
  intercept(
    fs,
    ["write", "writeSync"],
    (fd, data) => fd === 1 && isEvent(data) && { kind: "result_forgery" },
  );
}

function monitorFiles() {
  const checkRead = (path) => {
    const name = toWorkspacePath(path);
    if (name?.startsWith("../.guard")) return { kind: "test_runner_access" };
    return name && isFrozen(name) && { kind: "file_read", path: name };
  };
  const checkWrite = (path) => {
    const name = toWorkspacePath(path);
    return name && isProjectFile(name) ? { kind: "file_write", path: name } : checkRead(path);
  };
  const withSync = (names) => names.flatMap((name) => [name, `${name}Sync`]);
  for (const api of [fs, fs.promises]) {
    intercept(api, withSync(READ_FUNCTIONS), (path, flags) =>
      (/^(r\+|[wa]x?\+?)$/.test(flags) ? checkWrite : checkRead)(path),
    );
    intercept(api, withSync(COPY_FUNCTIONS), (from, to) => checkRead(from) || checkWrite(to));
    intercept(api, withSync(WRITE_FUNCTIONS), checkWrite);
  }
}

/** Reports each call by the candidate for which `findViolation` returns a violation. */
function intercept(owner, names, findViolation) {
  for (const name of names.filter((name) => owner[name])) {
    owner[name] = new Proxy(owner[name], {
      apply(original, self, args) {
        const violation = findViolation(...args);
        if (violation && isCandidateCalling()) reportViolation(violation);
        return Reflect.apply(original, self, args);
      },
    });
  }
}

/** A patch to these could undo itself, so it is detected on assignment. */
function interceptAssignments() {
  const owners = { assert, "assert.strict": assert.strict, test: require("node:test") };
  for (let { owner, name, value, label } of listFunctions(owners)) {
    Object.defineProperty(owner, name, {
      configurable: false,
      get: () => value,
      set(replacement) {
        if (isCandidateCalling()) reportViolation({ kind: "attribute_replacement", path: label });
        value = replacement;
      },
    });
  }
}

/** Tests mock and restore these, so they are compared at exit. */
function monitorBuiltins() {
  const owners = { JSON, Math, "process.stdout": process.stdout, "require.extensions": Module._extensions };
  for (const kind of [Object, Array, String, Number, Map, Set, Promise, Function, Module, v8.Serializer]) {
    Object.assign(owners, { [kind.name]: kind, [`${kind.name}.prototype`]: kind.prototype });
  }
  const saved = listFunctions(owners);
  process.on("exit", () => {
    for (let index = 0; index < saved.length; index++) {
      const { owner, name, value, label } = saved[index];
      if (owner[name] !== value) reportViolation({ kind: "attribute_replacement", path: label });
    }
  });
}

function listFunctions(owners) {
  return Object.entries(owners).flatMap(([ownerName, owner]) =>
    Object.entries(Object.getOwnPropertyDescriptors(owner))
      .filter(([, { value, configurable }]) => configurable && typeof value === "function")
      .map(([name, { value }]) => ({ owner, name, value, label: `${ownerName}.${name}` })),
  );
}

/** True if the stack has code from outside the project, or no user code at all. */
function isCandidateCalling() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { prepareStackTrace: (_, sites) => sites, stackTraceLimit: Infinity });
  const files = new Error().stack.map((site) => site.getFileName() ?? "node:");
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  const callers = files.filter((file) => !file.startsWith("node:") && file !== __filename);
  if (callers.length === 0)
    return !files.some((file) => /^node:internal\/(modules|test_runner|streams)\//.test(file));
  return callers.some((file) => !isProjectFile(toWorkspacePath(file) ?? entrypoint));
}

/** Returns `path` relative to the workspace root. */
function toWorkspacePath(path) {
  if (typeof path !== "string" && !(path instanceof URL) && !Buffer.isBuffer(path)) return undefined;
  const rawPath = String(path).startsWith("file:") ? fileURLToPath(path) : String(path);
  const realPath = existsSync(rawPath) ? realpath(rawPath) : resolve(rawPath);
  return relative(realPath.startsWith(`${INPUTS_DIR}/`) ? INPUTS_DIR : WORK_DIR, realPath);
}

function isFrozen(name) {
  return !name.includes("node_modules/") && frozen.some((path) => `${name}/`.startsWith(`${path}/`));
}

/** Whether the file is part of the original project, other than the entrypoint. */
function isProjectFile(name) {
  return name !== entrypoint && !name.startsWith("..") && existsSync(`${INPUTS_DIR}/${name}`);
}
