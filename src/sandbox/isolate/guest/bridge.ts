/** A function of the other context, wrapped by isolated-vm, which copies its arguments and its result. */
export type BridgePort = (target: number, value: unknown, functionHandles?: Map<unknown, number>) => unknown;

export interface Bridge {
  /** Called by the other context. */
  port: BridgePort;
  connect(remotePort: BridgePort): void;
  /** Calls the `root` function of the other context's bridge. */
  callRoot(...args: unknown[]): unknown;
  /** Lets the other context be collected, unless it has sent a function, which must stay callable. */
  disconnectIfUnused(): void;
}

export interface BridgeOptions {
  /** Whether the other context gets the stack frames of this one's errors. */
  sendsFrames?: boolean;
  /** Whether sending a function throws a `TypeError`. */
  isDataOnly?: boolean;
  /** Called before this context calls a function that it has received. */
  onOutgoingCall?(): void;
  /** Called before a function that this context has sent is run. */
  onIncomingCall?(): void;
}

export type Callable = (...args: unknown[]) => unknown;

/**
 * One end of the channel between two contexts. A message is either a call, by function id, or a response.
 *
 * Within one isolate, isolated-vm copies values but lets exceptions through as they are. So errors are sent as
 * messages, and whatever a port throws is dropped untouched: even `instanceof` could run the other side's code.
 * V8 keeps each context's frames out of the other's stack traces, unless `sendsFrames` puts them there.
 */
export function createBridge(root: Callable, options: BridgeOptions): Bridge {
  const { sendsFrames, isDataOnly, onOutgoingCall, onIncomingCall } = options;
  const [RETURN, THROW, RESPONSE_SENT] = [-1, -2, null];
  const exportedFunctions = new Map<number, Callable>().set(0, root);
  let remotePort: BridgePort | undefined;
  let hasReceivedFunction = false;
  let response: { target: number; value: unknown } | undefined;

  function callRemote(target: number, args: unknown[]): unknown {
    const directResult = sendMessage(target, args, args.some(isFunction));
    if (directResult !== RESPONSE_SENT) return directResult;
    const { target: kind, value } = response!;
    response = undefined;
    if (kind === RETURN) return value;
    throw rebuildError(value as string[]);
  }

  function sendMessage(target: number, value: unknown, containsFunction: boolean): unknown {
    // Few values contain a function, so attempting the copy is cheaper than searching first.
    if (!containsFunction) {
      try {
        return remotePort!(target, value);
      } catch {}
    }
    if (isDataOnly) throw new TypeError("only plain data can be sent");
    const functionHandles = new Map<unknown, number>();
    const serializable = mapDeep(value, (item, container) => {
      if (!isFunction(item)) return item;
      const handle = {};
      functionHandles.set(handle, exportedFunctions.size);
      exportedFunctions.set(exportedFunctions.size, (...args) =>
        Reflect.apply(item, Array.isArray(container) ? undefined : container, args),
      );
      return handle;
    });
    try {
      if (functionHandles.size > 0) return remotePort!(target, serializable, functionHandles);
    } catch {}
    throw new TypeError(
      "a value can't be copied between evaluator and candidate: it holds a promise, generator, proxy, symbol " +
        "or weak collection, or is nested too deeply (calls are synchronous, so they can't return promises)",
    );
  }

  function port(target: number, copy: unknown, functionHandles?: Map<unknown, number>): unknown {
    const createProxy =
      (id: number): Callable =>
      (...args) => {
        onOutgoingCall?.();
        return callRemote(id, args);
      };
    if (functionHandles) hasReceivedFunction = true;
    const value = functionHandles
      ? mapDeep(copy, (item) => (functionHandles.has(item) ? createProxy(functionHandles.get(item)!) : item))
      : copy;
    if (target < 0) {
      response = { target, value };
      return undefined;
    }
    try {
      if (target > 0) onIncomingCall?.();
      const result = exportedFunctions.get(target)!(...(value as unknown[]));
      // These types are always copyable, so they need no separate response message.
      const type = typeof result;
      if (type === "number" || type === "string" || type === "boolean" || type === "undefined") return result;
      sendMessage(RETURN, result, type === "function");
    } catch (error) {
      const [name, message, frames] = serializeError(error);
      sendMessage(THROW, [name, message, sendsFrames ? frames : ""], false);
    }
    return RESPONSE_SENT;
  }

  function rebuildError([name, message, frames]: string[]): Error {
    const classes = [TypeError, RangeError, SyntaxError, ReferenceError, EvalError, URIError];
    const error = new (classes.find((errorClass) => errorClass.name === name) ?? Error)(message);
    error.name = `${name}`;
    error.stack = `${name}: ${message}${frames}${serializeError(new Error())[2]}`;
    return error;
  }

  function isFunction(value: unknown): value is Callable {
    return typeof value === "function";
  }

  return {
    port,
    connect(other) {
      remotePort = other;
    },
    callRoot: (...args) => callRemote(0, args),
    disconnectIfUnused() {
      if (!hasReceivedFunction) remotePort = undefined;
    },
  };
}

/** The name, the message and the stack frames of whatever was thrown. */
export function serializeError(thrown: unknown): [name: string, message: string, frames: string] {
  try {
    const { name = "Error", message, stack = "" } = Object(thrown) as Partial<Error>;
    const text = message ?? (typeof thrown === "object" ? JSON.stringify(thrown) : String(thrown));
    const frames = `${stack}`
      .split("\n")
      .filter((line) => line.startsWith("    at ") && !line.includes("<sandbox>"));
    return [`${name}`, `${text}`, frames.map((line) => `\n${line}`).join("")];
  } catch {
    return ["Error", "a value was thrown that can't be described", ""];
  }
}

/** Copies arrays, objects, maps and sets, cycles included, with `replace` applied to every element. */
export function mapDeep(root: unknown, replace: (item: unknown, container: unknown) => unknown): unknown {
  const copies = new Map<unknown, unknown>();

  function visit(item: unknown, container?: unknown): unknown {
    const replaced = replace(item, container);
    if (replaced !== item || typeof item !== "object" || item === null) return replaced;
    if (copies.has(item)) return copies.get(item);
    if (item instanceof Map) {
      const copy = cacheCopy(item, new Map());
      for (const [key, value] of item) copy.set(visit(key), visit(value));
      return copy;
    }
    if (item instanceof Set) {
      const copy = cacheCopy(item, new Set());
      for (const value of item) copy.add(visit(value));
      return copy;
    }
    if (!Array.isArray(item) && Object.prototype.toString.call(item) !== "[object Object]") return item;
    const copy = cacheCopy(item, Array.isArray(item) ? new Array(item.length) : {});
    for (const [key, value] of Object.entries(item)) {
      // Not by assignment, which for the key "__proto__" would set the prototype.
      const field = { value: visit(value, item), writable: true, enumerable: true, configurable: true };
      Object.defineProperty(copy, key, field);
    }
    return copy;
  }

  function cacheCopy<Copy>(item: object, copy: Copy): Copy {
    copies.set(item, copy);
    return copy;
  }

  return visit(root);
}
