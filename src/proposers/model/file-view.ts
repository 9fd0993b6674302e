import { detectLanguage } from "../../languages/registry.js";
import { formatCodeBlock } from "../../util/text.js";
import { PathResolver } from "./file-paths.js";
import { toPlainText } from "./line-endings.js";

type FileTexts = Readonly<Record<string, string>>;

/** Files as a prompt shows them. */
export interface FileView {
  text: string;
  /** The files that are outlined, listed or only counted. */
  omittedPaths: Set<string>;
}

/** The characters of a file's fences, in addition to its path. */
const FILE_OVERHEAD = 24;
/** If not all files fit, whole files take this share of the limit, and outlines the rest. */
const FULL_TEXT_SHARE = 0.7;
const MAX_OUTLINE_LINE_LENGTH = 110;
const DECLARATION =
  /^[ \t]{0,8}(?:(?:pub(?:\([\w ]+\))?|export|default|async|unsafe|const(?= fn)|static|public|private|protected|abstract|final) )*(?:def|class|fn|func|function|struct|enum|trait|impl|interface|type|mod|namespace|macro_rules!)[ <]|^ {0,4}(?!(?:if|for|while|switch|return|else|catch|with|elif)\b)\w[\w:<>,*&[\] ]{0,100}[ *&:]\w+\([^;]*$|^export |^#{1,3} (?=[A-Z][^.]*$)/;

/**
 * Formats `files` within `maxLength`: in full if all fit, or else in order of `getPriority` (highest first) in full,
 * as outlines and as names. `getPosition` orders the output, so that files which rarely change form a common prefix.
 */
export function formatFiles(
  files: FileTexts,
  maxLength: number,
  getPriority: (path: string) => number,
  getPosition: (path: string) => number = () => 0,
): FileView {
  const paths = Object.keys(files).sort();
  const getLength = (path: string): number => files[path]!.length + path.length + FILE_OVERHEAD;
  const formatWholeFiles = (wholePaths: string[]): string[] =>
    wholePaths
      .toSorted((a, b) => getPosition(a) - getPosition(b))
      .map((path) => formatFile(path, toPlainText(files[path]!)));
  if (paths.reduce((sum, path) => sum + getLength(path), 0) <= maxLength)
    return { text: formatWholeFiles(paths).join("\n\n"), omittedPaths: new Set() };

  const priorities = new Map(paths.map((path) => [path, getPriority(path)]));
  const ranked = paths.toSorted((a, b) => priorities.get(b)! - priorities.get(a)!);
  const omittedPaths = new Set<string>();
  let remainingLength = maxLength;
  for (const path of ranked) {
    if (remainingLength - getLength(path) < maxLength * (1 - FULL_TEXT_SHARE)) omittedPaths.add(path);
    else remainingLength -= getLength(path);
  }
  const wholeFiles = formatWholeFiles(paths.filter((path) => !omittedPaths.has(path)));
  const outlines = formatOutlines(files, [...omittedPaths], remainingLength);
  return { text: [...wholeFiles, `## Not shown in full\n${outlines}`].join("\n\n"), omittedPaths };
}

function formatFile(path: string, text: string, label = path): string {
  return `${label}\n${formatCodeBlock(text, detectLanguage(path))}`;
}

/** Names all of `paths` if they fit, and outlines as many of the first ones as possible. */
function formatOutlines(files: FileTexts, paths: string[], maxLength: number): string {
  const formatName = (path: string): string => `${path} (${countLines(files[path]!)} lines)`;
  const namesLength = paths.reduce((sum, path) => sum + path.length + 16, 0);
  const hasAllNames = namesLength <= maxLength;
  let remainingLength = hasAllNames ? maxLength - namesLength : maxLength / 2;
  // Every file gets a share, so that one long outline does not displace the others.
  const maxOutlineLength = remainingLength / Math.min(paths.length, 4);
  const entries: string[] = [];
  for (const path of paths) {
    if (remainingLength < MAX_OUTLINE_LINE_LENGTH && !hasAllNames) break;
    const outline =
      remainingLength < MAX_OUTLINE_LINE_LENGTH
        ? ""
        : createOutline(files[path]!, Math.min(remainingLength, maxOutlineLength));
    entries.push(formatName(path) + outline);
    remainingLength -= hasAllNames ? outline.length : entries.at(-1)!.length + 1;
  }
  return [...entries, ...listDirectory(paths.slice(entries.length), "", maxLength / 2)].join("\n");
}

/** Lists the declarations of `source` with their line numbers, each after a newline. */
function createOutline(source: string, maxLength: number): string {
  let outline = "";
  for (const [index, line] of source.split("\n").entries()) {
    const start = line.slice(0, MAX_OUTLINE_LINE_LENGTH).trimEnd();
    if (!DECLARATION.test(start)) continue;
    const entry = `\n  ${index + 1}: ${start.replace(/ ?[{:]$/, "")}`;
    if (outline.length + entry.length + 4 > maxLength) return `${outline}\n  …`;
    outline += entry;
  }
  return outline;
}

/** Lists the files and subdirectories of `directory`, which is empty or ends with a slash. */
function listDirectory(paths: string[], directory: string, maxLength: number): string[] {
  const groups = Map.groupBy(paths, (path) => path.slice(0, path.indexOf("/", directory.length) + 1) || path);
  const [first] = groups.keys();
  if (groups.size === 1 && first!.endsWith("/")) return listDirectory(paths, first!, maxLength);
  const lines: string[] = [];
  let length = 0;
  for (const [name, members] of groups) {
    const line = name.endsWith("/") ? `${name} (${members.length} files)` : name;
    length += line.length + 1;
    if (length > maxLength - 60)
      return [...lines, `… and ${groups.size - lines.length} more in ${directory || "./"}`];
    lines.push(line);
  }
  return lines;
}

function countLines(text: string): number {
  let count = Number(!text.endsWith("\n"));
  for (let offset = text.indexOf("\n"); offset >= 0; offset = text.indexOf("\n", offset + 1)) count++;
  return count;
}

export const READ_INSTRUCTION =
  "To see files that are not shown in full, answer with nothing but lines such as `READ: path`, `READ: path:100-300` or `READ: directory/`.";

const READ_LINE = /^[ \t>*`-]{0,10}READ\**:?\**[ \t]+(.{1,400})$/gm;
const MAX_READ_REQUESTS = 20;

/** Returns the arguments of a response's READ lines. */
export function findReadRequests(response: string): string[] {
  return Array.from(response.matchAll(READ_LINE), ([, argument]) =>
    argument!.replace(/[`*"]/g, "").trim(),
  ).slice(0, MAX_READ_REQUESTS);
}

