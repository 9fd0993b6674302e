import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { PromoteRequest, type Promotion } from "../contract/targets.js";
import { validateInput } from "../contract/validate.js";
import type { PromoteInput } from "../core/service.js";
import type { PromotionContext } from "../releases/context.js";
import { promoteRun } from "../releases/promote.js";
import { readTargetState } from "../releases/targets/ledger.js";
import { RunDirectory } from "../storage/run-directory.js";
import { createTempDirectory } from "../util/files.js";

/**
 * Promotes a run. A first promotion copies the run's saved inputs. A run of version 0.1.0 has none, so if it came
 * from a task directory, that task is loaded again: its dataset was staged in a temporary directory.
 */
export async function promoteWithTask(
  context: PromotionContext,
  name: string,
  input: PromoteInput,
  taskDirectory: string | undefined,
): Promise<Promotion> {
  const { runs, targets } = context;
  const promotion = validateInput(PromoteRequest, input);
  const promote = (request: object | undefined, omit: string[]): Promise<Promotion> =>
    promoteRun({ ...context, local: { ...context.local, omit } }, name, { ...promotion, request });
  if (promotion.request || (await readTargetState(targets.getDirectory(name))).terms)
    return promote(promotion.request, []);

  const { taskFiles } = await runs.reader.getSummary(promotion.search_id);
  const { seed, omit = [], outputs = [], imported } = taskFiles ?? {};
  const directory = new RunDirectory(runs.settings, promotion.search_id);
  const stored = directory.loadRequest();
  const { savedInputs } = directory;
  if (stored && savedInputs.readManifest() && (await savedInputs.repair(stored.workspace_dir)).length === 0) {
    const { dataset_bundle: _dataset, workspace_bundle: _workspace, ...rest } = stored;
    // Each scoring mode reads only one of the two.
    return promote({ ...rest, dataset_dir: savedInputs.directory, workspace_dir: savedInputs.directory }, []);
  }
  // The paths of a run that uploaded its inputs are on another machine.
  const isUploaded = stored?.dataset_bundle ?? stored?.workspace_bundle;
  const location = taskDirectory ?? (seed && !imported && !isUploaded && findTaskDirectory(seed));
  if (!location) return promote(undefined, isUploaded ? [] : [...omit, ...outputs]);
  await using scratch = await createTempDirectory();
  const task = await (await import("../tasks/task.js")).loadTask(location, scratch.path, {}, async () => ({
    taskFiles,
  }));
  const { dataset_dir, workspace_dir } = task.request;
  const inputs = { dataset_dir, workspace_dir, dataset_bundle: undefined, workspace_bundle: undefined };
  const request = stored ? { ...stored, ...inputs } : { ...task.request, options: task.plan.options };
  return await promote(request, [...task.omit, ...outputs]);
}

export function findTaskDirectory(path: string): string | undefined {
  const directory = dirname(path);
  if (existsSync(join(directory, "evolve.yaml"))) return directory;
  return directory === path ? undefined : findTaskDirectory(directory);
}
