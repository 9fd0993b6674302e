import { existsSync, readdirSync } from "node:fs";
import { basename, dirname, extname, join, resolve } from "node:path";
import { DEFAULT_IMPORTED_METRIC, MAXIMIZED_METRIC_NAMES } from "../../domains/imported-metrics.js";
import { readModuleDocstring } from "../../languages/python-docstring.js";
import { isDirectory } from "../../util/paths.js";
import { truncateMiddle } from "../../util/text.js";
import { readTextFile, readYamlText } from "../read-text.js";
import type { SearchTask } from "../task.js";
import {
  type ExternalTask,
  ExternalTaskConfig,
  type ExternalTaskFiles,
  type ExternalTaskFlags,
  toPythonLiteral,
} from "./external-task.js";
import { importOpenEvolveTask } from "./openevolve.js";
import { resolveDependencies } from "./packages.js";
import { parsePyYaml } from "./pyyaml.js";
import { importShinkaTask } from "./shinka.js";
import { formatWorkspaceScript } from "./workspace.js";

interface ExternalTaskFormat {
  seed: RegExp;
  evaluator: string;
  config: RegExp;
  importTask(files: ExternalTaskFiles, flags: ExternalTaskFlags): ExternalTask;
}

const OPENEVOLVE: ExternalTaskFormat = {
  seed: /^initial_program\.\w+$/,
  evaluator: "evaluator.py",
  config: /^config\.ya?ml$/,
  importTask: importOpenEvolveTask,
};
const SHINKA: ExternalTaskFormat = {
  seed: /^initial\.\w+$/,
  evaluator: "evaluate.py",
  config: /^(shinka|config)\.ya?ml$/,
  importTask: importShinkaTask,
};
const CONFIG_FILE_PATTERN = /^(config|shinka).*\.ya?ml$/;
const OPENEVOLVE_OUTPUT_DIRECTORY = "openevolve_output";
const MAX_DOCSTRING_LENGTH = 4000;
const CASES_VARIABLE = "SCIENCE_AGENT_SHARDS";

/** Imports an OpenEvolve or ShinkaEvolve task. Returns undefined if `location` is in neither format. */
export function loadExternalTask(location: string, flags: ExternalTaskFlags): SearchTask | undefined {
  if (flags.evaluator) {
    const evaluator = resolve(flags.evaluator);
    const isShinkaEvaluator =
      /--results_dir/.test(readTextFile(evaluator)) && basename(evaluator) === SHINKA.evaluator;
    return buildTask(isShinkaEvaluator ? SHINKA : OPENEVOLVE, resolve(location), evaluator, flags);
  }
  if (!isDirectory(location)) return undefined;
  const names = readdirSync(location).sort();
  for (const format of [OPENEVOLVE, SHINKA]) {
    const seeds = names.filter((name) => format.seed.test(name));
    if (seeds.length === 0 || !names.includes(format.evaluator)) continue;
    const seed = seeds.length === 1 ? seeds[0] : seeds.find((name) => name.endsWith(".py"));
    if (!seed) throw new Error(`${location} has ${seeds.join(" and ")}: name one, then ${format.evaluator}.`);
    const configName = names.find((name) => format.config.test(name));
    const config = flags.config ?? (configName && join(location, configName));
    return buildTask(format, resolve(location, seed), resolve(location, format.evaluator), {
      ...flags,
      config,
    });
  }
  return undefined;
}

function buildTask(
  format: ExternalTaskFormat,
  seed: string,
  evaluator: string,
  flags: ExternalTaskFlags,
): SearchTask {
  const directory = dirname(evaluator);
  const { metric = DEFAULT_IMPORTED_METRIC, direction = "maximize" } = flags;
  if (!flags.direction && !MAXIMIZED_METRIC_NAMES.includes(metric))
    throw new Error(
      `--metric ${metric} needs its direction: add --direction maximize or --direction minimize.`,
    );
  const criterion = { id: metric, direction, normalize: { kind: "raw" } };
  const config = new ExternalTaskConfig(flags.config && resolve(flags.config));
  const imported = format.importTask({ seed, evaluator, config }, flags);
  const code = readTextFile(seed);
  const entrySources = [readTextFile(evaluator), ...(extname(seed) === ".py" ? [code] : [])];
  const { workspace, requirements, notes } = resolveDependencies(directory, entrySources, imported.shim);
  const { sources } = workspace;
  notes.push(...imported.notes);

  const { split } = flags;
  // Otherwise the held-out score would be computed on the cases that the search used.
  if (split && !sources.some((source) => source.includes(CASES_VARIABLE)))
    throw new Error(
      `--split needs an evaluator that picks its cases by the ids in the variable ${CASES_VARIABLE}, and ${basename(evaluator)} doesn't read it. See docs/migrating.md.`,
    );

  if (flags.evaluator && existsSync(join(directory, "evolve.yaml")))
    notes.push(
      "The evolve.yaml beside the evaluator is not read. To run that task, pass only its directory.",
    );
  const ignored = config.listIgnoredKeys();
  if (ignored.length > 0) notes.push(`Ignored in ${basename(config.path!)}: ${ignored.join(", ")}.`);
  const docstring = truncateMiddle(readModuleDocstring(entrySources[0]!), MAX_DOCSTRING_LENGTH);
  if (!imported.request.statement)
    notes.push(
      `No config describes the task, so the model receives only the program${docstring && " and the evaluator's docstring"}.`,
    );
  // A config may contain an API key, so the sandbox gets a redacted copy, and only if the task's code names it.
  const configs = readdirSync(directory).flatMap((name) =>
    CONFIG_FILE_PATTERN.test(name) ? join(directory, name) : [],
  );
  const omit = [...configs, ...(config.path ? [config.path] : [])];
  const copies = omit
    .filter(
      (path) => dirname(path) === directory && sources.some((source) => source.includes(basename(path))),
    )
    .map((path) => [basename(path), redactApiKeys(path)]);
  const copyScript = `from peer_tasks.common import write_files\nwrite_files(${toPythonLiteral(Object.fromEntries(copies))})\n`;
  return {
    name: basename(directory),
    extension: extname(seed),
    importer: { name: imported.name, notes },
    plan: { ...imported.plan, options: { ...imported.plan.options, requirements } },
    models: imported.models,
    minimizedMetric: direction === "minimize" ? metric : undefined,
    hasTestSplit: Boolean(split?.testShards),
    sources: [seed, evaluator, ...omit],
    omit: [...omit, ...workspace.omit, join(directory, OPENEVOLVE_OUTPUT_DIRECTORY)],
    request: {
      ...imported.request,
      evaluator_description:
        [docstring, imported.request.evaluator_description].filter(Boolean).join("\n") || undefined,
      baseline_code: code,
      script: `"""${imported.contract}"""\n${formatWorkspaceScript(workspace, directory)}${copies.length > 0 ? copyScript : ""}${imported.script}`,
      workspace_dir: workspace.root,
      scorecard: {
        criteria: [{ ...criterion, measure: { kind: "custom_script", ...(split && { split }) } }],
      },
    },
  };
}

function redactApiKeys(path: string): string {
  let text = readTextFile(path);
  JSON.stringify(parsePyYaml(readYamlText(path), path), (name, value) => {
    const isKey = name === "api_key" && typeof value === "string" && value && !value.startsWith("${");
    if (isKey) text = text.replaceAll(value, "withheld");
    return value;
  });
  return text;
}