/** Answers `requests` from `files`, within `maxLength`. `wholePaths` are the files that the text has in full. */
export function formatRequestedFiles(
  requests: string[],
  files: FileTexts,
  maxLength: number,
): { text: string; wholePaths: string[] } {
  const paths = Object.keys(files).sort();
  const resolver = new PathResolver(paths);
  const [parts, wholePaths]: [string[], string[]] = [[], []];
  let remainingLength = maxLength;
  // The latest requests come first, since the model has already seen the others.
  for (const request of [...new Set(requests)].reverse()) {
    const [, name, first = "1", last = "Infinity"] =
      /^(.*?)(?:(?::| lines? )\s*(\d+)(?:\s*[-–]\s*(\d+))?)?$/.exec(request)!;
    const path = resolver.expandPath(resolver.resolvePath(name!));
    let part: string;
    if (Object.hasOwn(files, path)) {
      const excerpt = formatLineRange(path, files[path]!, Number(first), Number(last), remainingLength);
      if (excerpt.isWhole) wholePaths.push(path);
      part = excerpt.text;
    } else {
      const members = paths.filter((each) =>
        each.startsWith(path.replace(/^\.$|(?<=[^/])$/, (dot) => (dot ? "" : "/"))),
      );
      part =
        members.length > 0
          ? formatOutlines(files, members, Math.max(remainingLength / 2, 0))
          : `${path} is not among the files that you can read.`;
    }
    remainingLength -= part.length;
    parts.unshift(part);
  }
  return { text: parts.join("\n\n"), wholePaths };
}

function formatLineRange(
  path: string,
  source: string,
  first: number,
  last: number,
  maxLength: number,
): { text: string; isWhole: boolean } {
  const lines = toPlainText(source).replace(/\n$/, "").split("\n");
  const start = Math.min(Math.max(first, 1), lines.length) - 1;
  let [end, length] = [start, path.length + 2 * FILE_OVERHEAD];
  while (end < Math.min(last, lines.length) && length + lines[end]!.length < maxLength)
    length += lines[end++]!.length + 1;
  if (end === start) return { text: `${path} does not fit. Request fewer files or lines.`, isWhole: false };
  const isWhole = end - start === lines.length;
  const label = isWhole ? path : `${path} (lines ${start + 1}-${end} of ${lines.length})`;
  return { text: formatFile(path, lines.slice(start, end).join("\n"), label), isWhole };
}
