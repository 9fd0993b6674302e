import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import picomatch from "picomatch";
import { type Document, isMap, isNode, isScalar, isSeq, LineCounter, parseDocument, visit } from "yaml";
import { InvalidFieldError, validateInput } from "../contract/validate.js";
import { getErrorMessage } from "../util/errors.js";
import { isWithin } from "../util/paths.js";
import { readLimitFields } from "./model-settings.js";
import { readTextFile, readYamlText } from "./read-text.js";
import { TaskFile } from "./task-file.js";

/** Maps the path of a request field to its key in the task file. */
const REQUEST_TO_FILE_KEYS: [RegExp, string][] = [
  [/^scorecard\.criteria\.\d+\.measure\.scale/, "judge.scale"],
  [/^scorecard\.criteria\.\d+\.measure\.frozen/, "tests.frozen"],
  [/^scorecard\.criteria\.\d+\.measure\.(split|caseSplit)/, "split"],
  [/^scorecard\./, ""],
  [/^(baseline_code|additional_seeds.*)$/, "seed"],
  [/^script$/, "evaluator"],
  [/^options\.(?!memory_mb)/, "options."],
];

export interface TaskSource {
  /** Its `seed` is the first of a list. */
  file: TaskFile;
  additionalSeeds: string[];
  limitFields: ReturnType<typeof readLimitFields>;
  /** The file's `options` without their defaults. */
  statedOptions?: Partial<TaskFile["options"]>;
  /** Creates an error that names the line of the key at path `keys`. */
  createErrorAtKey(keys: string[], message: string): Error;
  /** Reads the file `name`; an error names the line of the key at path `keys`. */
  readReferencedFile(name: string, ...keys: string[]): string;
  /** Converts a request error to one at its key. Returns undefined if a flag may have set the field. */
  toTaskFileError(error: InvalidFieldError): Error | undefined;
}

/** Any task but a repository task. */
export type SeededTaskSource = TaskSource & { file: { seed: string } };

/** Parses and validates the task file at `path`. Errors name their line. */
export function readTaskFile(path: string): TaskSource {
  const lineCounter = new LineCounter();
  const text = readYamlText(path);
  const document = parseDocument(text, { lineCounter, prettyErrors: false, merge: true });
  const createErrorAtOffset = (offset: number, message: string): Error =>
    new Error(`${path}:${lineCounter.linePos(offset).line}: ${message}`);
  const createErrorAtKey: TaskSource["createErrorAtKey"] = (keys, message) =>
    createErrorAtOffset(findKeyOffset(document.contents, keys), message);
  checkSyntax(document, createErrorAtOffset);
  let file: TaskFile;
  let limitFields: TaskSource["limitFields"];
  try {
    rejectUnsupportedKeys(document);
    normalizeShorthand(document);
    file = validateInput(TaskFile, document.toJS());
    limitFields = readLimitFields(file);
  } catch (error) {
    throw createErrorAtKey(error instanceof InvalidFieldError ? error.path : [], getErrorMessage(error));
  }
  const [seed, ...additionalSeeds] = [file.seed ?? []].flat();
  return {
    file: { ...file, seed },
    additionalSeeds,
    limitFields,
    statedOptions: document.toJS()?.options,
    createErrorAtKey,
    readReferencedFile(name, ...keys) {
      try {
        return readTextFile(resolve(dirname(path), name));
      } catch (error) {
        throw createErrorAtKey(keys, getErrorMessage(error));
      }
    },
    toTaskFileError({ path: field, problem }) {
      const dotted = field.join(".");
      const mapping = REQUEST_TO_FILE_KEYS.find(([pattern]) => pattern.test(dotted));
      if (!mapping || (dotted === "options.max_cents" && !file.options.max_cents)) return undefined;
      const keys = dotted.replace(...mapping).split(".");
      const isFile = keys[0] === "seed" || keys[0] === "evaluator";
      return createErrorAtKey(
        keys,
        new InvalidFieldError(keys, isFile ? "names an empty file." : problem).message,
      );
    },
  };
}

function checkSyntax(
  document: Document,
  createErrorAtOffset: (offset: number, message: string) => Error,
): void {
  const [syntaxError] = document.errors;
  if (syntaxError) throw createErrorAtOffset(syntaxError.pos[0], syntaxError.message);
  if (!isMap(document.contents))
    throw createErrorAtOffset(0, 'it must be a YAML mapping, with lines of the form "key: value".');
  visit(document, {
    Alias(_key, alias) {
      if (alias.resolve(document)) return;
      throw createErrorAtOffset(
        alias.range![0],
        `YAML reads *${alias.source} as an alias; put it in quotes.`,
      );
    },
  });
}

/** The offset of the deepest existing key of `path`. */
function findKeyOffset(root: unknown, path: string[]): number {
  let [node, offset] = [root, 0];
  for (const key of path) {
    const pair = isMap(node)
      ? node.items.find((item) => isScalar(item.key) && `${item.key.value}` === key)
      : undefined;
    const marker: unknown = isSeq(node) ? node.items[Number(key)] : pair?.key;
    if (!isNode(marker)) break;
    [node, offset] = [pair?.value ?? marker, marker.range?.[0] ?? offset];
  }
  return offset;
}

