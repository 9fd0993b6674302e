import { globSync } from "node:fs";
import { basename, dirname, extname, join } from "node:path";
import { type Static, type TSchema, Type } from "@sinclair/typebox";
import { RunRequest } from "../../contract/request.js";
import { RunOptions } from "../../contract/run-options.js";
import { omitUndefined } from "../../util/objects.js";
import { readTextFile } from "../read-text.js";
import {
  clampTimeout,
  EXTERNAL_TASK_CONTRACT,
  type ExternalTask,
  type ExternalTaskConfig,
  type ExternalTaskFiles,
  type ExternalTaskFlags,
  toPythonLiteral,
} from "./external-task.js";

/** ShinkaEvolve has no default timeout, but the sandbox requires one. */
const DEFAULT_TIMEOUT_SECONDS = 300;
const SPENDING_CAP_KEY = "max_api_costs";
/** The key with a literal value, in YAML or in Python, outside a comment. */
const SPENDING_CAP_PATTERN = /^[^#\n]*\bmax_api_costs["']? *[:=] *(\d+(?:\.\d+)?)/gm;

export function importShinkaTask(
  { seed, evaluator, config }: ExternalTaskFiles,
  { engine = "puct" }: ExternalTaskFlags,
): ExternalTask {
  // Each section has a short name and a long one.
  const consumeKey = <Schema extends TSchema>(
    section: string,
    key: string,
    schema: Schema,
  ): Static<Schema> | undefined =>
    config.consume(`${section}.${key}`, schema) ?? config.consume(`${section}_config.${key}`, schema);
  const extraArguments =
    consumeKey("job", "extra_cmd_args", Type.Record(Type.String(), Type.Unknown())) ?? {};
  const settings = {
    evaluator: basename(evaluator),
    arguments: Object.entries(extraArguments).flatMap(([name, value]) => [
      `--${name}`,
      formatPythonValue(value),
    ]),
  };
  const time = consumeKey("job", "time", Type.String({ pattern: "^\\d+:\\d+:\\d+$" }));
  const grid = engine === "openevolve" && {
    islands: consumeKey("db", "num_islands", RunOptions.properties.islands),
    archive_size: consumeKey("db", "archive_size", RunOptions.properties.archive_size),
    migration_interval: consumeKey("db", "migration_interval", RunOptions.properties.migration_interval),
  };
  const generationCount = consumeKey("evo", "num_generations", RunRequest.properties.expansions);
  const notes = /\bearly_stop_method\b/.test(readTextFile(evaluator))
    ? ["Ignored in run_shinka_eval: early_stop_method. A score is aggregated over all runs."]
    : [];
  return {
    notes,
    name: "ShinkaEvolve",
    contract: EXTERNAL_TASK_CONTRACT,
    script: `from peer_tasks.shinka_task import main\nmain(${toPythonLiteral(settings)}, globals())\n`,
    shim: { module: "shinka.core", package: "shinka-evolve" },
    plan: {
      engine,
      // The seed is generation 0.
      expansions: generationCount && Math.max(1, generationCount - 1),
      options: omitUndefined({
        ...grid,
        file_suffix: extname(seed),
        max_cents: readSpendingCap(config, dirname(evaluator), notes),
      }),
    },
    request: {
      statement: consumeKey("evo", "task_sys_msg", Type.String()),
      candidate_timeout_seconds: clampTimeout(
        time?.split(":").reduce((seconds, part) => seconds * 60 + Number(part), 0) ?? DEFAULT_TIMEOUT_SECONDS,
      ),
    },
  };
}

/** In cents. If `config` has no cap, the lowest in the launch scripts applies, and with no config, in the YAML files too. */
function readSpendingCap(config: ExternalTaskConfig, directory: string, notes: string[]): number | undefined {
  const caps = config.findKeys(SPENDING_CAP_KEY).map((key) => ({
    path: config.path!,
    dollars: config.consume(key, Type.Number({ exclusiveMinimum: 0 }))!,
  }));
  const patterns = caps.length > 0 ? [] : ["run_evo*.py", ...(config.path ? [] : ["shinka*.{yaml,yml}"])];
  for (const name of globSync(patterns, { cwd: directory }).sort()) {
    for (const [, dollars] of readTextFile(join(directory, name)).matchAll(SPENDING_CAP_PATTERN))
      caps.push({ path: name, dollars: Number(dollars) });
  }
  const [lowest] = caps.toSorted((a, b) => a.dollars - b.dollars);
  if (!lowest) return undefined;
  notes.push(
    `${SPENDING_CAP_KEY} in ${basename(lowest.path)} caps the run at $${lowest.dollars.toFixed(2)}, unless --max-cost is given.`,
  );
  return lowest.dollars * 100;
}

function formatPythonValue(value: unknown): string {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  return typeof value === "string" ? value : JSON.stringify(value);
}
