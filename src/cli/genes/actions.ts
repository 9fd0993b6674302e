import { join, resolve } from "node:path";
import { readSettings } from "../../config/settings.js";
import { ResourceName } from "../../contract/primitives.js";
import {
  formatGenePrompt,
  type GeneWithStats,
  getSuccessRate,
  getUseCount,
  type OutcomeCounts,
} from "../../genes/gene.js";
import { addSuppliedGenes, createBundledEntries, GeneLibrary } from "../../genes/library/library.js";
import { applyGeneLogEntry } from "../../genes/library/reducer.js";
import {
  createLibraryState,
  findGene,
  type GeneLibraryState,
  type GeneStatus,
  getGeneStatus,
  hasLowSuccessRate,
  isInactive,
  type StoredGene,
} from "../../genes/library/state.js";
import { getGenesRoot } from "../../genes/root.js";
import { selectGeneForLog } from "../../genes/selection.js";
import {
  exportSharedGenes,
  importSharedGenes,
  readSharingSettings,
  type SharingSettings,
  updateSharingSettings,
} from "../../genes/sharing.js";
import { toSignalNames } from "../../genes/signals.js";
import { createGenePool, warnAboutUnmatchedGenes } from "../../genes/store.js";
import { listDirectory } from "../../storage/disk.js";
import { getErrorMessage } from "../../util/errors.js";
import { formatTable, sanitizeText } from "../../util/text.js";
import { formatLocalTime, formatTokens } from "../format.js";
import { printError, printFields, printJson, printLines, printSection } from "../terminal.js";
import { readGeneFiles } from "./files.js";

const NAME_PATTERN = new RegExp(ResourceName.pattern!);

interface LibraryFlags {
  library?: string;
  json?: boolean;
}

function listLibraryNames(): string[] {
  return listDirectory(getGenesRoot(readSettings()))
    .filter((name) => NAME_PATTERN.test(name))
    .sort();
}

/** Opens the library `requestedName`, or else the only one. Opening writes nothing. */
function openLibrary(requestedName: string | undefined, allowsNew = false): Promise<GeneLibrary> {
  const root = getGenesRoot(readSettings());
  const names = listLibraryNames();
  const name = requestedName ?? (names.length === 1 ? names[0] : undefined);
  const availableNames = names.length > 0 ? `Available: ${names.join(", ")}.` : `There is none in ${root}.`;
  if (name === undefined) throw new Error(`Name a gene library with --library. ${availableNames}`);
  if (!NAME_PATTERN.test(name))
    throw new Error(`--library must be ${ResourceName.description}, but is "${name}".`);
  if (!allowsNew && !names.includes(name))
    throw new Error(`There is no gene library ${name}. ${availableNames}`);
  return GeneLibrary.open(join(root, name));
}

function requireGene(state: GeneLibraryState, id: string): StoredGene {
  const gene = findGene(state, id);
  if (!gene) throw new Error(`There is no gene ${id}. To list the genes: evolve genes list`);
  return gene;
}

export async function listGenes(flags: LibraryFlags): Promise<void> {
  const state = await loadLibraryState(flags);
  const genes = [...state.genes.values()].sort((a, b) => b.confidence - a.confidence);
  if (flags.json) return printJson({ genes: genes.map((gene) => toGeneView(state, gene)) });
  const rows = genes.map((gene) => [
    gene.id,
    gene.category,
    getGeneStatus(state, gene, Date.now()),
    gene.confidence.toFixed(2),
    `${gene.successes}/${gene.successes + gene.failures}`,
    gene.source,
  ]);
  printLines(formatTable([["GENE", "CATEGORY", "STATUS", "CONFIDENCE", "SUCCESSES", "SOURCE"], ...rows]));
}

export async function describeGene(id: string, flags: LibraryFlags): Promise<void> {
  const state = await loadLibraryState(flags);
  const gene = requireGene(state, id);
  const bySignal = [...gene.outcomesBySignal].map(([primarySignal, counts]) => ({
    signal: toSignalNames(primarySignal)[0]!,
    ...counts,
  }));
  const history = gene.history.map(({ at, what }) => ({ at: new Date(at).toISOString(), what }));
  if (flags.json) return printJson({ ...toGeneView(state, gene), bySignal, history });
  const status = getGeneStatus(state, gene, Date.now());
  printFields({
    Gene: gene.id === id ? id : `${gene.id} (${id} was merged into it)`,
    Category: gene.category,
    Status:
      status === "dormant"
        ? `dormant (${hasLowSuccessRate(state, gene) ? "low success rate" : "unused"})`
        : status,
    Confidence: gene.confidence.toFixed(2),
    Outcomes: `${gene.successes} successes, ${gene.failures} failures`,
    Signals: gene.signals_match.join(", ") || "any",
    Capsules: [...gene.capsules.keys()].join(", "),
  });
  printSection("Prompt", formatGenePrompt(gene));
  const signalRows = bySignal.map(({ signal, successes, failures }) => [
    signal,
    `${successes}/${successes + failures}`,
  ]);
  printSection("Successes by signal", formatTable(signalRows).join("\n"));
  printSection("History", history.map(({ at, what }) => `${formatLocalTime(at)}  ${what}`).join("\n"));
}