const STRING_KEYS = [
  "sources",
  "context",
  ...["setup", "build", "check", "eval", "profile"].map((name) => `${name}_command`),
  "dataset.target",
  "dataset.positive",
  "tests.command",
  "tests.setup",
  "tests.frozen",
];
const SHELL_WORD = /(?:[^\s'"\\|&;<>$`]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+/gs;
const QUOTED = /\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)"/gs;

/** Keys from other tools, with the fix for each. A spelling suggestion would not help for these. */
const UNSUPPORTED_KEYS: [string[], string][] = [
  [["prompt", "description", "task", "goal"], "put the task description in statement"],
  [["iterations", "max_iterations", "generations"], "the number of candidates is expansions"],
  [["program", "initial_program"], "the file to improve is seed"],
  [["models", "llm"], "name one model, or a list of them, in model"],
  [["api_key"], "export the key, in a variable such as OPENAI_API_KEY"],
  [["budget"], "the budgets are max_cost, max_tokens and max_time"],
  [["max_output_tokens"], "the limit for one response is max_tokens_per_call"],
];
const SECTION_EXAMPLES = {
  dataset: "{ csv: data.csv, target: COLUMN }",
  tests: "{ command: pytest, frozen: tests }",
  judge: "{ rubric: rubric.md }",
};

/** Rejects common unsupported keys and forms, with an error that gives the supported one. */
function rejectUnsupportedKeys(document: Document): void {
  for (const [keys, advice] of UNSUPPORTED_KEYS) {
    const unsupportedKey = keys.find((key) => document.has(key));
    if (unsupportedKey) throw new InvalidFieldError([unsupportedKey], `is not known; ${advice}.`);
  }
  for (const [key, example] of Object.entries(SECTION_EXAMPLES)) {
    if (typeof document.get(key) === "string" && document.get(key) !== "")
      throw new InvalidFieldError([key], `has keys of its own, as in ${example}.`);
  }
}

/** Rewrites scalars as strings, and single strings as lists, where the schema's static type requires it. */
function normalizeShorthand(document: Document): void {
  for (const key of ["id", "group", "time"]) {
    const node = document.getIn(["dataset", key], true);
    // Validation drops an empty list, which would turn the detection back on.
    if (isSeq(node) && node.items.length === 0) document.setIn(["dataset", key], false);
  }
  for (const keys of STRING_KEYS.map((text) => text.split("."))) {
    const node = document.getIn(keys, true);
    // Uses the source text, so that 3.10 does not become 3.1.
    for (const item of isSeq(node) ? node.items : [node])
      if (isScalar(item) && (item.value !== null || item !== node)) item.value = item.source;
    const value = isScalar(node) ? node.value : document.toJS()[keys[0]!]?.[keys[1]!];
    if (keys[0] !== "tests" || typeof value !== "string" || value === "") continue;
    if (document.hasIn(keys))
      document.setIn(keys, keys[1] === "frozen" ? [value] : splitShellWords(value, keys));
  }
  for (const key of ["sources", "context"]) {
    const value = document.get(key);
    if (typeof value === "string" && value !== "") document.set(key, [value]);
  }
}

/** Splits `command` by shell quoting rules. Rejects operators and expansions, which require a shell. */
function splitShellWords(command: string, keys: string[]): string[] {
  const [character] = command.replace(SHELL_WORD, "").trim();
  if (character) {
    const problem = `'"`.includes(character)
      ? "has a quote that is not closed."
      : `has ${character}, but runs with no shell; write [sh, -c, "…"] to get one.`;
    throw new InvalidFieldError(keys, problem);
  }
  return (command.match(SHELL_WORD) ?? []).map((word) =>
    word.replace(
      QUOTED,
      (_all, escaped, single, double) => escaped ?? single ?? double.replace(/\\(["\\$`])/g, "$1"),
    ),
  );
}

const MODES = ["evaluator", "dataset", "tests", "judge"] as const;

/** Checks the constraints that the schema cannot express, with errors that name their line. */
export function validateTask(source: TaskSource, directory: string): asserts source is SeededTaskSource {
  const { file, createErrorAtKey } = source;
  if (!file.seed) throw createErrorAtKey([], "seed is required.");
  if (file.metric) throw createErrorAtKey(["metric"], "metric is valid only with sources and eval_command.");
  const modes = MODES.filter((mode) => file[mode] !== undefined);
  if (modes.length !== 1) throw createErrorAtKey(modes.slice(-1), `give exactly one of ${MODES.join(", ")}.`);
  const evaluatorOnlyKey = (["criteria", "direction"] as const).find((key) => file[key]);
  if (evaluatorOnlyKey && !file.evaluator)
    throw createErrorAtKey([evaluatorOnlyKey], "criteria and direction are valid only with an evaluator.");
  if (file.criteria && file.direction)
    throw createErrorAtKey(
      ["direction"],
      "direction cannot be combined with criteria; set direction in each criterion.",
    );
  if (file.options.cascade && (!file.evaluator || (file.split?.gate ?? 1) < 2))
    throw createErrorAtKey(
      ["options", "cascade"],
      "options.cascade needs an evaluator, and a split.gate of 2 or more.",
    );
  if (file.judge && /\s/.test(file.judge.rubric) && !existsSync(resolve(directory, file.judge.rubric)))
    throw createErrorAtKey(
      ["judge", "rubric"],
      "judge.rubric must be a file path. Save the rubric to a file, and give its path.",
    );
  if (!file.tests) return;

  if (!isWithin(resolve(directory, file.seed), directory))
    throw createErrorAtKey(["seed"], "with tests, the seed must be inside the task directory.");
  for (const [index, glob] of file.tests.frozen.entries()) {
    const path = resolve(directory, glob.replace(/^\/workspace(?=\/|$)/, "."));
    const keys = ["tests", "frozen", String(index)];
    if (!isWithin(path, directory))
      throw createErrorAtKey(keys, `the frozen path ${glob} is outside the task directory.`);
    // A misspelled path would let candidates modify the tests.
    if (!picomatch.scan(glob).isGlob && !existsSync(path))
      throw createErrorAtKey(keys, `there is no ${glob} to freeze.`);
  }
}
