import { type CapabilityRule, createPrefixPattern, isEscapingReference } from "./rules.js";

const NETWORK_MODULES = `net tls http https http2 dgram dns inspector _http_% _tls_% undici axios got ws node-fetch`;
const FS_READS = `read% %stat %statSync statfs% exists% access% realpath% opendir% glob% watch% createReadStream
  close% constants`;
const PROCESS_READS = `env argv% arch platform version% pid cwd hrtime uptime memoryUsage cpuUsage nextTick std%
  exit% on once emitWarning`;

/** A module's name starts with `module:`, and a global's with `global.`. */
export const JAVASCRIPT_RULES: CapabilityRule[] = [
  // `constructor` of a function compiles code. Reading only its `name` is safe.
  [/\.constructor(?!\.name$)(\.|$)/, "dynamic_code"],
  [createPrefixPattern("module:", NETWORK_MODULES), "network"],
  [/^module:https?:/, "network"],
  [
    createPrefixPattern("module:", "child_process cluster worker_threads execa shelljs test.run"),
    "processes",
  ],
  [createPrefixPattern("module:", "vm module repl *"), "dynamic_code"],
  [/^module:data:/, "dynamic_code"],
  [createPrefixPattern("module:", "wasi ffi-napi koffi bindings"), "native_calls"],
  [/^module:\.*\/.*\.(node|wasm)\b/, "native_calls"],
  [createPrefixPattern("module:", "sqlite fs-extra trace_events v8.writeHeapSnapshot"), "file_writes"],
  [createPrefixPattern("module:fs.", FS_READS), undefined],
  [
    /^module:fs\.open(Sync)?$/,
    undefined,
    ({ use, args = [] }) => use === "call" && (args.length < 2 || args[1] === "r"),
  ],
  [/^module:fs\./, "file_writes"],
  [/^module:fs$/, "file_writes", isEscapingReference],
  [
    createPrefixPattern(
      "global.",
      "fetch WebSocket XMLHttpRequest EventSource WebTransport navigator.sendBeacon",
    ),
    "network",
  ],
  [createPrefixPattern("global.", "Worker SharedWorker"), "processes"],
  [createPrefixPattern("global.", "WebAssembly process.dlopen process.%inding"), "native_calls"],
  [createPrefixPattern("global.process.", PROCESS_READS), undefined],
  [createPrefixPattern("global.process.", "kill abort execve send chdir set%"), "processes"],
  [/^global\.(module\.exports|require\.main$)/, undefined],
  [createPrefixPattern("global.Function.prototype.", "apply bind call toString"), undefined],
  [/^global\.set(Timeout|Interval)$/, "dynamic_code", ({ args }) => typeof args?.[0] === "string"],
  [createPrefixPattern("global.", "eval Function importScripts require Deno Bun *"), "dynamic_code"],
  [/^global\.(process|module)\./, "dynamic_code"],
  [/^global(\.process)?$/, "dynamic_code", isEscapingReference],
];

/** Converts `name` to the canonical form that `JAVASCRIPT_RULES` match. */
export function normalizeJavaScriptName(name: string): string {
  return name
    .replace(/^global(\.(globalThis|global|window|self)\b)+/, "global")
    .replace(/^module:(node:)?([\w-]+)(?:\/promises)?(\.(default|promises)\b)*/, "module:$2")
    .replace(/^(module:[\w-]+)\//, "$1.")
    .replace(/^module:process\b/, "global.process");
}
