import { LRUCache } from "lru-cache";
import { type Candidate, MAIN_FILE } from "../../core/candidate.js";
import type { ProgramNode, Proposal, ProposalContext, Proposer } from "../../core/proposer.js";
import { detectLanguage, hasRuntime, type SourceLanguage } from "../../languages/registry.js";
import {
  findLiterals,
  formatLiteral,
  type NumericLiteral,
  relocateLiterals,
  replaceLiterals,
} from "./literals.js";
import { createMoveSampler } from "./moves.js";
import {
  classifyMoveOutcome,
  getRecentChildren,
  getTunerMemo,
  restoreTunerState,
  type TunerMemo,
  type TunerState,
} from "./state.js";

const MAX_SAMPLE_ATTEMPTS = 32;
const MAX_LISTED_CHANGES = 4;

/** Of a repository's files in no known language, only these are tuned. */
const CONFIGURATION_FILE = /\.(?:json|ya?ml|toml|ini|cfg|conf|properties|txt)$/i;

/** The literals of one of a candidate's files. */
interface TunableFile {
  path: string;
  code: string;
  literals: NumericLiteral[];
}

/**
 * A proposer that needs no model: an adaptive search over the parent's numeric literals.
 * With `baseline`, it changes no line that the same file of `baseline` has.
 */
export function createTuner(
  language: SourceLanguage,
  editableKeys?: string[],
  baseline?: Candidate,
): Proposer {
  const finder = new LiteralFinder(language, editableKeys);
  const findFiles = (candidate: Candidate): TunableFile[] =>
    baseline ? findChangedLiterals(finder, candidate, baseline) : finder.findFiles(candidate);
  return { propose: async (context) => proposeTuning(context, findFiles(context.parent.candidate)) };
}

function findChangedLiterals(
  finder: LiteralFinder,
  { files }: Candidate,
  baseline: Candidate,
): TunableFile[] {
  const changedEntries = Object.entries(files).filter(([path, code]) => code !== baseline.files[path]);
  return finder.findFiles({ files: Object.fromEntries(changedEntries) }).map(({ path, code, literals }) => {
    const baselineLines = new Set(baseline.files[path]?.split("\n").map((line) => line.trim()));
    const isOnChangedLine = ({ start }: NumericLiteral): boolean => {
      const [line] = code.slice(code.lastIndexOf("\n", start) + 1).split("\n", 1);
      return !baselineLines.has(line!.trim());
    };
    return { path, code, literals: literals.filter(isOnChangedLine) };
  });
}

export function hasTunableLiterals(
  candidate: Candidate,
  language: SourceLanguage,
  editableKeys?: string[],
): boolean {
  return new LiteralFinder(language, editableKeys).findFiles(candidate).length > 0;
}

/** Finds a candidate's literals. It tokenizes only the files that it has not seen recently. */
class LiteralFinder {
  /** By path. Consecutive parents usually differ only in their literal values. */
  readonly #previousFiles = new Map<string, TunableFile>();
  readonly #cache = new LRUCache<string, NumericLiteral[]>({ max: 16 });

  /** `mainLanguage` is that of `MAIN_FILE`. Any other file's follows from its path. */
  constructor(
    private readonly mainLanguage: SourceLanguage,
    private readonly editableKeys: string[] | undefined,
  ) {}

  /** Returns the files that have literals, ordered by path, so that an index identifies a literal. */
  findFiles({ files }: Candidate): TunableFile[] {
    return Object.keys(files)
      .sort()
      .map((path) => this.#parseFile(path, files[path]!))
      .filter(({ literals }) => literals.length > 0);
  }

  #parseFile(path: string, code: string): TunableFile {
    const previous = this.#previousFiles.get(path);
    if (previous?.code === code) return previous;
    const language = path === MAIN_FILE ? this.mainLanguage : detectLanguage(path);
    if (language === "text" && path !== MAIN_FILE && !CONFIGURATION_FILE.test(path))
      return { path, code, literals: [] };
    // In other languages, the surrounding characters decide whether digits are a number, and of which type.
    let literals =
      previous && hasRuntime(language) ? relocateLiterals(previous.code, previous.literals, code) : undefined;
    if (!literals) {
      const key = `${language} ${code}`;
      literals = this.#cache.get(key) ?? findLiterals(code, language, this.editableKeys);
      this.#cache.set(key, literals);
    }
    const file = { path, code, literals };
    this.#previousFiles.set(path, file);
    return file;
  }
}

