import { type Candidate, findSource, listChanges } from "../../core/candidate.js";
import type { RepositoryPromptContext } from "../../core/domain.js";
import { detectLanguage, LANGUAGE_DEFINITIONS, type LanguageSyntax } from "../../languages/registry.js";
import { formatCodeBlock, truncateMiddle } from "../../util/text.js";
import { findMisreading, hasEditSyntax } from "./ambiguity.js";
import { applyEdits, type EditBlock, type EditError, getInsertedText } from "./edits.js";
import { findFileChanges, normalizeSearchMarkers, type ResponseChange } from "./file-changes.js";
import { PathResolver } from "./file-paths.js";
import { applyPatch, UNTERMINATED_PATCH } from "./hunks.js";
import { restoreLineEndings, toPlainText } from "./line-endings.js";
import { parseFilePatch } from "./patch.js";
import { findTopLevelNames, isCompleteProgram } from "./program.js";
import { mergeRegions, mergeRewrite } from "./protected-text.js";
import { findRegions } from "./regions.js";
import {
  extractAnswer,
  extractMetadata,
  FAILURES,
  MARKER_INSTRUCTION,
  type ResponseFailure,
  type ResponseMetadata,
  UNKNOWN_FORMAT,
} from "./response.js";

/** The request that a response answers. */
export interface RepositoryParseContext {
  repository: RepositoryPromptContext;
  parent: Candidate;
  /** The failed attempt, in a repair. Changes apply to it. */
  attempt?: Candidate;
  contextPaths: readonly string[];
  /** The sources that the prompt did not show in full. */
  omittedPaths: ReadonlySet<string>;
  requestsSelfRating?: boolean;
}

const MAX_CHANGES = 200;
const MAX_ECHO_LENGTH = 8000;
/** A file below this length may be replaced by a block of any length. */
const MIN_LENGTH_FOR_EXCERPT_CHECK = 600;

/** Parses the changes to a repository's files, and applies them atomically. */
export function parseRepositoryResponse(
  response: { text: string; truncated: boolean },
  parseContext: RepositoryParseContext,
): ResponseMetadata & ({ candidate: Candidate } | ResponseFailure) {
  const { parent, attempt, contextPaths, requestsSelfRating } = parseContext;
  const extracted = extractAnswer(
    { ...response, text: normalizeSearchMarkers(response.text) },
    requestsSelfRating,
  );
  if ("error" in extracted) return extracted;
  const { answer, fullText } = extracted;
  const base = attempt ?? parent;
  const resolver = new PathResolver([...Object.keys(base.files), ...contextPaths]);
  const changes = findFileChanges(answer, resolver);
  if (changes.length === 0)
    return hasEditSyntax(answer) ? { ...FAILURES.ambiguous, diagnosis: UNKNOWN_FORMAT } : FAILURES.noCode;

  const [start, end] = [changes[0]!.start, changes.at(-1)!.end];
  const prose = answer
    .slice(0, start)
    .split("\n")
    .filter((line) => !resolver.parseExplicitPath(line));
  const metadata = extractMetadata(prose.join("\n"), fullText.slice(end), requestsSelfRating);
  const editor = new FileSetEditor(base, resolver, parseContext);
  const rejection = editor.applyChanges(changes);
  if (rejection) {
    const echo = formatCodeBlock(truncateMiddle(answer.trim(), MAX_ECHO_LENGTH));
    const diagnosis = `${echo}\nNo change was applied, so give all of them again. ${rejection.reason}`;
    return { ...metadata, ...rejection.failure, diagnosis };
  }
  const candidate = editor.getCandidate();
  const isUnchanged = [base, parent].some((known) => listChanges(known, candidate).length === 0);
  return { ...metadata, ...(isUnchanged ? FAILURES.unchanged : { candidate }) };
}

interface Rejection {
  failure: ResponseFailure;
  reason: string;
}

type ChangeOf<Kind> = Extract<ResponseChange, { kind: Kind }>;

/** Applies changes to a copy of a candidate's files. */
class FileSetEditor {
  readonly #files: Map<string, string>;
  /** The path of the latest change. Models name a file once for several edits. */
  #previousPath: string | undefined;

  constructor(
    private readonly base: Candidate,
    private readonly resolver: PathResolver,
    private readonly parseContext: RepositoryParseContext,
  ) {
    this.#files = new Map(Object.entries(base.files));
  }

