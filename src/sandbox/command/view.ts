import { type ChildProcess, spawn } from "node:child_process";
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { cp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, dirname, join, relative } from "node:path";
import type { SandboxPermissions } from "../../config/settings.js";
import { listDirectory } from "../../storage/disk.js";
import type { Snapshot } from "../../storage/snapshot.js";
import { isDependencyDirectory } from "../../storage/snapshot-writer.js";
import { HARNESS_DIRECTORY, isWithin, isWithinAny } from "../../util/paths.js";
import {
  type BubblewrapSandbox,
  buildSeccompFilter,
  HARNESS_MOUNT,
  isSystemPath,
  NOBODY_ID,
} from "../bubblewrap.js";
import type { Toolchain } from "../toolchain.js";
import { buildGoVariables } from "../toolchain.js";
import { writeFiles } from "./layers.js";
import { buildSupervisorArguments, type StepMount, type SupervisorStdio } from "./supervisor.js";

const LAYERS_MOUNT_POINT = "/layers";
/** Files that name the directory in which they were generated. */
const RELOCATED_FILE_PATTERN = /(^bin\/[^/]+|\.pth|\.egg-link|__editable__[^/]*\.py)$/;
const MAX_RELOCATED_BYTES = 2 ** 20;

/** A directory that commands can write to. Each layer has a subdirectory for it, named by the volume's index. */
export interface Volume {
  kind: "project" | "dependencies" | "home" | "packages" | "cache";
  at: string;
  /** Its path in messages. */
  label: string;
  /** The host directory below all layers. */
  hostPath?: string;
}

/** What the commands of one seed see. */
export interface View {
  /** The first is the project. */
  volumes: Volume[];
  /** Read-only mounts, which a volume or the step's /tmp would hide. */
  mounts: StepMount[];
  env: Record<string, string>;
  /** The seed's directory, as its supervisors see it. */
  layersDirectory: string;
  spawnSupervisor(stdio: SupervisorStdio, hasNetwork: boolean): ChildProcess;
}

export interface ViewOptions {
  /** The seed's directory. The snapshot has been extracted to `base/0` in it. */
  root: string;
  /** The task's directory on the host. */
  directory: string;
  snapshot: Snapshot;
  hasSetup: boolean;
  toolchain: Toolchain;
  grants: SandboxPermissions;
  python: { executable: string; paths: string[] };
}

/** Returns the absolute paths of the snapshot's dependency directories that this machine has. */
export function listDependencyDirectories(directory: string, { manifest }: Snapshot): string[] {
  return manifest.dependencyDirectories
    .map((path) => join(directory, path))
    .filter(
      (path) => isWithin(path, directory) && existsSync(path) && isDependencyDirectory(realpathSync(path)),
    );
}

/** Mounts the project at its own path, over a home directory that has only the toolchain. */
export function createSandboxedView(bubblewrap: BubblewrapSandbox, options: ViewOptions): View {
  const { root, directory, snapshot, toolchain, grants, python, hasSetup } = options;
  const home =
    isWithin(toolchain.home, directory) || isSystemPath(toolchain.home) ? "/home/sandbox" : toolchain.home;
  const activeEnvironments = [toolchain.env.VIRTUAL_ENV, toolchain.env.CONDA_PREFIX].flatMap((path) =>
    path && existsSync(path) && isDependencyDirectory(path) && !isWithin(directory, path) ? path : [],
  );
  const volumes: Volume[] = [
    { kind: "project", at: directory, label: "" },
    { kind: "home", at: home, label: "~" },
    ...[...new Set([...listDependencyDirectories(directory, snapshot), ...activeEnvironments])].map(
      (at): Volume => ({ kind: "dependencies", at, label: relative(directory, at), hostPath: at }),
    ),
    // After `pip install`, pyenv rewrites its shims.
    ...toolchain.env
      .PATH!.split(":")
      .filter(
        (at) => hasSetup && basename(at) === "shims" && existsSync(at) && isWithinAny(at, toolchain.paths),
      )
      .map((at): Volume => ({ kind: "packages", at, label: at, hostPath: at })),
    ...[...toolchain.caches].map(
      ([path, hostPath]): Volume => ({
        kind: path.startsWith(".cache/") ? "cache" : "packages",
        at: join(home, path),
        label: `~/${path}`,
        hostPath,
      }),
    ),
  ];
  const readOnlyPaths = [...toolchain.paths, ...listAncestorModules(directory)].filter(
    (path) => !isWithin(path, directory) && !volumes.some(({ at }) => at === path),
  );
  const userId = process.getuid!() || NOBODY_ID;
  const files = [
    ...toolchain.redactedFiles,
    ["/etc/passwd", `sandbox:x:${userId}:${userId}::${home}:/bin/sh\n`],
  ] as const;
  writeFiles(join(root, "files"), [
    ...files.map(([, text], index): [string, string] => [String(index), text]),
    ["hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n"],
  ]);
  const redactions = files.map(([at], index) => ({ at, from: join(root, "files", String(index)) }));
  const isCovered = (path: string): boolean =>
    isWithinAny(path, [home, directory, "/tmp", ...activeEnvironments]);
  // These are mounted at a neutral path, and then for each step at their own.
  const coveredMounts = [
    ...[...readOnlyPaths.map((path) => ({ at: path, from: path })), ...grants.mounts].filter(({ at }) =>
      isCovered(at),
    ),
    ...redactions.filter(({ at }) => isCovered(at)),
  ];
  const mounts = coveredMounts.map(({ at }, index) => ({
    at,
    layers: [`${LAYERS_MOUNT_POINT}/host/mount-${index}`],
    upper: null,
  }));

  writeFiles(join(root, "base/1"), toolchain.homeFiles);
  for (const { at, from } of [...coveredMounts, ...volumes.map(({ at }) => ({ at, from: root }))]) {
    // An existing mount point spares each step a write to the volume that contains it.
    const index = isWithin(at, directory) ? 0 : 1;
    const path = join(root, `base/${index}`, relative(volumes[index]!.at, at));
    if (isWithin(at, volumes[index]!.at) && statSync(from).isDirectory())
      mkdirSync(path, { recursive: true });
  }
  const config = {
    isSandboxed: true,
    layersDirectory: LAYERS_MOUNT_POINT,
    seccompFilter: buildSeccompFilter().toString("hex"),
  };
  return {
    volumes,
    mounts,
    env: {
      ...toolchain.env,
      ...buildHomeVariables(home),
      PATH: `${toolchain.env.PATH}:${home}/.local/bin`,
      USER: "sandbox",
      TMPDIR: "/tmp",
    },
    layersDirectory: LAYERS_MOUNT_POINT,
    spawnSupervisor: (stdio, hasNetwork) =>
      bubblewrap.spawn([python.executable, ...buildSupervisorArguments(HARNESS_MOUNT.at, config)], {
        expose: [...python.paths, ...readOnlyPaths.filter((path) => !isCovered(path))],
        mounts: [
          HARNESS_MOUNT,
          { at: LAYERS_MOUNT_POINT, from: root, isWritable: true },
          ...volumes.flatMap(({ hostPath }, index) =>
            hostPath ? { at: `${LAYERS_MOUNT_POINT}/host/${index}`, from: hostPath } : [],
          ),
          ...coveredMounts.map(({ from }, index) => ({ at: mounts[index]!.layers[0]!, from })),
          ...[...grants.mounts, ...redactions].filter(({ at }) => !isCovered(at)),
          ...(hasNetwork ? [] : [{ at: "/etc/hosts", from: join(root, "files/hosts") }]),
          ...[home, directory, ...activeEnvironments].map((at) => ({ at, isEmpty: true as const })),
        ],
        network: hasNetwork,
        devices: grants.devices,
        allowsNesting: true,
        isSupervisor: true,
        stdio,
      }),
  };
}

