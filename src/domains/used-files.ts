import { posix } from "node:path";
import { detectLanguage } from "../languages/registry.js";

const WORD_PATTERN = /[\p{L}\p{N}_]+/gu;
/** Captures the extension of a glob or a computed name: `*.md`, `{index}.md`, `%d.md`, `$name.md` or `".md"`. */
const COMPUTED_NAME_PATTERN = /(?:[*?}]|[%$]\w+|[(+,=] *["'`])[\w-]*(\.\w+)\b(?!\()/g;
/** A call that lists a directory, other than a glob whose pattern ends in an extension. */
const LISTING_PATTERN =
  /\b(?:(?:list|scan|iter|read|open|walk)_?dir(?:Sync)?|f?walk|iter_modules|walk_packages|list_?files|directory_iterator|[ir]?glob(?:Sync)?(?!\([^\n]{0,200}?\*[\w-]*\.\w+["'`]))\b(?:\(| \w+\()|(?:^|[;|`(] *)(?:ls|find) +[^\s=]/im;

/**
 * Returns the `paths` that `text` may use, directly or through the source files among them. It errs toward more: the
 * stem or a parent directory of a path is a word, a glob has its extension, or any directory is listed.
 */
export function findUsedPaths(
  text: string,
  paths: string[],
  readText: (path: string) => string,
): Set<string> {
  return collectPaths([text], paths, readText, (texts) => {
    if (texts.some((each) => LISTING_PATTERN.test(each))) return () => true;
    const extensions = new Set(
      texts.flatMap((each) => Array.from(each.matchAll(COMPUTED_NAME_PATTERN), ([, extension]) => extension)),
    );
    const isMentioned = createWordMatcher(texts);
    return (path) => {
      const { name, ext } = posix.parse(path);
      // The number in a name such as case_3 may be computed.
      const names = [name, name.replace(/\d+$/, ""), ...path.split("/").slice(0, -1)];
      return extensions.has(ext) || names.some(isMentioned);
    };
  });
}

/** Returns the `paths` whose stem is a word of `texts`, or of a source file among those paths. */
export function findMentionedPaths(
  texts: string[],
  paths: string[],
  readText: (path: string) => string,
): Set<string> {
  return collectPaths(texts, paths, readText, (newTexts) => {
    const isMentioned = createWordMatcher(newTexts);
    return (path) => isMentioned(posix.parse(path.replace(/\/(?:__init__|index|mod)\.\w+$/, "")).name);
  });
}

export function isCodePath(path: string): boolean {
  return detectLanguage(path) !== "text";
}

function collectPaths(
  initialTexts: string[],
  paths: string[],
  readText: (path: string) => string,
  createMatcher: (texts: string[]) => (path: string) => boolean,
): Set<string> {
  const collectedPaths = new Set<string>();
  for (let texts = initialTexts; texts.length > 0;) {
    const isMatch = createMatcher(texts);
    const newPaths = paths.filter((path) => !collectedPaths.has(path) && isMatch(path));
    for (const path of newPaths) collectedPaths.add(path);
    texts = collectedPaths.size < paths.length ? newPaths.filter(isCodePath).map(readText) : [];
  }
  return collectedPaths;
}

function createWordMatcher(texts: string[]): (name: string) => boolean {
  const words = new Set(texts.flatMap((text) => text.match(WORD_PATTERN) ?? []));
  return (name) => name.match(WORD_PATTERN)?.every((word) => words.has(word)) ?? false;
}
