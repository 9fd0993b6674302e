import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { type Static, Type } from "@sinclair/typebox";
import { CATEGORIES, type GeneCategory, SharedGene } from "../contract/genes.js";
import { ResourceName } from "../contract/primitives.js";
import { InvalidFieldError, validateInput } from "../contract/validate.js";
import { createPrivateDirectory, writeFileAtomic } from "../storage/disk.js";
import { getErrorMessage } from "../util/errors.js";
import { parseJson, toNdjson } from "../util/text.js";
import { COMMON_KINDS, toLearnedGeneId } from "./change-kinds.js";
import { isProse, toGeneText } from "./gene.js";
import type { GeneLogEntry } from "./library/audit-log.js";
import { createBundledEntries, type GeneLibrary } from "./library/library.js";
import { applyGeneLogEntry, isNewOrChanged } from "./library/reducer.js";
import { findGene, type GeneLibraryState, getGeneStatus, type StoredGene } from "./library/state.js";
import { FAILURE_MASK, matchSignals, toSignalMask, toSignalNames } from "./signals.js";

const SharingSettings = Type.Object({
  format: Type.Literal(1),
  enabled: Type.Boolean(),
  folder: Type.Optional(Type.String()),
  /** The name under which this library's genes appear. */
  agent: ResourceName,
  deny: Type.Array(Type.String({ pattern: "\\S", description: "some text" }), { default: [] }),
});
export type SharingSettings = Static<typeof SharingSettings>;

/** Returns undefined if sharing was never configured. A corrupted file is an error, or its deny list would be lost. */
export function readSharingSettings(library: GeneLibrary): SharingSettings | undefined {
  const path = getSettingsPath(library);
  try {
    return existsSync(path)
      ? validateInput(SharingSettings, JSON.parse(readFileSync(path, "utf8")))
      : undefined;
  } catch (error) {
    throw new Error(`${path}: ${getErrorMessage(error)}`);
  }
}

export function updateSharingSettings(
  library: GeneLibrary,
  changes: Partial<SharingSettings>,
): SharingSettings {
  const previous = readSharingSettings(library);
  const sharing = validateInput(SharingSettings, {
    format: 1,
    enabled: changes.enabled ?? previous?.enabled ?? false,
    folder: changes.folder ?? previous?.folder,
    // Random, so that it reveals neither the host name nor the library name.
    agent: changes.agent ?? previous?.agent ?? `agent-${randomBytes(4).toString("hex")}`,
    deny: changes.deny ?? previous?.deny,
  });
  if (sharing.enabled && !sharing.folder) throw new Error("Sharing needs a directory: set it with --folder.");
  createPrivateDirectory(library.directory);
  writeFileAtomic(getSettingsPath(library), `${JSON.stringify(sharing, null, 2)}\n`, 0o600);
  return sharing;
}

function requireSharingSettings(library: GeneLibrary): Required<SharingSettings> {
  const sharing = readSharingSettings(library);
  if (sharing?.enabled && sharing.folder) return { ...sharing, folder: sharing.folder };
  const name = basename(library.directory);
  throw new Error(
    `Sharing is off for the library ${name}. To turn it on: evolve genes sharing on --library ${name} --folder DIRECTORY`,
  );
}

function getSettingsPath({ directory }: GeneLibrary): string {
  return join(directory, "sharing.json");
}

const PLAIN_ID = /^[\w~:.-]+$/;
const COMMON_IDS = new Set(COMMON_KINDS.map(toLearnedGeneId));

interface ShareResult {
  file: string;
  shared: string[];
  withheld: { id: string; reason: string }[];
}

