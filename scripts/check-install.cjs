// Fails unless node_modules matches the lock file and the isolate addon runs on this Node.
// It is plain JavaScript because it runs before anything is installed.
const locked = require("../package-lock.json").packages;
const installed = require("../node_modules/.package-lock.json").packages;

for (const [path, { version, optional }] of Object.entries(locked)) {
  const found = installed[path]?.version;
  if (path === "" || found === version || (optional && !found)) continue;
  console.error(`${path} should be at ${version}, but is ${found ?? "missing"}.`);
  process.exit(1);
}

try {
  const { Isolate } = require("isolated-vm");
  new Isolate().dispose();
} catch (error) {
  console.error(`isolated-vm doesn't load on Node ${process.versions.node}: ${error.message.split("\n")[0]}`);
  process.exit(1);
}
