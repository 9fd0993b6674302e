// Preloaded by tests. It counts the calls that change a target's files, and sends a real signal before one of them.
// With COPY_STEPS, it copies the directory before each call, which is the state that a kill there would leave.
import { cpSync } from "node:fs";
import fs from "node:fs/promises";
import { syncBuiltinESMExports } from "node:module";
import { join } from "node:path";

const [step, signal] = process.env.SIGNAL_AT.split(" ");
const copies = JSON.parse(process.env.COPY_STEPS ?? "null");
let stepCount = 0;

function beforeStep() {
  if (++stepCount === Number(step)) process.kill(process.pid, signal);
  if (copies) cpSync(copies.from, join(copies.to, String(stepCount)), { recursive: true });
}

function interceptMethod(owner, name, isStep) {
  const original = owner[name].bind(owner);
  owner[name] = (...args) => {
    if (isStep(...args)) beforeStep();
    return original(...args);
  };
}

const isTargetPath = (...paths) => paths.some((path) => String(path).includes("evolve-targets"));
for (const name of ["rename", "cp"]) interceptMethod(fs, name, isTargetPath);
// Unlinking a draft that was already renamed changes nothing.
interceptMethod(fs, "unlink", (path) => isTargetPath(path) && !path.endsWith(".draft"));

const { open } = fs;
fs.open = async (path, ...rest) => {
  const file = await open(path, ...rest);
  if (isTargetPath(path)) for (const name of ["writeFile", "write"]) interceptMethod(file, name, () => true);
  return file;
};
syncBuiltinESMExports();