/** If no library exists, returns the state of a new one. */
async function loadLibraryState({ library }: LibraryFlags): Promise<GeneLibraryState> {
  if (library !== undefined || listLibraryNames().length > 0) return (await openLibrary(library)).state;
  const state = createLibraryState();
  for (const entry of createBundledEntries(state)) applyGeneLogEntry(state, { ...entry, at: Date.now() });
  return state;
}

/** The view is also a valid gene, so the JSON list can be passed to `genes add` or `--genes`. */
function toGeneView(state: GeneLibraryState, gene: StoredGene): object {
  const { id, category, signals_match, strategy, preconditions, constraints, successes, failures } = gene;
  return {
    ...{ type: "Gene", id, category, signals_match, strategy, preconditions, constraints },
    status: getGeneStatus(state, gene, Date.now()),
    source: gene.source,
    confidence: Number(gene.confidence.toFixed(4)),
    stats: { successes, failures },
    activeAt: new Date(gene.activeAt).toISOString(),
  };
}

export async function addGenes(files: string[], flags: LibraryFlags): Promise<void> {
  const suppliedGenes = readGeneFiles(files);
  const library = await openLibrary(flags.library, true);
  warnAboutUnmatchedGenes(suppliedGenes, printError);
  const { genes, links } = addSuppliedGenes(library, suppliedGenes, printError);
  const mergedCount = suppliedGenes.genes.filter(({ id }) => library.state.mergedInto.has(id)).length;
  console.log(
    `Genes: ${suppliedGenes.genes.length} read, ${genes} new or changed, ${mergedCount} merged into a near-duplicate.
Capsules: ${suppliedGenes.capsules.length} read, ${links} new links to genes.`,
  );
}

export async function reactivateGenes(ids: string[], flags: LibraryFlags): Promise<void> {
  const library = await openLibrary(flags.library);
  const { state } = library;
  const selectedGenes =
    ids.length > 0
      ? ids.map((id) => requireGene(state, id))
      : [...state.genes.values()].filter((gene) => !hasLowSuccessRate(state, gene));
  const inactiveGenes = selectedGenes.filter((gene) => isInactive(state, gene, library.now()));
  library.record(inactiveGenes.map(({ id }) => ({ type: "woken", gene: id })));
  console.log(`Woken: ${inactiveGenes.length}`);
}

interface LibrarySummary {
  library: string;
  folder: string;
  genes: Record<GeneStatus, number>;
  runs: number;
  uses: OutcomeCounts;
  refinementTokens: number;
  damagedLines: number;
  sharing: SharingSettings | { enabled: false };
}

export async function printLibraryStatus({ library, json }: LibraryFlags): Promise<void> {
  const names = library === undefined ? listLibraryNames() : [library];
  const results = await Promise.allSettled(names.map(summarizeLibrary));
  const summaries = results.flatMap((result) => (result.status === "fulfilled" ? result.value : []));
  if (json) printJson(summaries);
  else if (names.length > 0) printSummaries(summaries);
  else console.log("There is no gene library yet. A run with --gene-library NAME creates one.");
  const errorMessages = results.flatMap((result) =>
    result.status === "rejected" ? getErrorMessage(result.reason) : [],
  );
  if (errorMessages.length > 0) throw new Error(errorMessages.join("\n"));
}

function printSummaries(summaries: LibrarySummary[]): void {
  for (const [index, { genes, uses, sharing, ...summary }] of summaries.entries()) {
    if (index > 0) console.log();
    printFields({
      Library: summary.library,
      Directory: summary.folder,
      Genes: Object.entries(genes)
        .map(([status, count]) => `${count} ${status}`)
        .join(", "),
      Uses: `${getUseCount(uses)} in ${summary.runs} runs, of which ${Math.round(100 * getSuccessRate(uses))}% succeeded`,
      Refining: formatTokens(summary.refinementTokens),
      "Corrupted lines": summary.damagedLines || undefined,
      Sharing: describeSharing(sharing),
    });
  }
}

