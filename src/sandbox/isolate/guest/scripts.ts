/**
 * The functions of this directory run inside the isolate. They are passed as source text, so each may use
 * only its parameters, ECMAScript's globals, and the helpers that are listed with it here.
 */

import type { Isolate, Reference, Script } from "isolated-vm";
import {
  type Bridge,
  type BridgePort,
  type Callable,
  createBridge,
  mapDeep,
  serializeError,
} from "./bridge.js";
import { lockBuiltins } from "./builtins.js";
import { adjustDate, formatConsoleLine, installGlobals } from "./globals.js";
import { createHostApi, type HostApi } from "./host-api.js";
import {
  classifyResult,
  createInstanceHandler,
  createStatelessWrapper,
  type ModuleFactory,
  removeHiddenData,
} from "./stateless.js";

/** Connects two bridges. */
type ExchangePorts = (remotePort: BridgePort) => BridgePort;

/** Their file name in stack traces. */
export const GUEST_FILE = "<sandbox>";

const COMMON_HELPERS = [createBridge, serializeError, mapDeep, formatConsoleLine, installGlobals];

export const HOST_API_SCRIPT = buildScript(createHostApi, []);
export const CONTEXT_FACTORY_SCRIPT = buildScript(createContextFactory, []);
export const CANDIDATE_SCRIPT = buildScript(setUpCandidate, [
  ...COMMON_HELPERS,
  createInstanceHandler,
  lockBuiltins,
]);
export const EVALUATOR_SCRIPT = buildScript(setUpEvaluator, [
  ...COMMON_HELPERS,
  adjustDate,
  createStatelessWrapper,
  classifyResult,
  removeHiddenData,
]);

/** Evaluates to `main`. Strict, so that no stack trace exposes these functions or their arguments. */
function buildScript(main: object, helpers: object[]): string {
  return `"use strict"; (() => { ${helpers.join("\n")}\nreturn ${main}; })()`;
}

/** Prepares the candidate's context. With `factory`, it serves stateless calls instead of a module's exports. */
function setUpCandidate(
  hostApi: HostApi,
  seed: string,
  factory?: ModuleFactory,
  isShared = false,
): ExchangePorts {
  let exports: Record<string, unknown>;
  const onLoad = (loaded: typeof exports): void => {
    exports = loaded;
    try {
      hostApi.reportLoaded();
    } catch {}
  };
  const globals = installGlobals(hostApi, seed, factory ? undefined : onLoad);
  const root: Callable = factory
    ? createInstanceHandler(factory, globals, isShared)
    : (name) => (name === undefined ? Object.keys(exports) : exports[name as string]);
  const bridge = createBridge(root, {
    sendsFrames: true,
    isDataOnly: isShared,
    onIncomingCall: globals.beginCall,
  });
  return (remotePort) => {
    bridge.connect(remotePort);
    return bridge.port;
  };
}

/**
 * Returns a function that creates a candidate context for stateless calls. It must run in the evaluator's context,
 * since a port receives its copies in the context of the reference through which it was sent.
 */
function createContextFactory(
  isolate: Isolate,
  hostApi: Reference,
  seed: string,
  setUpScript: Script,
  factoryScript: Script,
): (isShared: boolean) => Reference {
  const options = { reference: true } as const;
  return (isShared) => {
    const context = isolate.createContextSync();
    const factory = factoryScript.runSync(context, options).derefInto({ release: true });
    const setUp = setUpScript.runSync(context, options);
    const args = [hostApi.derefInto(), seed, factory, isShared];
    const exchangePorts = setUp.applySync(undefined, args, { result: options }) as Reference;
    setUp.release();
    context.release();
    return exchangePorts;
  };
}

/**
 * Prepares the evaluator's context, so that the evaluator is called as soon as it has loaded. With
 * `createContext`, its calls of the candidate's exports are stateless.
 */
function setUpEvaluator(
  hostApi: HostApi,
  seed: string,
  exchangePorts: Reference,
  argument: unknown,
  createContext?: (isShared: boolean) => Reference,
): void {
  const openBridge = (exchange: Reference, isDataOnly: boolean): Bridge => {
    const opened = createBridge(() => {}, { isDataOnly, onOutgoingCall: hostApi.countCall });
    opened.connect(exchange.applySync(undefined, [opened.port]) as BridgePort);
    exchange.release();
    return opened;
  };
  const bridge = openBridge(exchangePorts, false);
  const makeStateless =
    createContext &&
    createStatelessWrapper(hostApi, (isShared) => openBridge(createContext(isShared), isShared));
  if (createContext) adjustDate(hostApi);
  const { stringify } = JSON;

  installGlobals(hostApi, seed, async ({ default: evaluate }) => {
    try {
      if (typeof evaluate !== "function")
        throw new TypeError("the evaluator's default export must be a function");
      const result = stringify(await evaluate(createCandidateView(), argument));
      hostApi.reportResult(result);
    } catch (error) {
      const [name, message, frames] = serializeError(error);
      hostApi.reportError(`${name}`, `${message}`, `${frames}`);
    }
  });

  /** An export is copied when it is first read, so one that is huge or can't be copied fails only if it is used. */
  function createCandidateView(): object {
    const candidate = {};
    for (const name of bridge.callRoot() as string[]) {
      const cacheValue = (value: unknown): unknown => {
        Object.defineProperty(candidate, name, { value, writable: true });
        return value;
      };
      const get = (): unknown => {
        const value = bridge.callRoot(name);
        return cacheValue(makeStateless ? makeStateless(name, value) : value);
      };
      Object.defineProperty(candidate, name, { get, set: cacheValue, enumerable: true, configurable: true });
    }
    return candidate;
  }
}