/** Replaces this library's shared file with its promoted genes, which withdraws any that are no longer eligible. */
export function exportSharedGenes(library: GeneLibrary, tags: string[], vetted: string[] = []): ShareResult {
  const { folder: directory, agent, deny } = requireSharingSettings(library);
  const { state } = library;
  const now = library.now();
  const result: ShareResult = { file: join(directory, agent + SHARED_FILE_SUFFIX), shared: [], withheld: [] };
  const lines: object[] = [];
  for (const gene of state.genes.values()) {
    if (getGeneStatus(state, gene, now) !== "promoted") continue;
    const content = {
      gene_id: gene.id,
      // Built-in signal names only: the gene's own patterns may contain private text.
      signals: toSignalNames((gene.matches | gene.triggers) & ~gene.excludedSignals),
      strategy: gene.strategy,
      confidence: Number(gene.confidence.toFixed(2)),
      tags: [...new Set([gene.category, ...tags])],
    };
    const reason =
      getExclusionReason(gene, [...content.signals, ...content.tags], deny) ??
      (vetted.includes(gene.id) ? undefined : getReviewReason(state, gene));
    if (reason) {
      result.withheld.push({ id: gene.id, reason });
      continue;
    }
    const stats = { successes: gene.successes, failures: gene.failures };
    const exported_at = new Date(now).toISOString();
    lines.push({ ...content, stats, exported_at, source_agent: agent });
    result.shared.push(gene.id);
  }
  mkdirSync(directory, { recursive: true });
  assertReplaceable(result.file, "gene_id");
  assertReplaceable(join(directory, "registry.json"), "agents");
  writeFileAtomic(result.file, toNdjson(lines));
  writeRegistry(directory);
  return result;
}

/** Throws if `path` holds JSON or JSON lines of another program, which lack `expectedKey`. */
function assertReplaceable(path: string, expectedKey: string): void {
  const text = existsSync(path) ? readFileSync(path, "utf8") : "";
  const value = parseJson(text) ?? parseJson(text.split("\n", 1)[0]!);
  if (value !== undefined && !Object.hasOwn(Object(value), expectedKey))
    throw new Error(
      `${path} was not written by genes share, so it is not overwritten. Choose another --folder.`,
    );
}

function getExclusionReason(
  { id, strategy }: StoredGene,
  labels: string[],
  deny: string[],
): string | undefined {
  const text = normalizeText([id, ...strategy, ...labels].join(" "));
  const deniedTerm = deny.find((term) => text.includes(normalizeText(term)));
  if (deniedTerm) return `it contains "${deniedTerm}", which is on the deny list`;
  if (!PLAIN_ID.test(id)) return "its id is not a plain name";
  const stepIndex = strategy.findIndex((line) => !isProse(line));
  return stepIndex < 0 ? undefined : `step ${stepIndex + 1} may contain code, output, a path or a key`;
}

/** A model's summary can quote a program's output or data, which no pattern can detect. */
function getReviewReason({ supplied }: GeneLibraryState, { id, familyId }: StoredGene): string | undefined {
  const source = supplied.get(familyId)?.source ?? "learned";
  if (source !== "learned" || COMMON_IDS.has(familyId)) return undefined;
  return `a model wrote its text, which may contain task data; to share it, add --vetted ${id}`;
}

/** Normalizes case and separators, so that "Acme Corp" also denies "acme_corp". */
function normalizeText(text: string): string {
  return text
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[\s_-]+/g, " ")
    .trim();
}

interface PullResult {
  received: { id: string; from: string }[];
  skipped: { id: string; reason: string }[];
  problems: { file: string; line?: number; problem: string }[];
}

/** Imports the genes of other agents, with the status "received". */
export function importSharedGenes(library: GeneLibrary, isDryRun: boolean): PullResult {
  const { folder: directory, agent } = requireSharingSettings(library);
  if (!existsSync(directory))
    throw new Error(
      `The sharing directory ${directory} does not exist. Create it, or change it with: evolve genes sharing --folder DIRECTORY`,
    );
  const result: PullResult = { received: [], skipped: [], problems: [] };
  // Entries are applied to a copy first, which also detects conflicts between two genes of this pull.
  const simulatedState = structuredClone(library.state);
  const entries: GeneLogEntry[] = [];
  const addEntry = (entry: GeneLogEntry): void => {
    applyGeneLogEntry(simulatedState, { ...entry, at: library.now() });
    entries.push(entry);
  };
  // Added first, so that no pulled gene can take the id of a bundled one.
  createBundledEntries(simulatedState).forEach(addEntry);

  for (const { file, genes, problems } of readSharedDirectory(directory)) {
    if (file === agent + SHARED_FILE_SUFFIX) continue;
    for (const problem of problems) result.problems.push({ file, ...problem });
    for (const shared of genes) {
      const { gene_id: id, signals, strategy, source_agent: from = file } = shared;
      const gene = toGeneText({
        id,
        category: inferCategory(shared),
        signals_match: signals,
        strategy: [strategy].flat(),
      });
      const entry = { type: "added", gene, source: "pulled", from } as const;
      if (isNewOrChanged(simulatedState, entry)) {
        addEntry(entry);
        result.received.push({ id, from });
      } else {
        result.skipped.push({
          id,
          reason: findGene(simulatedState, id) ? "its id already exists" : "a near-duplicate already exists",
        });
      }
    }
  }
  if (!isDryRun) library.record(entries);
  return result;
}

