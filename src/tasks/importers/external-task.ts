import type { Static, TSchema } from "@sinclair/typebox";
import { Value } from "@sinclair/typebox/value";
import { RunRequest } from "../../contract/request.js";
import { readYamlText } from "../read-text.js";
import type { SearchTask } from "../task.js";
import { parsePyYaml } from "./pyyaml.js";

export const EXTERNAL_TASK_CONTRACT = "Keep the names and signatures that the evaluator calls.";

/** The flags that apply only to imported tasks. */
export interface ExternalTaskFlags {
  /** The second positional argument, as in `openevolve-run`. */
  evaluator?: string;
  config?: string;
  evaluatorArgs?: string;
  /** The metric to optimize instead of `combined_score`. */
  metric?: string;
  direction?: "maximize" | "minimize";
  engine?: string;
  split?: { rolloutShards: number; gateShards: number; testShards: number };
}

/** Paths are absolute. */
export interface ExternalTaskFiles {
  seed: string;
  evaluator: string;
  config: ExternalTaskConfig;
}

/** The result of an importer. */
export interface ExternalTask {
  name: string;
  /** The description of the candidate's interface that is sent to the model. */
  contract: string;
  /** The generated evaluator, which calls the task's own. It is fingerprinted, so its text must not change. */
  script: string;
  /** The module that the harness shims, and the package that provides the tool's other modules. */
  shim: { module: string; package: string };
  /** Messages about settings that are converted or partly ignored. */
  notes: string[];
  plan: SearchTask["plan"];
  request: Record<string, unknown>;
  models?: SearchTask["models"];
}

/** Encodes `settings` as JSON in a Python string literal. Every JSON escape is also valid in Python. */
export function toPythonLiteral(settings: object): string {
  return JSON.stringify(JSON.stringify(settings));
}

/** Limits an evaluator's timeout to the largest that a request accepts. */
export function clampTimeout(seconds: number): number {
  return Math.min(seconds, RunRequest.properties.candidate_timeout_seconds.maximum!);
}

/** Another tool's YAML config. It tracks the consumed keys, so that the ignored ones can be listed. */
export class ExternalTaskConfig {
  readonly #content: unknown;
  readonly #consumedKeys = new Set<string>();

  constructor(readonly path: string | undefined) {
    this.#content = (path && parsePyYaml(readYamlText(path), path)) ?? {};
    if (this.#content?.constructor !== Object)
      throw new Error(`${path} must be a YAML mapping, with lines of the form "key: value".`);
  }

  /** Returns the value at a dotted `key` without consuming it. Null is treated as undefined. */
  peek(key: string): unknown {
    const getChild = (node: unknown, part: string): unknown =>
      (node as Record<string, unknown> | null)?.[part];
    return key.split(".").reduce(getChild, this.#content) ?? undefined;
  }

  consume<Schema extends TSchema>(key: string, schema: Schema): Static<Schema> | undefined {
    this.#consumedKeys.add(key);
    const value = this.peek(key);
    const error = value === undefined ? undefined : Value.Errors(schema, value).First();
    if (error) throw new Error(`${this.path}: ${key} is invalid: ${error.message.toLowerCase()}.`);
    return value;
  }

  /** Lists the dotted keys that end in `name` and have a value other than null, at any depth. */
  findKeys(name: string, node = this.#content, prefix = ""): string[] {
    if (typeof node !== "object" || node === null) return [];
    return Object.entries(node).flatMap(([key, child]) =>
      child === null ? [] : key === name ? prefix + key : this.findKeys(name, child, `${prefix}${key}.`),
    );
  }

  /** Lists the keys that were not consumed. */
  listIgnoredKeys(): string[] {
    const collectKeys = (node: unknown, key: string): string[] => {
      if (node === null || this.#consumedKeys.has(key)) return [];
      const hasConsumedChild =
        key === "" || this.#consumedKeys.values().some((consumedKey) => consumedKey.startsWith(`${key}.`));
      if (typeof node !== "object" || !hasConsumedChild) return [key];
      return Object.entries(node).flatMap(([name, child]) =>
        collectKeys(child, key ? `${key}.${name}` : name),
      );
    };
    return collectKeys(this.#content, "");
  }
}
