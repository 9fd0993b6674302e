import { constants, fstatSync, lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import type { Socket } from "node:net";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { type CommandJob, MAX_OUTPUT_BYTES, OUTPUT_TAIL_BYTES } from "../../core/sandbox.js";
import { ignoreErrors } from "../../storage/disk.js";
import { openFile } from "../../util/files.js";
import { isLoopback } from "../../util/loopback.js";
import { isTextContent } from "../../util/text.js";
import { writeFiles } from "../command/layers.js";
import type { Workspace } from "../command/seed.js";
import { type StepReply, Supervisor } from "../command/supervisor.js";
import { type ConnectionHandler, createForwarder, createProxy, getPort } from "./proxy.js";

const PROXY_PORT = 61_001;
const MAX_SOURCE_BYTES = 16 * 2 ** 20;
const MAX_SOURCES_BYTES = 256 * 2 ** 20;
/** What tools and agents create in a project. A new file in one of these directories is no source. */
const GENERATED_PATH_PATTERN =
  /(^|\/)(\.(git|claude|codex|venv|cache|\w+_cache)|__pycache__|node_modules|[^/]+\.egg-info)\//;

/** Unlike a `Job`, it runs only on the service's machine, which has the agent's login. */
export interface AgentJob {
  /** The job that builds the parent. Absent if the task is not a repository: the directory is then empty. */
  repository?: CommandJob;
  /** The editable files, by path. */
  sources: Readonly<Record<string, string>>;
  isSource(path: string): boolean;
  /** Other files to add to the directory. Null removes one. */
  otherFiles: Record<string, string | null>;
  /** By path from the home directory. One that starts with "#!" is executable. */
  homeFiles: Record<string, string>;
  command: string;
  /** The agent may connect to a URL among these values, even on this machine or a private network. */
  env: Record<string, string>;
  /** Whether the command's stdin and stdout are `AgentProcess.stream`. */
  isInteractive: boolean;
  timeoutSeconds: number;
  /** By port on the sandbox's loopback interface. */
  services: Record<number, ConnectionHandler>;
}

/** A coding agent in a private copy of a task. Disposal kills it, and removes the copy. */
export class AgentProcess implements AsyncDisposable {
  /** The working directory, as the agent sees it. */
  readonly directory: string;
  readonly stream: Duplex;
  /** Resolves once all of its processes have exited; with undefined after `kill`. */
  readonly exited: Promise<StepReply | undefined>;
  readonly #killController = new AbortController();

  constructor(
    private readonly job: AgentJob,
    private readonly workspace: Workspace,
  ) {
    const { view, request, upperDirectory } = workspace;
    this.directory = request.directory;
    // With every source in the upper layer, that layer alone holds the candidate. Equal mtimes keep the build warm.
    for (const [path, text] of Object.entries(job.sources)) {
      const { mode = 0, mtimeMs = 0 } = workspace.findFile(path) ?? {};
      writeFiles(
        join(upperDirectory, "0"),
        [[path, text]],
        new Set(mode & 0o100 ? [path] : []),
        mtimeMs / 1000,
      );
    }
    const homeFiles = Object.entries(job.homeFiles);
    const scriptPaths = homeFiles.flatMap(([path, text]) => (text.startsWith("#!") ? path : []));
    writeFiles(join(upperDirectory, "1"), homeFiles, new Set(scriptPaths));

    const urls = Object.values(job.env).flatMap(
      (value) => (/^https?:/.test(value) && URL.parse(value)) || [],
    );
    const handlers: AgentJob["services"] = { ...job.services, [PROXY_PORT]: createProxy(urls) };
    for (const url of urls) if (isLoopback(url.hostname)) handlers[getPort(url)] = createForwarder(url);
    const resources = new AsyncDisposableStack();
    const sockets = new Set<Socket>();
    resources.defer(() => {
      for (const socket of sockets) socket.destroy();
    });
    const supervisor = resources.use(
      new Supervisor(
        (stdio) => view.spawnSupervisor(stdio, false),
        (port, server) => {
          server.on("connection", (socket) => {
            sockets.add(socket.on("close", () => sockets.delete(socket)));
            handlers[port]!(socket);
          });
          if (resources.disposed) server.close();
          else resources.defer(() => void server.close());
        },
      ),
    );
    this.stream = supervisor.agentStream;
    const { signal } = this.#killController;
    this.exited = supervisor
      .run(
        {
          ...request,
          command: job.command,
          env: { ...request.env, SHELL: "/bin/bash", ...job.env, ...buildProxyVariables() },
          agent: { ports: Object.keys(handlers).map(Number), isInteractive: job.isInteractive },
          isExclusive: false,
          lockSeconds: job.timeoutSeconds,
          isMeasured: false,
          seconds: job.timeoutSeconds,
          outputBytes: MAX_OUTPUT_BYTES,
          stdoutBytes: OUTPUT_TAIL_BYTES,
          stderrBytes: OUTPUT_TAIL_BYTES,
        },
        signal,
      )
      .catch((error) => {
        if (signal.aborted) return undefined;
        throw error;
      })
      .finally(() => resources.disposeAsync());
    this.exited.catch(() => {});
  }

  async kill(): Promise<void> {
    this.#killController.abort();
    await this.exited.catch(() => {});
  }

  /** Returns the editable files as they are now. Links, binary files and new build outputs are omitted. */
  readSources(): Record<string, string> {
    const { job, workspace } = this;
    const root = join(workspace.upperDirectory, "0");
    const sources = new Map<string, string>();
    const prefixes = [""];
    let totalBytes = 0;
    for (const prefix of prefixes) {
      // The agent may be changing the directory.
      ignoreErrors(() => {
        for (const entry of readdirSync(join(root, prefix), { withFileTypes: true })) {
          const path = prefix + entry.name;
          if (entry.isDirectory() && !lstatSync(join(root, path, "CACHEDIR.TAG"), { throwIfNoEntry: false }))
            prefixes.push(`${path}/`);
          if (!entry.isFile() || !job.isSource(path) || totalBytes > MAX_SOURCES_BYTES) continue;
          const isNew = !Object.hasOwn(job.sources, path);
          if (isNew && (GENERATED_PATH_PATTERN.test(path) || workspace.isGenerated(path))) continue;
          const text = readRegularFile(join(root, path));
          if (text !== undefined) sources.set(path, text);
          totalBytes += text?.length ?? 0;
        }
      });
    }
    return Object.fromEntries(sources);
  }

  readHomeFile(path: string): string | undefined {
    return readRegularFile(join(this.workspace.upperDirectory, "1", path));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.kill();
    await this.workspace[Symbol.asyncDispose]();
  }
}

function buildProxyVariables(): Record<string, string> {
  const url = `http://127.0.0.1:${PROXY_PORT}`;
  const entries = Object.entries({
    http_proxy: url,
    https_proxy: url,
    all_proxy: url,
    no_proxy: "localhost,127.0.0.1,::1",
  });
  const upperCaseEntries = entries.map(([name, value]) => [name.toUpperCase(), value]);
  return { ...Object.fromEntries([...entries, ...upperCaseEntries]), NODE_USE_ENV_PROXY: "1" };
}

/** Reads a text file that the agent controls. Returns undefined if any segment of the real path `path` is a link. */
function readRegularFile(path: string): string | undefined {
  try {
    using file = openFile(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    const stats = fstatSync(file.fd);
    if (readlinkSync(`/proc/self/fd/${file.fd}`) !== path || !stats.isFile() || stats.size > MAX_SOURCE_BYTES)
      return undefined;
    const content = readFileSync(file.fd);
    return isTextContent(content) ? content.toString() : undefined;
  } catch {
    return undefined;
  }
}