function proposeTuning(context: ProposalContext, files: TunableFile[]): Proposal {
  const literals = files.length === 1 ? files[0]!.literals : files.flatMap((file) => file.literals);
  if (literals.length === 0)
    return { kind: "no_tunable_literals", error: "The program has no numeric literal to tune." };
  const { siblings, random } = context;
  const parentHash = hashValues(literals.map(({ value }) => value));
  // A memo refers to literals by index, so it is invalid if the source was edited since, such as by a repair.
  const parent =
    getTunerMemo(context.parent)?.tuned[0] === parentHash
      ? context.parent
      : { ...context.parent, memo: undefined };
  const tunerState = restoreTunerState(parent, siblings, literals);
  const start = getStartingValues(parent, literals, tunerState);
  const sampleMove = createMoveSampler(start, literals, tunerState, random);

  const knownHashes = [parentHash, hashValues(start), getTunerMemo(parent)?.tuned[1]];
  for (const child of getRecentChildren(siblings)) knownHashes.push(getTunerMemo(child)?.tuned[0]);

  for (let sampleCount = 1; ; sampleCount++) {
    const move = sampleMove(Math.floor(sampleCount / 4));
    const values = [...start];
    for (const [index, , to] of move.changes) values[index] = to;
    const valuesHash = hashValues(values);
    if (knownHashes.includes(valuesHash) && sampleCount < MAX_SAMPLE_ATTEMPTS) continue;
    const memo: TunerMemo = {
      ...tunerState,
      ...move,
      tuned: [valuesHash, parentHash],
      base: parent.fitness,
      seen: siblings.length,
    };
    return { ...applyValues(context.parent.candidate, files, values), operator: "tune", memo };
  }
}

/**
 * Engines may select a tied node. That crosses plateaus, but would let ineffective literals drift in the best
 * candidate, so their changes are reverted. So is a change that made the parent invalid.
 */
function getStartingValues(parent: ProgramNode, literals: NumericLiteral[], { dials }: TunerState): number[] {
  const values = literals.map(({ value }) => value);
  const memo = getTunerMemo(parent);
  if (!memo) return values;
  const outcome = classifyMoveOutcome(parent, memo);
  for (const [index, from] of memo.changes) {
    const affectsScore = dials.some(([literal, , , , isEffective]) => literal === index && isEffective);
    if (outcome === "broken" || (outcome === "same" && !affectsScore)) values[index] = from;
  }
  return values;
}

/** FNV-1a over the bytes of the values. */
function hashValues(values: number[]): number {
  let hash = 0x811c9dc5;
  const bytes = new Uint8Array(new Float64Array(values).buffer);
  for (let index = 0; index < bytes.length; index++) hash = Math.imul(hash ^ bytes[index]!, 0x01000193);
  return hash >>> 2;
}

/** `values` has one entry for each literal of `tunableFiles`. The summary reads "line 3: 0.5 → 0.62, line 9: 8 → 7". */
function applyValues(
  parent: Candidate,
  tunableFiles: TunableFile[],
  values: number[],
): { candidate: Candidate; summary: string } {
  const files = { ...parent.files };
  const descriptions: string[] = [];
  let [offset, changeCount] = [0, 0];
  for (const { path, code, literals } of tunableFiles) {
    const fileValues = values.slice(offset, offset + literals.length);
    offset += literals.length;
    const previousCount = changeCount;
    literals.forEach((literal, index) => {
      if (fileValues[index] === literal.value || ++changeCount > MAX_LISTED_CHANGES) return;
      const line = code.slice(0, literal.start).split("\n").length;
      const location = path === MAIN_FILE ? `line ${line}` : `${path}:${line}`;
      descriptions.push(
        `${location}: ${code.slice(literal.start, literal.end)} → ${formatLiteral(fileValues[index]!, literal)}`,
      );
    });
    if (changeCount > previousCount) files[path] = replaceLiterals(code, literals, fileValues);
  }
  if (changeCount > descriptions.length) descriptions.push(`and ${changeCount - descriptions.length} more`);
  return { candidate: { files }, summary: descriptions.join(", ") };
}
