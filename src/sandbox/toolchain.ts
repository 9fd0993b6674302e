import {
  type Dirent,
  existsSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  readSync,
  realpathSync,
  statSync,
} from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, isAbsolute, join, resolve } from "node:path";
import { ignoreErrors, listDirectory } from "../storage/disk.js";
import { openFile } from "../util/files.js";
import { isWithin, isWithinAny, listOutermostPaths } from "../util/paths.js";
import { isSystemPath } from "./bubblewrap.js";

export const SYSTEM_SEARCH_PATH = "/usr/local/bin:/usr/bin:/bin";
/** An entry that marks a directory as one program's installation, all of which the program may need. */
const INSTALLATION_MARKERS = [
  "pyvenv.cfg",
  "conda-meta",
  "go.env",
  "libexec",
  "Cellar",
  "shims",
  "lib/modules",
  "lib/node_modules",
  "lib/rustlib",
  "lib/gcc",
  "bin/m2.conf",
  "bin/python3",
  "bin/nvcc",
];
/** The directories of an installation whose entries may link to other installations. */
const LINK_DIRECTORIES = ["bin", "versions", "toolchains"];
const SYSTEM_CONFIG_PATTERN =
  /^(java.*|maven|python3.*|ld\.so\.conf.*|localtime|os-release|protocols|services)$/;
/** Variables whose value is a list of paths that a tool reads. */
const PATH_VARIABLES = [
  "JAVA_HOME",
  "MAVEN_HOME",
  "GOROOT",
  "CUDA_HOME",
  "CUDA_PATH",
  "ROCM_PATH",
  "VIRTUAL_ENV",
  "CONDA_PREFIX",
  "LD_LIBRARY_PATH",
  "LIBRARY_PATH",
  "CPATH",
  "C_INCLUDE_PATH",
  "CPLUS_INCLUDE_PATH",
  "PKG_CONFIG_PATH",
  "CMAKE_PREFIX_PATH",
  "NODE_PATH",
];
const BUILD_VARIABLE_PATTERN =
  /^(CC|CXX|FC|AR|(C|CXX|CPP|LD|RUST|MAKE|GO|CGO_C|CGO_CXX|CGO_LD)FLAGS|CGO_ENABLED|GO(TOOLCHAIN|EXPERIMENT|AMD64|ARM64)|RUSTUP_(TOOLCHAIN|AUTO_INSTALL)|(PYENV|RBENV)_(ROOT|VERSION)|CMAKE_(GENERATOR|BUILD_TYPE)|CONDA_DEFAULT_ENV|SDKROOT|DEVELOPER_DIR|TZ)$/;
const NETWORK_VARIABLE_PATTERN =
  /^((https?|all|no)_proxy|GO(PROXY|SUMDB|NOSUMDB|PRIVATE)|(PIP|UV)_((EXTRA_)?INDEX_URL|DEFAULT_INDEX|TRUSTED_HOST)|(npm_config|COREPACK_NPM)_registry)$/i;
const NETWORK_PATH_VARIABLES = [
  "SSL_CERT_FILE",
  "SSL_CERT_DIR",
  "NODE_EXTRA_CA_CERTS",
  "REQUESTS_CA_BUNDLE",
  "CURL_CA_BUNDLE",
  "PIP_CERT",
  "PIP_FIND_LINKS",
  "GIT_SSL_CAINFO",
  "CARGO_HTTP_CAINFO",
];
/** Configuration that selects mirrors and build options, and may hold credentials too. */
const HOME_CONFIG_FILES = [
  ".npmrc",
  ".m2/settings.xml",
  ".config/go/env",
  ".config/pip/pip.conf",
  ".config/uv/uv.toml",
  ".tool-versions",
];
const INSTALLATION_CONFIG_FILES = [
  "etc/npmrc",
  "conf/settings.xml",
  "settings.xml",
  "pip.conf",
  ".condarc",
  ".npmrc",
  ".netrc",
  ".env",
  "credentials",
  "credentials.toml",
  "conda-meta/state",
];
const SECRET_LINE_PATTERN = /^[^=:\n]*(token|passw|secret|auth|credential|key).*|^\/\/.*/gim;
const SECRET_ELEMENT_PATTERN = /<!--.*?-->|<(servers|properties|username|password)>.*?<\/\1>/gs;
const SCRIPT_HEAD_BYTES = 1024;

/** For a sandbox with no network: tools use their caches, rather than retrying downloads. */
export const OFFLINE_ENV = {
  CARGO_NET_OFFLINE: "true",
  GOPROXY: "off",
  MAVEN_ARGS: "--offline",
  UV_OFFLINE: "1",
  npm_config_offline: "true",
};

