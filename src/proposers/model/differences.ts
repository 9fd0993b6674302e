// Comparisons by sets of lines, which take linear time, unlike a diff.
import { type Candidate, listChanges, MAIN_FILE } from "../../core/candidate.js";
import { detectLanguage, LANGUAGE_DEFINITIONS, type SourceLanguage } from "../../languages/registry.js";
import { formatCodeBlock, truncateMiddle } from "../../util/text.js";
import { stripComments } from "./comments.js";
import { toPlainText } from "./line-endings.js";

const ELLIPSIS = "…";
/** A source of up to this length is shown whole. */
const SHORT_LENGTH = 400;
const MAX_SUMMARY_LENGTH = 200;
const MAX_QUOTE_LENGTH = 60;
/** Captures the start of the line if the string is a statement of its own. */
const TRIPLE_QUOTED_STRING = /(?:((?<![^\n])[ \t]*[rR]?)|)("""|'{3})[\s\S]*?(?:\2|$)/g;

/** Returns the lines of a file. In a program, a line that is only a comment or a docstring is empty. */
function getCodeLines({ files }: Candidate, path: string, language: SourceLanguage): string[] {
  const fileLanguage = path === MAIN_FILE ? language : detectLanguage(path);
  const source = toPlainText(files[path] ?? "");
  const code =
    fileLanguage === "python"
      ? source.replace(TRIPLE_QUOTED_STRING, (text, lineStart) =>
          lineStart === undefined ? text : text.replace(/.+/g, ""),
        )
      : source;
  return stripComments(code.split("\n"), LANGUAGE_DEFINITIONS[fileLanguage].syntax?.comment);
}

/** Describes in one line how `candidate` differs from `parent`, for an attempt that has no summary. */
export function describeChange(parent: Candidate, candidate: Candidate, language: SourceLanguage): string {
  const descriptions = listChanges(parent, candidate)
    .slice(0, 10)
    .map(([path]) => {
      if (candidate.files[path] === undefined) return `deleted ${path}`;
      if (parent.files[path] === undefined) return `added ${path}`;
      const [oldLines, newLines] = [parent, candidate].map(
        (version) => new Set(getCodeLines(version, path, language).flatMap((line) => line.trim() || [])),
      ) as [Set<string>, Set<string>];
      const description = describeLines(
        [...oldLines.difference(newLines)],
        [...newLines.difference(oldLines)],
      );
      return path === MAIN_FILE ? description : `${path}: ${description}`;
    });
  return truncateMiddle(descriptions.join("; "), MAX_SUMMARY_LENGTH).toWellFormed();
}

function describeLines(removed: string[], added: string[]): string {
  const quote = (line: string): string => `\`${truncateMiddle(line, MAX_QUOTE_LENGTH)}\``;
  if (removed.length + added.length === 0) return "changed only comments, whitespace or the order of lines";
  if (removed.length === added.length && added.length <= 2)
    return added.map((line, index) => `${quote(removed[index]!)} became ${quote(line)}`).join(", ");
  // Longer lines say more about the approach than imports and brackets do.
  const examples = new Set(
    (added.length > 0 ? added : removed).toSorted((a, b) => b.length - a.length).slice(0, 2),
  );
  const quotes = [...examples].map(quote).join(", ");
  return `+${added.length} -${removed.length} lines, ${added.length > 0 ? "adding" : "removing"} ${quotes}`;
}

/**
 * Formats the code of `other` that `reference` lacks, within `maxLength`. Returns undefined if there is none.
 * `isWhole` is set if the text has all of `other`, which is barely longer.
 */
export function formatDifferences(
  other: Candidate,
  reference: Candidate,
  language: SourceLanguage,
  maxLength: number,
): { text: string; isWhole: boolean } | undefined {
  const parts: string[] = [];
  let [remainingLength, isWhole] = [maxLength, true];
  for (const [path] of listChanges(reference, other)) {
    const source = other.files[path];
    if (source === undefined || remainingLength < 100) continue;
    const excerpt = createExcerpt(
      toPlainText(source),
      getCodeLines(other, path, language),
      new Set(getCodeLines(reference, path, language)),
      remainingLength,
    );
    if (!excerpt) continue;
    isWhole &&= path === MAIN_FILE && excerpt === source;
    parts.push(
      path === MAIN_FILE
        ? formatCodeBlock(excerpt, language)
        : `${path}\n${formatCodeBlock(excerpt, detectLanguage(path))}`,
    );
    remainingLength -= parts.at(-1)!.length;
  }
  return parts.length > 0 ? { text: parts.join("\n"), isWhole } : undefined;
}

/** Returns each run of `codeLines` that `referenceLines` lacks, after its preceding line. */
function createExcerpt(
  source: string,
  codeLines: string[],
  referenceLines: Set<string>,
  maxLength: number,
): string {
  const isNew = codeLines.map((line) => !referenceLines.has(line) && line.trim() !== "");
  if (!isNew.includes(true)) return "";
  if (source.length <= Math.min(SHORT_LENGTH, maxLength)) return source;
  let excerpt = "";
  let nextIndex = 0;
  for (const [index, line] of codeLines.entries()) {
    if (!isNew[index] && !isNew[index + 1] && !(isNew[index + 2] && isNew[index - 1])) continue;
    if (line.trim()) excerpt += `${index > nextIndex ? `${ELLIPSIS}\n` : ""}${line}\n`;
    if (line.trim() || index === nextIndex) nextIndex = index + 1;
    if (excerpt.length > maxLength) {
      const end = excerpt.lastIndexOf("\n", maxLength - 2) + 1;
      return excerpt.slice(0, end > maxLength / 2 ? end : maxLength - 1).toWellFormed() + ELLIPSIS;
    }
  }
  return source.length <= maxLength && excerpt.length > 0.8 * source.length ? source : excerpt;
}
