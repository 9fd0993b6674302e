import { readFileSync, statSync } from "node:fs";
import { join, posix } from "node:path";
import { compileFunction } from "node:vm";
import type { Context, Isolate, Module, Script } from "isolated-vm";
import { LRUCache } from "lru-cache";
import type { IsolateJob, JobFailure, ModuleSource } from "../../core/sandbox.js";
import { compileToJavaScript } from "../../languages/compile.js";
import { detectLanguage, LANGUAGE_DEFINITIONS } from "../../languages/registry.js";
import { FatalRunError, getErrorCode, getErrorMessage } from "../../util/errors.js";
import { escapesDirectory, isWithin } from "../../util/paths.js";
import { truncateMiddle } from "../../util/text.js";
import { toFunctionBody } from "./function-body.js";
import { GUEST_FILE } from "./guest/scripts.js";
import { createExternalCopy } from "./reusable-isolate.js";

const PLAIN_ECMASCRIPT_MESSAGE = "only plain ECMAScript is available, with no modules, packages or Node APIs";
/** isolated-vm does not report when a top-level await has finished. An importing module can. */
const ENTRY_SOURCE = 'import * as main from "main"; __moduleLoaded(main);';
const MISSING_FILE_CODES = ["ENOENT", "ENOTDIR", "EISDIR", "ENAMETOOLONG", "ERR_INVALID_ARG_VALUE"];
const MAX_NAME_CHARS = 100;
const MAX_MESSAGE_CHARS = 8000;
const MAX_FRAMES = 20;
const FRAME_PATTERN = /^ {4}at (?:async )?(?:.*? \()?([^()]+):(\d{1,7}):\d+\)?$/;
const SYNTAX_LOCATION_PATTERN = / \[([^[\]]+):(\d{1,7}):\d+\]$/;
const NODE_GLOBAL_PATTERN = /^(require|module|exports|process|Buffer|fetch|setTimeout) is not defined/;

type Resolver = (specifier: string, importer: Module) => Module;

/** A module that loads the candidate, through the job's adapter if it has one, when it is evaluated. */
export function linkCandidate(
  isolate: Isolate,
  context: Context,
  job: IsolateJob,
  inputs: InputTree,
): Module {
  const candidate = compileModule(isolate, job.candidate);
  const resolveInput = createResolver(isolate, context, inputs);
  return linkModule(
    isolate,
    context,
    job.adapter ? compileModule(isolate, job.adapter) : candidate,
    (specifier, importer) => {
      if (importer === candidate) throw createImportError(specifier, PLAIN_ECMASCRIPT_MESSAGE);
      return specifier === "candidate" ? candidate : resolveInput(specifier, importer);
    },
  );
}

/** A script that evaluates to the candidate's `ModuleFactory`, with the same line numbers. */
export function compileFactory(isolate: Isolate, job: IsolateJob): Script | JobFailure {
  try {
    // Reports a syntax error as any other job does.
    compileModule(isolate, job.candidate).release();
    const body = toFunctionBody(toJavaScript(job.candidate));
    // Parses `body` alone, without running it, so that it cannot close the function below.
    compileFunction(body);
    return isolate.compileScriptSync(`(function () {${body}})`, { filename: job.candidate.name });
  } catch (error) {
    return toJobFailure(error, job);
  }
}

/** A module that loads the evaluator, and calls it, when it is evaluated. */
export function linkEvaluator(
  isolate: Isolate,
  context: Context,
  job: IsolateJob,
  inputs: InputTree,
): Module {
  return linkModule(
    isolate,
    context,
    compileModule(isolate, job.evaluator),
    createResolver(isolate, context, inputs),
  );
}

function linkModule(isolate: Isolate, context: Context, main: Module, resolve: Resolver): Module {
  const entry = isolate.compileModuleSync(ENTRY_SOURCE, { filename: GUEST_FILE });
  entry.instantiateSync(context, (specifier, importer) =>
    importer === entry ? main : resolve(specifier, importer),
  );
  return entry;
}

function createResolver(isolate: Isolate, context: Context, inputs: InputTree): Resolver {
  const modules = new Map<string, Module>();
  const paths = new Map<Module, string>();
  return (specifier, importer) => {
    const path = inputs.resolve(specifier, paths.get(importer) ?? ".");
    const module = modules.get(path) ?? compileInput(isolate, context, `./${path}`, inputs.read(path));
    modules.set(path, module);
    paths.set(module, path);
    return module;
  };
}

function compileModule(isolate: Isolate, source: ModuleSource): Module {
  return isolate.compileModuleSync(toJavaScript(source), { filename: source.name });
}

function compileInput(isolate: Isolate, context: Context, name: string, text: string): Module {
  // An isolate cannot load CommonJS, so such a file is imported as text.
  if (LANGUAGE_DEFINITIONS[detectLanguage(name)].runtime === "isolate" && !/\.c[jt]s$/.test(name))
    return compileModule(isolate, { name, code: text });
  // Data is passed through a global: as a literal, it would be escaped, scanned and retained as source.
  context.global.setSync(name, createExternalCopy(text));
  const globalReference = `globalThis[${JSON.stringify(name)}]`;
  const value = name.endsWith(".json") ? `JSON.parse(${globalReference})` : globalReference;
  return compileModule(isolate, { name, code: `export default ${value}; delete ${globalReference};` });
}