/** The user's compilers and interpreters, as a sandbox may see them. */
export interface Toolchain {
  home: string;
  /** To expose read-only. None is a system directory, or is inside another. */
  paths: string[];
  /** Host directories of downloaded packages or compiled objects, by their paths from the sandbox's home. */
  caches: Map<string, string>;
  /** Configuration without its credentials, by its path from the sandbox's home. */
  homeFiles: Map<string, string>;
  /** What must replace the files in `paths` that may hold credentials, by absolute path. */
  redactedFiles: Map<string, string>;
  env: Record<string, string>;
  /** Proxies, mirrors and certificates, for a command that has the network. */
  networkEnv: Record<string, string>;
}

/**
 * Finds the installations that `env` refers to, through symbolic links and wrapper scripts.
 * @param privateDirectories No path that contains one of them is exposed.
 * @param environments Python environments to include although they are not on PATH.
 */
export function findToolchain(
  env: NodeJS.ProcessEnv,
  privateDirectories: string[],
  environments: string[] = [],
): Toolchain {
  const home = env.HOME && env.HOME !== "/" && isAbsolute(env.HOME) ? resolve(env.HOME) : homedir();
  const finder = new PathFinder([home, join(home, ".local"), "/tmp", "/opt", ...privateDirectories]);
  const searchPath = [...new Set(splitPaths(joinSearchPaths(env.PATH, SYSTEM_SEARCH_PATH)))];
  for (const directory of searchPath) finder.addProgramDirectory(directory);
  for (const directory of environments) finder.addProgramDirectory(join(directory, "bin"));
  for (const path of PATH_VARIABLES.flatMap((name) => splitPaths(env[name]))) finder.addInstallation(path);
  for (const path of NETWORK_PATH_VARIABLES.flatMap((name) => splitPaths(env[name]))) finder.addPath(path);
  for (const name of listDirectory("/etc"))
    if (SYSTEM_CONFIG_PATTERN.test(name)) finder.addInstallation(`/etc/${name}`);
  for (const path of ["/etc/ssl/certs", "/sys/devices/system/cpu"]) finder.addPath(path);

  const { CARGO_HOME = join(home, ".cargo"), RUSTUP_HOME = join(home, ".rustup") } = env;
  const hasRustup = searchPath.some((directory) => existsSync(join(directory, "rustup")));
  if (hasRustup) finder.addInstallation(RUSTUP_HOME);
  const caches: Record<string, string> = {
    ".cargo/registry": join(CARGO_HOME, "registry"),
    ".cargo/git": join(CARGO_HOME, "git"),
    "go/pkg/mod": env.GOMODCACHE || join(splitPaths(env.GOPATH)[0] ?? join(home, "go"), "pkg/mod"),
    ".cache/go-build": env.GOCACHE || join(home, ".cache/go-build"),
    ...Object.fromEntries(
      [".m2/repository", ".m2/wrapper", ".gradle/caches", ".gradle/wrapper"].map((path) => [
        path,
        join(home, path),
      ]),
    ),
  };
  // Writable, so that `pip install --user` works in a setup command.
  if (searchPath.includes(join(home, ".local/bin")))
    for (const path of [".local/bin", ".local/lib"]) caches[path] = join(home, path);
  const paths = finder.listPaths();
  const selectVariables = (test: (name: string) => boolean): Record<string, string> =>
    Object.fromEntries(
      Object.entries(env).flatMap(([name, value]) =>
        value && test(name) ? [[name, removeUserInfo(value)]] : [],
      ),
    );
  return {
    home,
    paths,
    caches: new Map(
      Object.entries(env.PATH ? caches : {}).filter(([, path]) => isAbsolute(path) && existsSync(path)),
    ),
    homeFiles: readRedactedFiles(
      env.PATH
        ? [
            [".cargo/config.toml", join(CARGO_HOME, "config.toml")],
            [".pip/pip.conf", "/etc/pip.conf"],
            ...HOME_CONFIG_FILES.map((path): [string, string] => [path, join(home, path)]),
          ]
        : [],
    ),
    redactedFiles: readRedactedFiles(
      [...finder.installations, CARGO_HOME, "/usr/local"]
        .flatMap((directory) => INSTALLATION_CONFIG_FILES.map((name) => join(directory, name)))
        .filter((path) => isSystemPath(path) || isWithinAny(path, paths))
        .filter(existsSync)
        .map((path) => [realpathSync(path), path]),
    ),
    env: {
      ...selectVariables((name) => BUILD_VARIABLE_PATTERN.test(name) || PATH_VARIABLES.includes(name)),
      ...(hasRustup && { RUSTUP_HOME }),
      PATH: searchPath.join(":"),
    },
    networkEnv: selectVariables(
      (name) => NETWORK_VARIABLE_PATTERN.test(name) || NETWORK_PATH_VARIABLES.includes(name),
    ),
  };
}

class PathFinder {
  readonly installations = new Set<string>();
  readonly #paths = new Set<string>();
  readonly #programDirectories = new Set<string>();
  readonly #scannedDirectories = new Set<string>();

  constructor(private readonly privateDirectories: string[]) {}