/** Works in a copy at another path, so nothing in the copy may refer to the user's tree. */
export async function createUnsandboxedView(options: ViewOptions): Promise<View> {
  const { root, directory, snapshot, toolchain, python } = options;
  const [base, home] = [join(root, "base/0"), join(root, "home")];
  const at = join(root, "view", basename(directory));
  const relocate = (text: string): string =>
    text.replace(new RegExp(`${RegExp.escape(directory)}(?![\\w.-])`, "g"), () => at);
  // CMake would build in the directory that its cache names.
  for (const [path] of snapshot.manifest.entries)
    if (basename(path) === "CMakeCache.txt")
      await rm(join(base, dirname(path) === "." ? path : dirname(path)), { recursive: true, force: true });
  for (const source of listDependencyDirectories(directory, snapshot)) {
    const target = join(base, relative(directory, source));
    await cp(realpathSync(source), target, {
      recursive: true,
      verbatimSymlinks: true,
      preserveTimestamps: true,
    });
    if (basename(source) !== "node_modules") relocateEnvironment(target, relocate);
  }
  writeFiles(home, toolchain.homeFiles);
  for (const [path, hostPath] of toolchain.caches) {
    mkdirSync(dirname(join(home, path)), { recursive: true });
    symlinkSync(hostPath, join(home, path));
  }
  const isPythonPackage = listDirectory(base).some((name) =>
    /^(pyproject\.toml|setup\.(py|cfg))$/.test(name),
  );
  const env = {
    ...Object.fromEntries(Object.entries(toolchain.env).map(([name, value]) => [name, relocate(value)])),
    ...buildHomeVariables(home),
    // A directory in `root` would be too long for the path of a socket.
    TMPDIR: tmpdir(),
    // These precede an editable install of the user's tree, in an environment outside it.
    ...(isPythonPackage && { PYTHONPATH: `${at}/src:${at}` }),
    PYTHONUSERBASE: join(toolchain.home, ".local"),
  };
  const args = buildSupervisorArguments(HARNESS_DIRECTORY, { isSandboxed: false });
  return {
    volumes: [{ kind: "project", at, label: "" }],
    mounts: [],
    env,
    layersDirectory: root,
    spawnSupervisor: (stdio) => spawn(python.executable, args, { env: {}, stdio, detached: true }),
  };
}

function buildHomeVariables(home: string): Record<string, string> {
  return { HOME: home, LANG: "C.UTF-8", ...buildGoVariables(home) };
}

/** A package of a monorepo resolves its dependencies in the `node_modules` of its ancestors. */
function listAncestorModules(directory: string): string[] {
  const parent = dirname(directory);
  return parent === directory
    ? []
    : [join(parent, "node_modules"), ...listAncestorModules(parent)].filter(existsSync);
}

function relocateEnvironment(directory: string, relocate: (text: string) => string): void {
  for (const entry of readdirSync(directory, { recursive: true, withFileTypes: true })) {
    const path = join(entry.parentPath, entry.name);
    if (
      !entry.isFile() ||
      !RELOCATED_FILE_PATTERN.test(relative(directory, path)) ||
      statSync(path).size > MAX_RELOCATED_BYTES
    )
      continue;
    const text = readFileSync(path, "utf8");
    if (!text.includes("\0")) writeFileSync(path, relocate(text));
  }
}