/** The files that a job's evaluator may import. The store has no symbolic links, so lexical path checks suffice. */
export class InputTree {
  readonly #directory: string | undefined;

  constructor(root: string, hash: string | undefined) {
    if (hash === undefined) return;
    this.#directory = join(root, hash);
    if (!/^[0-9a-f]+$/.test(hash) || !statSync(this.#directory, { throwIfNoEntry: false })) {
      throw new FatalRunError(`the inputs ${hash} are not in the store`);
    }
  }

  /** Resolves `specifier`, relative to `importer`, to a path in the tree. */
  resolve(specifier: string, importer: string): string {
    if (!/^\.\.?\//.test(specifier)) {
      throw createImportError(
        specifier,
        'an evaluator can import only its own files, by relative paths ("./cases.json")',
      );
    }
    const path = posix.join(posix.dirname(importer), specifier);
    if (escapesDirectory(path)) throw createImportError(specifier, "it leads outside the inputs");
    return path;
  }

  read(path: string): string {
    const file = this.#directory && join(this.#directory, path);
    try {
      if (file && isWithin(file, this.#directory!)) return readFileSync(file).toString();
    } catch (error) {
      if (!MISSING_FILE_CODES.includes(getErrorCode(error)!)) {
        throw new FatalRunError(`the input ${path} can't be read: ${getErrorMessage(error)}`);
      }
    }
    throw createImportError(`./${path}`, "there is no such file among the inputs");
  }
}

function createImportError(specifier: string, reason: string): Error {
  return Object.assign(new Error(`can't import ${JSON.stringify(specifier)}: ${reason}`), {
    name: "ImportError",
  });
}

/** The same evaluator is sent with every job. */
const compiledCodeCache = new LRUCache<string, string>({
  max: 64,
  maxSize: 2 ** 22,
  sizeCalculation: (code, source) => code.length + source.length + 1,
});

/** Compiles to JavaScript, line for line. A syntax error has its location in isolated-vm's format. */
function toJavaScript({ name, code }: ModuleSource): string {
  const language = detectLanguage(name);
  if (!LANGUAGE_DEFINITIONS[language].transforms) return code;
  const cacheKey = `${language}:${code}`;
  try {
    const javaScript = compiledCodeCache.get(cacheKey) ?? compileToJavaScript(code, language);
    compiledCodeCache.set(cacheKey, javaScript);
    return javaScript;
  } catch (error) {
    if (error instanceof FatalRunError) throw error;
    const { message } = error as Error;
    throw new SyntaxError(message.replace(/ \((\d+:\d+)\)$/, (_, location) => ` [${name}:${location}]`));
  }
}

/** Converts `thrown` to a failure, keeping only the frames of the job's files. Rethrows a `FatalRunError`. */
export function toJobFailure(thrown: unknown, { candidate, evaluator }: IsolateJob): JobFailure {
  if (thrown instanceof FatalRunError) throw thrown;
  const error: Partial<Error> = typeof thrown === "object" && thrown ? thrown : { message: String(thrown) };
  const { name = "Error", message = "", stack = "" } = error;
  if (name === "RangeError" && message === "Array buffer allocation failed") return { kind: "memory" };

  const isJobFile = (file = ""): boolean =>
    [candidate.name, evaluator.name].includes(file) || file.startsWith("./");
  const text = truncateMiddle(message, MAX_MESSAGE_CHARS);
  const frames = stack
    .slice(-MAX_MESSAGE_CHARS)
    .split("\n")
    .filter((line) => isJobFile(FRAME_PATTERN.exec(line)?.[1]))
    .slice(0, MAX_FRAMES);
  const locations = [SYNTAX_LOCATION_PATTERN.exec(text), ...frames.map((line) => FRAME_PATTERN.exec(line))];
  const location =
    locations.find((match) => match?.[1] === candidate.name) ??
    locations.find((match) => match?.[1] === evaluator.name);
  return {
    kind: "exception",
    name: truncateMiddle(name, MAX_NAME_CHARS),
    message: [annotateMessage(text), ...frames].join("\n"),
    ...(location && { location: `${location[1]}:${location[2]}` }),
  };
}

function annotateMessage(message: string): string {
  // V8's entire message for a dynamic import.
  if (message === "Not supported") return `import() is not supported: ${PLAIN_ECMASCRIPT_MESSAGE}`;
  if (message.startsWith("await is only valid") && !SYNTAX_LOCATION_PATTERN.test(message))
    return "top-level await is not available, since the module is loaded again for each call";
  return NODE_GLOBAL_PATTERN.test(message) ? `${message}: ${PLAIN_ECMASCRIPT_MESSAGE}` : message;
}
