/** A path that a line of a response gives for the edit or block below it. */
export interface PathLabel {
  path: string;
  /** False if the line is a sentence that only mentions the path. */
  isExplicit: boolean;
}

const MAX_LABEL_LENGTH = 400;
const LINE_PREFIX = /^(?:[#>*+=-]+|\d+[.)]|\/[/*]+|<!--|\.\.\.)\s+/;
const KEYWORD =
  /^(?:(?:new|updated?|modified|modify|edit|add|create|rewrite|in|for)\s+)?(?:(?:file ?name|file ?path|file|path)(?: \d+)?\s*[:=]?\s+)?/i;
const ANNOTATION = /\s+(?:[([][^()[\]]*[)\]]|[=-]{2,}>?|\*\/)$/;
const ATTRIBUTE = /\b(?:path|file|filename|name|title)=["']?([^"'\s>]+)|<(?:path|file|filename)>([^<]+)</i;
/** Has a directory or an extension. */
const PATH_SHAPE = /^[^\s"'`()<>|;,=:]*(?:\/[^\s"'`()<>|;,=:/]*\w|\.[A-Za-z]\w{0,11})$/;

/** Resolves the paths in a response against the files that its prompt named. */
export class PathResolver {
  readonly #paths: Set<string>;

  constructor(paths: Iterable<string>) {
    this.#paths = new Set(paths);
  }

  /** Returns the known file that `text` names, or else `text` as a relative path. */
  resolvePath(text: string): string {
    const path = text
      .trim()
      .replaceAll("\\", "/")
      .replace(/^(?:\.\/)+/, "");
    if (this.#paths.has(path)) return path;
    // An absolute path or a diff's prefix. Any other directory makes it another file.
    const segments = path.split("/");
    const maxPrefixLength = path[0] === "/" ? segments.length : Number(/^[ab]\//.test(path));
    for (let count = 1; count <= maxPrefixLength; count++) {
      const suffix = segments.slice(count).join("/");
      if (this.#paths.has(suffix)) return suffix;
    }
    return path;
  }

  hasPath(path: string): boolean {
    return this.#paths.has(this.expandPath(path));
  }

  /** Returns the only known file whose path ends with `path`, or else `path`. */
  expandPath(path: string): string {
    if (this.#paths.has(path)) return path;
    const matches = [...this.#paths].filter((known) => known.endsWith(`/${path}`));
    return matches.length === 1 ? matches[0]! : path;
  }

  /** Reads a heading, a comment, a tag or a fence's info string that holds a path, or a sentence that mentions one. */
  parseLabel(line: string): PathLabel | undefined {
    if (line.length > MAX_LABEL_LENGTH) return undefined;
    const explicitPath = this.parseExplicitPath(line);
    if (explicitPath) return { path: explicitPath, isExplicit: true };
    const words = line.match(/[\w./@+-]*\w/g) ?? [];
    const mentioned = new Set(
      words
        .map((word) => this.resolvePath(word))
        .map((path) => (PATH_SHAPE.test(path) ? this.expandPath(path) : path))
        .filter((path) => this.#paths.has(path)),
    );
    const newPath = /\b(?:new|create|add)\b[^`]{0,40}`([^`]+)`[^`]*:$/i.exec(line.trim())?.[1];
    if (newPath && PATH_SHAPE.test(newPath)) mentioned.add(this.resolvePath(newPath));
    return mentioned.size === 1 ? { path: [...mentioned][0]!, isExplicit: false } : undefined;
  }

  /** Returns the path if `line` has nothing else but markup and a keyword such as "File:". */
  parseExplicitPath(line: string): string | undefined {
    if (line.length > MAX_LABEL_LENGTH) return undefined;
    const attribute = ATTRIBUTE.exec(line);
    if (attribute && /^\s*(?:<|```|~~~)/.test(line)) return this.resolvePath(attribute[1] ?? attribute[2]!);
    const text = line
      .trim()
      .replace(/^(?:```+|~~~+)(?:[\w+#-]+[: ]\s*)?/, "")
      .replace(LINE_PREFIX, "")
      .replace(/\*\*|[`"]/g, "")
      .replace(/:$/, "")
      .replace(ANNOTATION, "")
      .replace(/^[[*'](.*)[\]*']$/, "$1")
      .replace(/:\d+(?:-\d+)?$/, "");
    for (const spelling of [text, text.replace(KEYWORD, "")]) {
      const path = this.resolvePath(spelling);
      if (this.#paths.has(path) || PATH_SHAPE.test(path)) return path;
    }
    return undefined;
  }
}
