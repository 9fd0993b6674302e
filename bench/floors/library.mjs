// A caller of the library. `search REQUEST DATA_DIR` prints a run's events, and `load TASK` a task's dataset manifest.
import { readFileSync } from "node:fs";
import { loadTask, search } from "evolve-sidecar";

const [action, path, dataDir] = process.argv.slice(2);
if (action === "load") {
  await using task = await loadTask(path);
  console.log(readFileSync(`${task.request.dataset_dir}/manifest.json`, "utf8"));
} else {
  for await (const batch of search(JSON.parse(readFileSync(path, "utf8")), { dataDir }).batches())
    console.log(batch.map((record) => JSON.stringify(record)).join("\n"));
}
