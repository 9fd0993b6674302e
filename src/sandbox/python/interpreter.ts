import { type ExecFileOptions, execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { getErrorMessage } from "../../util/errors.js";
import { truncateMiddle } from "../../util/text.js";
import { INTERPRETER_FIX, SetupError } from "../setup-error.js";

// Before 3.11, a venv made with --copies reports its own copy as the base executable.
const INSPECT_SCRIPT = `import json, os, sys, sysconfig
prefix = os.path.realpath(sys.base_prefix)
executable = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
installed = os.path.join(prefix, "bin", "python%d.%d%s" % (*sys.version_info[:2], sys.abiflags))
if not executable.startswith(prefix + os.sep) and os.path.exists(installed):
    executable = os.path.realpath(installed)
configured = sysconfig.get_config_var("LIBDIR") or prefix
is_alias = os.path.realpath(configured) == os.path.join(prefix, "lib")
print(json.dumps({"executable": executable, "prefix": prefix, "version": sys.version_info[:3],
                  "libraryAlias": configured if is_alias else None}))`;
/** Conda keeps time zones and certificates below the prefix too. */
const PREFIX_ENTRIES = ["bin", "lib", "lib64", "share/zoneinfo", "ssl/cert.pem"];
const COMMAND_TIMEOUT_MS = 30 * 60_000;

/** A base installation, with shims, virtual environments and symbolic links resolved. */
export interface Interpreter {
  executable: string;
  prefix: string;
  version: [number, number, number];
}

/** `paths` are those that the sandbox must expose for the interpreter to start. */
export async function inspectInterpreter(
  python: string,
  signal: AbortSignal,
): Promise<{ interpreter: Interpreter; paths: string[] }> {
  try {
    const { libraryAlias, ...interpreter }: Interpreter & { libraryAlias: string | null } = JSON.parse(
      await runCommand(python, ["-I", "-S", "-c", INSPECT_SCRIPT], signal),
    );
    const [major, minor] = interpreter.version;
    if (major !== 3 || minor < 9) throw new Error(`its version is ${interpreter.version.join(".")}`);
    const paths = PREFIX_ENTRIES.map((entry) => join(interpreter.prefix, entry));
    // The executable's RUNPATH names libpython's directory as it was configured, through any symbolic link.
    return { interpreter, paths: [...new Set([...paths, ...(libraryAlias ? [libraryAlias] : [])])] };
  } catch (error) {
    throw new SetupError(
      `Python candidates need Python 3.9 or newer (${python}: ${describeCommandError(error)})`,
      INTERPRETER_FIX,
    );
  }
}

/** Runs a program on the host, and returns its standard output. */
export async function runCommand(
  file: string,
  args: string[],
  signal: AbortSignal,
  options?: Pick<ExecFileOptions, "cwd" | "env">,
): Promise<string> {
  const limits = { timeout: COMMAND_TIMEOUT_MS, maxBuffer: 2 ** 26 };
  return (await promisify(execFile)(file, args, { ...options, ...limits, signal })).stdout;
}

/** When this process is root, the sandbox runs as nobody. */
export async function makeWorldReadable(directory: string, signal: AbortSignal): Promise<void> {
  await runCommand("chmod", ["-R", "a+rX", directory], signal);
}

/** A failed command's error as one line, without the credentials of an index's URL. */
export function describeCommandError(error: unknown): string {
  const { stderr, stdout } = error as { stderr?: string; stdout?: string };
  const lines = (stderr?.trim() || stdout?.trim() || getErrorMessage(error)).split("\n");
  const summary = lines.findLast((line) => /^(ERROR|[\w.]+Error):/.test(line)) ?? lines.join(" ");
  return truncateMiddle(summary.replace(/\/\/[^/\s]*@/g, "//").replace(/\s+/g, " "), 500);
}
