import { readFileSync } from "node:fs";
import { posix } from "node:path";
import picomatch from "picomatch";
import type { ScoringConfig } from "../config/run-config.js";
import { normalizePath } from "../util/paths.js";
import { formatTruncatedList, truncateMiddle } from "../util/text.js";

/** Matches one path segment: a file, or a directory with all below it. */
const CREDENTIAL_NAME = compileAlternatives(String.raw`
  .*\.env .*\.env\.(local|dev|development|prod|production|stag(e|ing)|test|bak|old) \.env[._-].* \.envrc(\..*)? \.direnv
  \.dev\.vars \.flaskenv [._]netrc \.authinfo \.npmrc \.yarnrc(\.yml)? \.pypirc pip\.conf \.git-credentials \.gitcookies
  \.ssh \.gnupg \.aws \.azure \.kube \.docker \.dockercfg \.oci \.boto \.s3cfg \.gsutil \.huggingface \.kaggle
  \.pgpass \.my\.cnf \.htpasswd \.vault-token \.terraformrc \.terraform\.d \.databrickscfg \.secrets? \.credentials
  id_(rsa|dsa|ecdsa|ed25519)(_sk)? (.*\.)?kubeconfig kaggle\.json rclone\.conf master\.key client_secret.*\.json
  \.?(secrets?|credentials)\.(json|ya?ml|toml|ini) (.*[._-])?service[_-]?account(.?key)?\.json
  .*\.(p12|pfx|ppk|jks|keystore|keytab|kdbx|tfvars|tfstate(\.backup)?) \.(bash|zsh|python|psql|mysql)_history`);
/** Directories whose data files are credentials, although the same name may be that of a package. */
const CREDENTIAL_DATA_PATH = /(^|\/)((secrets|credentials)(\/|$)|\.config\/(gcloud|gh)\/|\.git\/)/i;
/** Private keys, service accounts, and the token files of cloud tools, under any name. */
const CREDENTIAL_CONTENT =
  /-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----|^PuTTY-User-Key-File|^AGE-SECRET-KEY-|"type"\s*:\s*"(service_account|authorized_user)"|^ *(aws_secret_access_key *=|client-key-data:)/m;
const MAX_CREDENTIAL_BYTES = 64 * 1024;
/** Code can mention a credential's format without being one. */
const SOURCE_FILE = /\.(pyi?|[cm]?[jt]sx?|c|cc|cpp|h|hpp|rs|go|java|rb)$/;
const MAX_LISTED_PATHS = 20;

/** `alternatives` are separated by whitespace. */
function compileAlternatives(alternatives: string): RegExp {
  return new RegExp(`^(${alternatives.trim().split(/\s+/).join("|")})$`, "is");
}

/** The ways in which a task names the credential files that it needs. All paths are relative to the workspace. */
export interface CredentialPolicy {
  /** Files and directories that the user listed. */
  include?: string[];
  /** The evaluator's string literals, or the arguments of the test commands. */
  references?: string[];
  /** The globs of the frozen files, whose string literals are references too. */
  frozen?: string[];
}

/** The credential files of a workspace. */
export interface CredentialReport {
  excluded: string[];
  included: string[];
}

export function getCredentialPolicy(config: ScoringConfig): CredentialPolicy {
  const { workspaceInclude: include, scorecard } = config;
  const { measure } = scorecard.criteria[0]!;
  if (config.mode === "custom_script") return { include, references: listStringLiterals(config.script) };
  if (config.mode === "repository") return { include };
  if (measure.kind !== "test_gate") return { references: ["manifest.json"] };
  const { entrypoint, frozen, testCmd, setupCmd = [] } = measure;
  const commandWords = [...testCmd, ...setupCmd].flatMap((argument) => argument.split(/[\s=;]+/));
  return { include, frozen, references: [...entrypoint, ...frozen, ...commandWords] };
}

/** Decides by `path` alone, so that a link need not be followed. A directory's path ends with a slash. */
export function isCredentialPath(path: string): boolean {
  if (path.split("/").some((segment) => CREDENTIAL_NAME.test(segment))) return true;
  return !path.endsWith("/") && !SOURCE_FILE.test(path) && CREDENTIAL_DATA_PATH.test(path);
}

export function hasCredentialContent(
  path: string,
  size: number,
  read = (): Buffer => readFileSync(path),
): boolean {
  if (size > MAX_CREDENTIAL_BYTES || SOURCE_FILE.test(path)) return false;
  return CREDENTIAL_CONTENT.test(read().toString("latin1"));
}

/** `SnapshotOptions.isCredential`. */
export function isCredentialFile(path: string, content?: Buffer): boolean {
  return (
    isCredentialPath(path) ||
    (content !== undefined && hasCredentialContent(path, content.length, () => content))
  );
}

/**
 * Returns a predicate for the credential paths that a task names, and for the directories above them.
 * @param files The absolute path of each other file of the workspace, by its relative path.
 */
export function createNamedPathMatcher(
  { include = [], references = [], frozen = [] }: CredentialPolicy,
  files: Map<string, string>,
): (path: string) => boolean {
  const directReferences = new Set(references.map(normalizeWorkspacePath));
  const globs = frozen
    .map(normalizeWorkspacePath)
    .flatMap((glob) => (glob === "." ? "**" : [glob, `${glob}/**`]));
  const isFrozen = picomatch(globs, { dot: true, nonegate: true });
  const sourceReferences = [...files]
    .filter(([path]) => SOURCE_FILE.test(path) || path === "manifest.json")
    .filter(([path]) => directReferences.has(path) || isFrozen(path))
    .flatMap(([, absolutePath]) =>
      listStringLiterals(readFileSync(absolutePath, "utf8")).map(normalizeWorkspacePath),
    );
  // Libraries take ".env" as a default argument, so it is no evidence that the file is meant for a sandbox.
  const allReferences = new Set(
    [...directReferences, ...sourceReferences].filter((path) => !/(^|\/)\.env(\.|$)/.test(path)),
  );
  const includedPaths = include.map(normalizeWorkspacePath);
  return (path) => {
    if (includedPaths.some((included) => `${path}/`.startsWith(`${included}/`))) return true;
    if (path.endsWith("/")) return [...includedPaths, ...allReferences].some((each) => each.startsWith(path));
    // Code often joins a file's name to its directory. That name alone does not identify `.kube/config`.
    const isBaseNameEnough = !isCredentialPath(`${posix.dirname(path)}/`);
    return allReferences.has(path) || (isBaseNameEnough && allReferences.has(posix.basename(path)));
  };
}

export function formatCredentialReport({ excluded, included }: CredentialReport): string {
  const formatPaths = (paths: string[]): string =>
    formatTruncatedList(
      paths.toSorted().map((path) => truncateMiddle(path, 200)),
      MAX_LISTED_PATHS,
    );
  const sentences = [
    excluded.length > 0 &&
      `Credential files were left out of the workspace: ${formatPaths(excluded)}. If the task needs one, list it under include in evolve.yaml, or in workspace_include.`,
    included.length > 0 &&
      `The task names these credential files, so they were copied, and candidates may read them: ${formatPaths(included)}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

/** Includes the strings of JSON inside a literal, which is how an imported task names its evaluator. */
function listStringLiterals(source: string): string[] {
  return Array.from(source.matchAll(/(["'`])([^"'`\\\n]{1,1024})(?=\\?\1)/g), (match) => match[2]!);
}

/** A request may give a workspace's path from `/workspace`, where the control plane mounts it. */
export function normalizeWorkspacePath(path: string): string {
  return normalizePath(path.replace(/^\/workspace(\/+|$)/, ""));
}
