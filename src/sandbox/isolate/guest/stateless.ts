/**
 * Stateless calls: each call of a candidate's export runs in a new instance of its module.
 *
 * A new context for each call takes a hundred times as long as a short call, and discards its optimized code.
 * So short calls on plain data share one context whose built-ins are locked. Any other call gets a new context.
 */

import type { ResultType } from "../../../core/sandbox.js";
import { type Bridge, type Callable, mapDeep } from "./bridge.js";
import { lockBuiltins } from "./builtins.js";
import type { Globals } from "./globals.js";
import type { HostApi } from "./host-api.js";

/** The candidate's top level, as a function that returns its exports. */
export type ModuleFactory = () => Record<string, unknown>;

/** Creates a candidate context whose root function is a `createInstanceHandler`, and returns the bridge to it. */
export type OpenContext = (isShared: boolean) => Bridge;

/**
 * The root function of a candidate context. `("load", name, functionIndex)` instantiates the module and selects
 * a function of the export `name`, or returns false if the built-ins have changed. `("call", ...args)` calls it.
 */
export function createInstanceHandler(factory: ModuleFactory, globals: Globals, isShared: boolean): Callable {
  const areBuiltinsIntact = isShared ? lockBuiltins() : () => true;
  let selected: { method: Callable; receiver: unknown } | undefined;

  function loadInstance(name: string, functionIndex: number): boolean {
    selected = undefined;
    if (!areBuiltinsIntact()) return false;
    // Overwrites RegExp.input, RegExp.$1 and the other legacy static properties.
    /(?:)/.exec("");
    const exports = globals.reloadModule(factory);
    let index = 0;
    mapDeep(exports[name], (item, container) => {
      if (typeof item === "function" && index++ === functionIndex)
        selected = { method: item as Callable, receiver: Array.isArray(container) ? undefined : container };
      return item;
    });
    return true;
  }

  return (command, ...args) => {
    if (command === "load") return loadInstance(args[0] as string, args[1] as number);
    globals.beginCall();
    return Reflect.apply(selected!.method, selected!.receiver, args);
  };
}

/** Returns a function that replaces each function in the value of the export `name` with a stateless one. */
export function createStatelessWrapper(
  hostApi: HostApi,
  openContext: OpenContext,
): (name: string, value: unknown) => unknown {
  /** From this duration on, a new context costs little, and optimizes classes better than the shared one. */
  const LONG_CALL_MS = 20;
  let sharedContext: Bridge | undefined;
  let canShareContext = true;
  let lastCallMs = 0;

  function callExport(name: string, functionIndex: number, args: unknown[]): unknown {
    hostApi.countCall();
    const attemptStartMs = hostApi.now();
    const triesSharedContext = canShareContext && lastCallMs < LONG_CALL_MS;
    if (triesSharedContext) {
      try {
        sharedContext ??= openContext(true);
        return loadAndCall(sharedContext, name, functionIndex, args, attemptStartMs);
      } catch (error) {
        // A write to a locked built-in, or a function among the values. No callback ran, so a retry is safe.
        if (!(error instanceof TypeError)) throw error;
      }
    }
    const context = openContext(false);
    try {
      const result = loadAndCall(context, name, functionIndex, args, attemptStartMs);
      if (triesSharedContext) canShareContext = false;
      return result;
    } finally {
      context.disconnectIfUnused();
    }
  }

  /** All the time from `startMs` on, except that of the call itself, is removed from the clock. */
  function loadAndCall(
    context: Bridge,
    name: string,
    functionIndex: number,
    args: unknown[],
    startMs: number,
  ): unknown {
    if (!context.callRoot("load", name, functionIndex)) throw new TypeError("the built-ins have changed");
    hostApi.rewindClock(startMs);
    const result = context.callRoot("call", ...args);
    const endMs = hostApi.now();
    lastCallMs = endMs - startMs;
    const type = classifyResult(result);
    if (type) hostApi.recordResultType(`${type} ${name}`);
    const plainResult = removeHiddenData(result, new Map());
    hostApi.rewindClock(endMs);
    return plainResult;
  }

  return (name, value) => {
    let functionCount = 0;
    return mapDeep(value, (item) => {
      if (typeof item !== "function") return item;
      const functionIndex = functionCount++;
      return (...args: unknown[]) => callExport(name, functionIndex, args);
    });
  };
}

/** Returns undefined for a value without a length. */
export function classifyResult(value: unknown): ResultType | undefined {
  if (typeof value === "string" || ArrayBuffer.isView(value)) return "flat";
  if (Array.isArray(value)) return value.some((item) => typeof item !== "number") ? "array" : "numbers";
  return Object.hasOwn(Object(value), "length") ? "array_like" : undefined;
}

/**
 * Removes from `value` what its length does not count, and what a later call could read: the named properties of
 * an array, and the part of a buffer that is outside its view. Modifies containers in place.
 */
export function removeHiddenData(value: unknown, visited: Map<unknown, unknown>): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (visited.has(value)) return visited.get(value);
  if (ArrayBuffer.isView(value)) {
    const { buffer, byteOffset, byteLength } = value;
    const View = value.constructor as new (buffer: ArrayBufferLike) => unknown;
    const isWhole = byteLength === buffer.byteLength;
    visited.set(value, isWhole ? value : new View(buffer.slice(byteOffset, byteOffset + byteLength)));
    return visited.get(value);
  }
  visited.set(value, value);
  if (value instanceof Map || value instanceof Set) {
    const entries = [...value.entries()].map((entry) => entry.map((item) => removeHiddenData(item, visited)));
    value.clear();
    for (const [key, item] of entries) value instanceof Map ? value.set(key, item) : value.add(item);
    return value;
  }
  const fields = value as Record<string, unknown>;
  const keys = Object.keys(fields);
  // An array's indices are listed first, and are below its length.
  const isIndex = (key: string): boolean =>
    `${Number(key) >>> 0}` === key && Number(key) < Number(fields.length);
  while (Array.isArray(value) && keys.length > 0 && !isIndex(keys.at(-1)!)) delete fields[keys.pop()!];
  for (const key of keys) {
    const item = fields[key];
    if (typeof item === "object") fields[key] = removeHiddenData(item, visited);
    else if (typeof item === "function" && "length" in fields && Object.hasOwn(Array.prototype, key))
      throw new TypeError(
        `the candidate returned an object with a length and its own ${key}(): return an array`,
      );
  }
  return value;
}