async function summarizeLibrary(name: string): Promise<LibrarySummary> {
  const library = await openLibrary(name);
  const { state, directory } = library;
  const genes = { promoted: 0, active: 0, received: 0, dormant: 0 };
  for (const gene of state.genes.values()) genes[getGeneStatus(state, gene, library.now())]++;
  const { total: uses, refinementTokens, damagedLines } = state;
  const sharing = readSharingSettings(library) ?? { enabled: false };
  return {
    library: name,
    folder: directory,
    genes,
    runs: state.lastNodeByRun.size,
    uses,
    refinementTokens,
    damagedLines,
    sharing,
  };
}

/** Only the end of a longer log is read, since it contains the outcome. */
const MAX_LOG_LENGTH = 1_000_000;

type SuggestFlags = LibraryFlags & { genes?: string[] };

export async function suggestGene(flags: SuggestFlags): Promise<void> {
  if (process.stdin.isTTY)
    throw new Error("Pass the log on standard input: evolve genes suggest < build.log");
  const genes = await loadGenes(flags);
  let log = "";
  for await (const text of process.stdin.setEncoding("utf8")) log = (log + text).slice(-MAX_LOG_LENGTH);
  const suggestion = selectGeneForLog(sanitizeText(log), genes);
  if (flags.json) return printJson(suggestion);
  const { signals, category, geneId = "none matches", prompt } = suggestion;
  printFields({ Signals: signals.join(", "), Category: category, Gene: geneId });
  printSection("Prompt", prompt);
}

async function loadGenes({ library, genes = [] }: SuggestFlags): Promise<Iterable<GeneWithStats>> {
  if (library === undefined) return createGenePool(readGeneFiles(genes), printError).values();
  const { state } = await openLibrary(library);
  return [...state.genes.values()].filter((gene) => !isInactive(state, gene, Date.now()));
}

const TAGS_PATTERN = /^(?:[\p{L}\p{N}_.+:-]{1,50}(?:,|$)){0,20}$/u;

interface SharingFlags extends LibraryFlags {
  folder?: string;
  agent?: string;
  deny?: string[];
  allow?: string[];
}

export async function configureSharing(state: "on" | "off" | undefined, flags: SharingFlags): Promise<void> {
  const { folder, agent, deny = [], allow = [] } = flags;
  const library = await openLibrary(flags.library, state === "on");
  const denied = new Set([...(readSharingSettings(library)?.deny ?? []), ...deny]);
  const sharing = updateSharingSettings(library, {
    enabled: state && state === "on",
    folder: folder && resolve(folder),
    agent,
    deny: [...denied.difference(new Set(allow))],
  });
  printLines([`Sharing: ${describeSharing(sharing)}`]);
}

function describeSharing({ enabled, folder, agent, deny = [] }: Partial<SharingSettings>): string {
  const denySuffix = deny.length > 0 ? `; denied: ${deny.join(", ")}` : "";
  return (enabled ? `on, as ${agent}, through ${folder}` : "off") + denySuffix;
}

export async function shareGenes({
  library,
  tags = "",
  vetted,
  json,
}: LibraryFlags & { tags?: string; vetted?: string[] }): Promise<void> {
  const tagList = tags.replace(/\s*,\s*/g, ",");
  if (!TAGS_PATTERN.test(tagList))
    throw new Error(
      `--tags must be up to 20 comma-separated words of up to 50 characters, but is "${tags}".`,
    );
  const result = exportSharedGenes(await openLibrary(library), tagList.split(",").filter(Boolean), vetted);
  if (json) return printJson(result);
  printLines([
    ...result.shared.map((id) => `Shared ${id}`),
    ...result.withheld.map(({ id, reason }) => `Withheld ${id}: ${reason}`),
    `Promoted genes in ${result.file}: ${result.shared.length}`,
  ]);
}

export async function pullGenes({
  library,
  dryRun = false,
  json,
}: LibraryFlags & { dryRun?: boolean }): Promise<void> {
  const result = importSharedGenes(await openLibrary(library), dryRun);
  if (json) return printJson({ dryRun, ...result });
  const { received, skipped, problems } = result;
  for (const { file, line, problem } of problems)
    printError(`${file}${line ? `, line ${line}` : ""}: ${problem}`);
  printLines([
    ...received.map(({ id, from }) => `${dryRun ? "Would receive" : "Received"} ${id} from ${from}`),
    `${received.length} new, ${skipped.length} already present, ${problems.length} invalid${dryRun ? "; nothing was changed" : ""}.`,
  ]);
}