  getCandidate(): Candidate {
    return { files: Object.fromEntries(this.#files) };
  }

  applyChanges(changes: ResponseChange[]): Rejection | undefined {
    if (changes.length > MAX_CHANGES)
      return { failure: FAILURES.mismatch, reason: `The limit is ${MAX_CHANGES} changes.` };
    let appliedCount = 0;
    for (const change of changes) {
      const path = this.#findPath(change);
      // Any other block is an example or an output.
      if (!path && change.kind === "block") continue;
      const rejection = path ? this.#applyChange(path, change) : describeMissingPath(change);
      if (rejection) return rejection;
      this.#previousPath = path;
      appliedCount++;
    }
    return appliedCount === 0 ? describeMissingPath(changes[0]!) : undefined;
  }

  #findPath(change: ResponseChange): string | undefined {
    const { label, kind } = change;
    if (kind === "unterminated_patch") return undefined;
    const createsFile =
      kind === "block" ||
      (kind === "patch" && change.isNewFile) ||
      (kind === "edit" && getInsertedText(change.edit) !== undefined);
    const isNewSource = label && createsFile && this.parseContext.repository.isSource(label.path);
    const labelPath = label && (isNewSource ? label.path : this.resolver.expandPath(label.path));
    if (label?.isExplicit) return labelPath;
    if (kind === "block") return this.#findReplacedPath(change, labelPath);
    if (kind === "delete" || createsFile) return labelPath;

    const fitsFile = (path: string | undefined): path is string =>
      path !== undefined && this.#files.has(path) && "code" in this.#editFile(path, change);
    const likelyPath = [labelPath, this.#previousPath].find(fitsFile);
    if (likelyPath) return likelyPath;
    const paths = [...this.#files.keys()];
    const matchingPaths = paths.length === 1 ? paths : paths.filter(fitsFile);
    if (matchingPaths.length === 0) return labelPath ?? this.#previousPath;
    return matchingPaths.length === 1 ? matchingPaths[0] : undefined;
  }

  /** A block without an explicit path replaces a file only if it is evidently a complete version of it. */
  #findReplacedPath({ body, tag }: ChangeOf<"block">, labelPath: string | undefined): string | undefined {
    if (labelPath && !this.#files.has(labelPath))
      return this.parseContext.repository.isSource(labelPath) ? labelPath : undefined;
    const matchingPaths = (labelPath ? [labelPath] : [...this.#files.keys()]).filter((path) => {
      const [source, syntax] = [this.#files.get(path)!, getSyntax(path)];
      if (syntax && tag && !syntax.tags.includes(tag)) return false;
      const hasNames = syntax && findTopLevelNames(source, syntax).size > 0;
      return (hasNames || labelPath || this.#files.size === 1) && isCompleteProgram(body, source, syntax);
    });
    return matchingPaths.length === 1 ? matchingPaths[0] : undefined;
  }

  #applyChange(path: string, change: ResponseChange): Rejection | undefined {
    const rejection = this.#checkPath(path);
    if (rejection || change.kind === "unterminated_patch") return rejection;
    if (change.kind === "delete") return this.#deleteFile(path);
    const text = getWholeText(change);
    const isInsertion = change.kind === "edit" && this.#files.get(path)?.trim();
    if (text !== undefined && !isInsertion) return this.#replaceFile(path, text);
    if (change.kind === "block") return undefined;
    if (!this.#files.has(path)) return describeMissingFile(path);

    const newPath = change.kind === "patch" ? change.newPath : undefined;
    const isPureMove = newPath && change.kind === "patch" && !change.lines.some((line) => /^[+-]/.test(line));
    const editRejection = isPureMove ? undefined : this.#applyEdit(path, change);
    if (editRejection || !newPath) return editRejection;
    const source = this.#files.get(path)!;
    this.#files.delete(path);
    this.#files.set(newPath, source);
    return this.#checkPath(newPath);
  }

  #checkPath(path: string): Rejection | undefined {
    const { isSource, sources } = this.parseContext.repository;
    if (isSource(path)) return undefined;
    return {
      failure: FAILURES.readOnly,
      reason: `The file ${path} cannot be changed, added or deleted. Only files that match ${sources.join(", ")} can.`,
    };
  }

  #deleteFile(path: string): Rejection | undefined {
    const source = this.#files.get(path);
    if (source === undefined)
      return Object.hasOwn(this.base.files, path) ? undefined : describeMissingFile(path);
    if (findRegions(source).length > 0)
      return { failure: FAILURES.markers, reason: `${path}: ${MARKER_INSTRUCTION}` };
    this.#files.delete(path);
    return undefined;
  }

  #editFile(path: string, change: ChangeOf<"edit" | "patch">): { code: string } | EditError {
    const [source, comment] = [toPlainText(this.#files.get(path)!), getSyntax(path)?.comment];
    return change.kind === "edit"
      ? applyEdits(source, [change.edit], comment)
      : applyPatch(source, parseFilePatch(change.lines, source, change.mayHaveProse), comment);
  }

  #applyEdit(path: string, change: ChangeOf<"edit" | "patch">): Rejection | undefined {
    const result = this.#editFile(path, change);
    if ("editError" in result) {
      const subject = change.kind === "edit" ? describeEdit(change.edit) : undefined;
      const error = subject ? result.editError.replace(/^Edit 1/, () => subject) : result.editError;
      return { failure: FAILURES.mismatch, reason: `${path}: ${error}` };
    }
    const merged = mergeRegions(toPlainText(this.#files.get(path)!), result.code, getSyntax(path));
    if (!merged || merged.hasDroppedChanges)
      return {
        failure: FAILURES.outside,
        reason: `${path}: ${merged?.dependencyError ?? MARKER_INSTRUCTION}`,
      };
    return this.#writeFile(path, merged.code);
  }

  #replaceFile(path: string, text: string): Rejection | undefined {
    const [source, syntax] = [toPlainText(this.#files.get(path) ?? ""), getSyntax(path)];
    if (source && this.parseContext.omittedPaths.has(path))
      return {
        failure: FAILURES.ambiguous,
        reason: `${path} was not shown in full, so change it with edits.`,
      };
    if (isExcerpt(text, source, syntax))
      return {
        failure: FAILURES.ambiguous,
        reason: `The block for ${path} seems to be only a part of the file. Use edits. If it is the whole file, put the line \`DELETE: ${path}\` before it.`,
      };
    const merged = mergeRewrite(source, text, syntax);
    if (!merged) return { failure: FAILURES.markers, reason: `${path}: ${MARKER_INSTRUCTION}` };
    if (merged.dependencyError)
      return { failure: FAILURES.dependency, reason: `${path}: ${merged.dependencyError}` };
    // A quoted file differs from its source at most in the blank lines around it.
    return source && merged.code.trim() === source.trim() ? undefined : this.#writeFile(path, merged.code);
  }

  #writeFile(path: string, text: string): Rejection | undefined {
    const original = this.#files.get(path) ?? findSource(this.base, path) ?? "";
    const misreading = findMisreading(text, [original], getSyntax(path));
    if (misreading) return { failure: FAILURES.ambiguous, reason: `${path}: ${misreading}` };
    const hasFinalNewline = original === "" || original.endsWith("\n");
    this.#files.set(path, restoreLineEndings(original, hasFinalNewline ? text : text.replace(/\n$/, "")));
    return undefined;
  }
}

function getSyntax(path: string): LanguageSyntax | undefined {
  return LANGUAGE_DEFINITIONS[detectLanguage(path)].syntax;
}

/** Returns the file's new text, if `change` gives all of it. */
function getWholeText(change: ResponseChange): string | undefined {
  if (change.kind === "block") return change.body;
  if (change.kind === "edit") return getInsertedText(change.edit);
  if (change.kind !== "patch" || !change.isNewFile) return undefined;
  const lines = change.lines.slice(0, change.lines.findLastIndex((line) => line[0] === "+") + 1);
  return lines.flatMap((line) => (/^(?:@@|\\)/.test(line) ? [] : `${line.replace(/^\+/, "")}\n`)).join("");
}

/** Whether `text` is under half as long as `source`, and is indented or lacks most of its top-level names. */
function isExcerpt(text: string, source: string, syntax: LanguageSyntax | undefined): boolean {
  if (source.length < MIN_LENGTH_FOR_EXCERPT_CHECK || text.length * 2 > source.length) return false;
  if (!syntax || /^\n*[ \t]+\S/.test(text)) return true;
  const names = findTopLevelNames(source, syntax);
  return names.intersection(findTopLevelNames(text, syntax)).size * 2 < names.size;
}

function describeEdit({ lines }: EditBlock): string {
  return `The edit that starts with \`${truncateMiddle(lines.find((line) => line.trim())?.trim() ?? "", 80)}\``;
}

function describeMissingPath({ kind }: ResponseChange): Rejection {
  return kind === "unterminated_patch"
    ? { failure: FAILURES.mismatch, reason: UNTERMINATED_PATCH }
    : {
        failure: FAILURES.ambiguous,
        reason:
          "A change does not name its file. Put the path alone on the line before each edit or whole file.",
      };
}

function describeMissingFile(path: string): Rejection {
  return {
    failure: FAILURES.mismatch,
    reason: `There is no file ${path}. To add it, give its path and then its whole text in a fenced block.`,
  };
}
