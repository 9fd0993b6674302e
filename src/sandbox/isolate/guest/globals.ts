import type { HostApi } from "./host-api.js";

/** Controls a context's `Math.random` and `console`. */
export interface Globals {
  /** Makes `Math.random` depend on the call's index only, so that its position carries nothing between calls. */
  beginCall(): void;
  /** Runs a module's top level again: with the random numbers of its first run, and without output. */
  reloadModule<Exports>(runTopLevel: () => Exports): Exports;
}

/**
 * Prepares a new global scope for user code.
 * @param seed At least 32 hexadecimal digits.
 * @param onLoad Called with the exports of this context's module, once its top level has finished.
 */
export function installGlobals(
  hostApi: HostApi,
  seed: string,
  onLoad?: (exports: Record<string, unknown>) => void,
): Globals {
  const scope = globalThis as Record<string, unknown>;
  // These allocate memory outside the limit, or run code after the job has ended.
  for (const name of ["WebAssembly", "SharedArrayBuffer", "Atomics", "Intl", "FinalizationRegistry"]) {
    delete scope[name];
  }
  const construct = Reflect.construct;
  const fixedBuffers = {
    __proto__: null,
    construct(
      target: ArrayBufferConstructor,
      args: [number, { maxByteLength?: number }?],
      newTarget: () => void,
    ) {
      if (args[1]?.maxByteLength !== undefined) throw new TypeError("resizable buffers are not available");
      return construct(target, [args[0]], newTarget);
    },
  };
  scope.ArrayBuffer = ArrayBuffer.prototype.constructor = new Proxy(ArrayBuffer, fixedBuffers);

  const callHost = <Result>(use: () => Result): Result => {
    try {
      return use();
    } catch {
      throw new RangeError("Maximum call stack size exceeded");
    }
  };
  let isMuted = false;
  const createPrinter =
    (stream: number) =>
    (...values: unknown[]): void => {
      const line = `${formatConsoleLine(values)}\n`;
      if (!isMuted) callHost(() => hostApi.write(stream, line));
    };
  // V8's console has all the other methods, which do nothing.
  console.log = console.info = console.debug = console.dir = console.table = console.group = createPrinter(0);
  console.error = console.warn = console.trace = createPrinter(1);
  console.assert = (condition, ...values) =>
    condition ? undefined : console.error("Assertion failed", ...values);
  scope.performance = { now: () => callHost(hostApi.now) };
  Object.defineProperty(scope, "__moduleLoaded", { value: onLoad });

  // Chris Doty-Humphrey's sfc32.
  const MIXING_ROUNDS = 12;
  const readSeedWord = (index: number): number =>
    Number.parseInt(seed.slice(8 * index, 8 * index + 8), 16) | 0;
  const initialState = { a: readSeedWord(0), b: readSeedWord(1), c: readSeedWord(2), count: readSeedWord(3) };
  let state = { ...initialState };
  const nextInt32 = (): number => {
    const { a, b, c, count } = state;
    const sum = (a + b + count) | 0;
    state.a = b ^ (b >>> 9);
    state.b = (c + (c << 3)) | 0;
    state.c = (((c << 21) | (c >>> 11)) + sum) | 0;
    state.count = (count + 1) | 0;
    return sum;
  };
  Math.random = () => ((nextInt32() >>> 5) * 2 ** 26 + (nextInt32() >>> 6)) / 2 ** 53;

  return {
    beginCall() {
      const callIndex = callHost(hostApi.getCallCount) - 1;
      // The first call continues the top level's sequence.
      if (callIndex === 0) return;
      state = { ...initialState };
      state.a ^= callIndex;
      for (let round = 0; round < MIXING_ROUNDS; round++) nextInt32();
    },
    reloadModule(runTopLevel) {
      state = { ...initialState };
      isMuted = true;
      try {
        return runTopLevel();
      } finally {
        isMuted = false;
      }
    },
  };
}

/** Removes the overhead of stateless calls from this context's `Date`, as it is from `performance.now()`. */
export function adjustDate(hostApi: HostApi): void {
  const readSystemTime = Date.now;
  const now = (): number => Math.floor(readSystemTime() - hostApi.getOverheadMs());
  Date.now = now;
  globalThis.Date = new Proxy(Date, {
    construct: (target, args, newTarget) =>
      Reflect.construct(target, args.length > 0 ? args : [now()], newTarget),
  });
}

/** One line of console output, much as Node would print it. */
export function formatConsoleLine(values: unknown[]): string {
  const MAX_DEPTH = 4;
  const MAX_ITEMS = 100;

  function formatValue(value: unknown, depth: number): string {
    if (typeof value === "string") return depth === 0 ? value : JSON.stringify(value);
    if (typeof value === "function") return `[Function ${value.name}]`;
    if (typeof value !== "object" || value === null) return String(value);
    if (value instanceof Error || value instanceof RegExp) return String(value);
    if (value instanceof Date) return String(value.toJSON());
    if (depth === MAX_DEPTH) return "…";
    const formatChild = (item: unknown): string => formatValue(item, depth + 1);
    if (value instanceof Map)
      return `Map {${formatItems(value, ([key, item]) => `${formatChild(key)} => ${formatChild(item)}`)}}`;
    if (value instanceof Set) return `Set {${formatItems(value, formatChild)}}`;
    if (Symbol.iterator in value && "length" in value)
      return `[${formatItems(value as unknown[], formatChild)}]`;
    return `{${formatItems(Object.entries(value), ([key, item]) => `${key}: ${formatChild(item)}`)}}`;
  }

  function formatItems<Item>(items: Iterable<Item>, formatItem: (item: Item) => string): string {
    const parts: string[] = [];
    for (const item of items) {
      if (parts.length === MAX_ITEMS) return `${parts.join(", ")}, …`;
      parts.push(formatItem(item));
    }
    return parts.join(", ");
  }

  let argumentIndex = 1;
  const fillPlaceholder = (placeholder: string): string =>
    argumentIndex < values.length ? formatValue(values[argumentIndex++], 0) : placeholder;
  const first = values.length > 0 ? formatValue(values[0], 0) : "";
  let line =
    typeof values[0] === "string" && values.length > 1 ? first.replace(/%[sdifoO]/g, fillPlaceholder) : first;
  while (argumentIndex < values.length) line += ` ${formatValue(values[argumentIndex++], 0)}`;
  return line;
}