  listPaths(): string[] {
    return listOutermostPaths([...this.#paths].filter((path) => !isSystemPath(path)));
  }

  /** Adds `path` and its real path. Returns false if it is missing or private. */
  addPath(path: string): boolean {
    if (!existsSync(path)) return false;
    const aliases = [path, realpathSync(path)];
    if (aliases.some((alias) => this.privateDirectories.some((each) => isWithin(each, alias)))) return false;
    // A Nix package's dependencies are anywhere in its store.
    for (const alias of aliases) this.#paths.add(isWithin(alias, "/nix/store") ? "/nix/store" : alias);
    return true;
  }

  addInstallation(directory: string): boolean {
    if (this.installations.has(directory)) return true;
    if (!this.addPath(directory)) return false;
    this.installations.add(directory);
    for (const name of LINK_DIRECTORIES) this.#scanDirectory(join(directory, name));
    return true;
  }

  addProgramDirectory(directory: string): void {
    if (this.#programDirectories.has(directory) || !existsSync(directory)) return;
    this.#programDirectories.add(directory);
    // Its programs import their own packages and those beside them.
    if (directory.endsWith("/node_modules/.bin")) this.addPath(dirname(directory));
    if (/^(s?bin|shims)$/.test(basename(directory))) {
      const prefix = dirname(directory);
      const isInstallation = INSTALLATION_MARKERS.some((name) => existsSync(join(prefix, name)));
      if (isInstallation && this.addInstallation(prefix)) return;
      for (const name of ["lib", "lib64"]) this.addPath(join(prefix, name));
      if (!this.privateDirectories.includes(prefix))
        for (const name of ["include", "share"]) this.addPath(join(prefix, name));
    }
    if (this.addInstallation(directory)) this.#scanDirectory(directory);
  }

  #scanDirectory(directory: string): void {
    ignoreErrors(() => {
      const realDirectory = realpathSync(directory);
      if (this.#scannedDirectories.has(realDirectory)) return;
      this.#scannedDirectories.add(realDirectory);
      for (const entry of readdirSync(realDirectory, { withFileTypes: true }))
        ignoreErrors(() => this.#followEntry(realDirectory, entry));
    });
  }

  #followEntry(directory: string, entry: Dirent): void {
    const path = join(directory, entry.name);
    if (entry.isSymbolicLink()) {
      for (const target of [resolve(directory, readlinkSync(path)), realpathSync.native(path)]) {
        if (/^\/(usr\/)?(s?bin|lib|share)\/|^\/etc\/alternatives\//.test(target)) continue;
        if (!statSync(target).isDirectory()) this.#addProgram(target);
        else if (basename(directory) !== "bin") this.addInstallation(target);
      }
    } else if (entry.isFile() && !/^\/(usr\/)?s?bin$/.test(directory)) {
      const head = readHead(path);
      if (!head.startsWith("#!")) return;
      for (const [, target] of head.matchAll(/(?:^#!|\bexec) *["']?(\/[^\s"']+)/g)) this.#addProgram(target!);
    }
  }

  /** Outside a `bin` directory, a program's neighbors may be anything, so only the file is added. */
  #addProgram(path: string): void {
    if (/\/s?bin$/.test(dirname(path))) this.addProgramDirectory(dirname(path));
    else if (statSync(path).mode & 0o111) this.addPath(path);
  }
}

function readHead(path: string): string {
  const buffer = Buffer.allocUnsafe(SCRIPT_HEAD_BYTES);
  using file = openFile(path);
  return buffer.toString("utf8", 0, readSync(file.fd, buffer));
}

/** Joins the `lists` that are set into one value for a variable such as PATH. */
export function joinSearchPaths(...lists: (string | undefined)[]): string {
  return lists.filter(Boolean).join(":");
}

/** These override the paths that a copied configuration file may name. */
export function buildGoVariables(home: string): Record<string, string> {
  return { GOMODCACHE: join(home, "go/pkg/mod"), GOCACHE: join(home, ".cache/go-build") };
}

function splitPaths(list = ""): string[] {
  return list.split(":").flatMap((path) => (isAbsolute(path) ? resolve(path) : []));
}

/** `files` are pairs of a key and a path. Those that can't be read are skipped. */
function readRedactedFiles(files: [string, string][]): Map<string, string> {
  const contents = new Map<string, string>();
  for (const [key, path] of files) {
    ignoreErrors(() => {
      const text = readFileSync(path, "utf8");
      const pattern = path.endsWith(".xml") ? SECRET_ELEMENT_PATTERN : SECRET_LINE_PATTERN;
      const isCredentialFile = /\/(\.netrc|\.env|credentials(\.toml)?|state)$/.test(path);
      contents.set(key, isCredentialFile ? "" : removeUserInfo(text.replace(pattern, "")));
    });
  }
  return contents;
}

function removeUserInfo(text: string): string {
  return text.replace(/(?<=:\/\/)[^/\s]*@/g, "");
}