/** The shared format has no category field. Our exports put it in `tags`; otherwise it is inferred from `signals`. */
function inferCategory({ tags = [], signals = [] }: SharedGene): GeneCategory {
  const tagged = tags.find((tag): tag is GeneCategory => CATEGORIES.includes(tag as GeneCategory));
  const matches = matchSignals(signals);
  const isForPlateaus = matches !== 0 && !(matches & toSignalMask(["steady", "improving"]));
  return tagged ?? (matches & FAILURE_MASK ? "repair" : isForPlateaus ? "innovate" : "optimize");
}

const SHARED_FILE_SUFFIX = ".jsonl";
const MAX_FILE_BYTES = 64 * 2 ** 20;
const MAX_LINE_LENGTH = 100_000;

interface SharedFile {
  file: string;
  genes: SharedGene[];
  /** `line` is 1-based, and absent if the problem concerns the whole file. */
  problems: { line?: number; problem: string }[];
}

function readSharedDirectory(directory: string): SharedFile[] {
  return readdirSync(directory)
    .filter((file) => file.endsWith(SHARED_FILE_SUFFIX))
    .sort()
    .map((file) => readSharedFile(directory, file));
}

/**
 * The registry is derived from the files. Each writer rereads them after writing, so the last write is correct
 * under concurrency, without a lock that a crash could leave behind.
 */
function writeRegistry(directory: string): void {
  let writtenText: string | undefined;
  for (let text = buildRegistryJson(directory); text !== writtenText; text = buildRegistryJson(directory)) {
    writeFileAtomic(join(directory, "registry.json"), text);
    writtenText = text;
  }
}

function buildRegistryJson(directory: string): string {
  const agents = readSharedDirectory(directory).map(({ file, genes }) => ({
    agent: file.slice(0, -SHARED_FILE_SUFFIX.length),
    file,
    genes: genes.map(({ gene_id }) => gene_id),
  }));
  return `${JSON.stringify({ format: 1, agents }, null, 2)}\n`;
}

function readSharedFile(directory: string, file: string): SharedFile {
  const result: SharedFile = { file, genes: [], problems: [] };
  try {
    for (const [index, line] of readLines(join(directory, file)).entries()) {
      const gene = line.trim() && parseSharedGene(line);
      if (typeof gene !== "string") result.genes.push(gene);
      else if (gene) result.problems.push({ line: index + 1, problem: gene });
    }
  } catch (error) {
    result.problems.push({ problem: getErrorMessage(error) });
  }
  return result;
}

function readLines(path: string): string[] {
  const stats = statSync(path);
  if (!stats.isFile()) throw new Error("It is not a file.");
  if (stats.size > MAX_FILE_BYTES) throw new Error(`It is larger than ${MAX_FILE_BYTES / 2 ** 20} MiB.`);
  return new TextDecoder().decode(readFileSync(path)).split("\n");
}

/** Returns the gene, or an error message. */
function parseSharedGene(line: string): SharedGene | string {
  if (line.length > MAX_LINE_LENGTH) return `It has more than ${MAX_LINE_LENGTH} characters.`;
  if (line.includes("\ufffd")) return "It is not UTF-8.";
  if (!line.trimStart().startsWith("{")) return "It is not a JSON object.";
  try {
    return validateInput(SharedGene, JSON.parse(line));
  } catch (error) {
    return error instanceof InvalidFieldError ? error.message : "It is not valid JSON.";
  }
}
