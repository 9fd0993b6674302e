/** A version of the program under search: the source of each editable file, by its path in the task. */
export interface Candidate {
  readonly files: Readonly<Record<string, string>>;
}

/** The path of a candidate's only file. Its name in the sandbox and in storage depends on the run. */
export const MAIN_FILE = "main";

/** The `suffix` of a target whose programs are serialized file sets. */
export const FILE_SET_SUFFIX = ".files.json";

export function createCandidate(source: string): Candidate {
  return { files: { [MAIN_FILE]: source } };
}

/** Returns the source of a single-file candidate. Throws for any other, which the caller does not support. */
export function getSource({ files }: Candidate): string {
  const [source, ...others] = Object.values(files);
  if (source !== undefined && others.length === 0) return source;
  throw new Error(`Expected a candidate of one file, but it has ${Object.keys(files).length}.`);
}

/** Whether the candidate is the one unnamed file of a task that is not a repository. */
export function hasOnlyMainFile({ files }: Candidate): boolean {
  return Object.keys(files).join() === MAIN_FILE;
}

/** Returns null if the candidate has no file at `path`. */
export function findSource({ files }: Candidate, path: string): string | null {
  return Object.hasOwn(files, path) ? files[path]! : null;
}

/** Concatenates all files, for a measure such as length or similarity that ignores their paths. */
export function joinSources({ files }: Candidate): string {
  return Object.values(files).join("");
}

/** Returns an error message unless all files can be written under one directory, each to its own path. */
export function findPathError({ files }: Candidate): string | undefined {
  const paths = Object.keys(files);
  if (paths.length === 0) return "The candidate has no files; it needs at least one.";
  for (const path of paths) {
    const segments = path.split("/");
    const subject = `The candidate's path ${JSON.stringify(path)}`;
    if (!path.isWellFormed() || /[\\\p{Cc}]/u.test(path) || segments.some((name) => /^\.{0,2}$/.test(name)))
      return `${subject} is invalid. Use a relative path with no empty, "." or ".." segment, backslash or control character.`;
    if (segments.some((_, count) => count > 0 && Object.hasOwn(files, segments.slice(0, count).join("/"))))
      return `${subject} has another of its files as a parent directory. Rename one of them.`;
  }
  return undefined;
}

/** The inverse of `listChanges`. */
export function withChanges(
  base: Candidate,
  changes: Iterable<[path: string, source: string | null]>,
): Candidate {
  const entries = [...new Map([...Object.entries(base.files), ...changes])];
  return {
    files: Object.fromEntries(entries.filter((entry): entry is [string, string] => entry[1] !== null)),
  };
}

/** The files of `after` that differ from those of `before`, sorted by path. Null marks a deleted file. */
export function listChanges(before: Candidate, after: Candidate): [path: string, source: string | null][] {
  return [...new Set([...Object.keys(before.files), ...Object.keys(after.files)])]
    .filter((path) => findSource(before, path) !== findSource(after, path))
    .sort()
    .map((path) => [path, findSource(after, path)]);
}
