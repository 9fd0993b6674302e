import { hash } from "node:crypto";
import { gzipSync } from "node:zlib";
import { readEventsUntil } from "../client/event-stream.js";
import { RunView, type RunViewNode } from "../client/run-view.js";
import type { EventRecord } from "../contract/events.js";
import type { NodeDetail, RunSummary, RunTask } from "../contract/summary.js";
import { type Candidate, listChanges } from "../core/candidate.js";
import { getResultNode } from "../core/result-node.js";
import type { EvolveService } from "../core/service.js";
import { Refusal } from "../util/errors.js";
import { truncateMiddle } from "../util/text.js";
import { buildContentSecurityPolicy, readDashboardAsset, renderPage } from "./page.js";

const MAX_REPORT_NODES = 100_000;
const MAX_LINEAGE_CHARS = 64 * 2 ** 20;
const MAX_OTHER_SOURCE_CHARS = 4 * 2 ** 20;
const MAX_TRANSCRIPT_CHARS = 4 * 2 ** 20;
const MAX_ERROR_CHARS = 1000;
const DATA_START_TAG = '<script id="report" type="application/gzip">';

export const MARKDOWN_REPORT_MARKER = "<!-- evolve report -->";

export interface ReportData {
  summary: RunSummary;
  task: RunTask;
  records: EventRecord[];
  seed: Candidate;
  /** By code hash: the files that differ from the seed's. Null marks a deleted file. */
  sources: Record<string, [path: string, source: string | null][]>;
  /** By node index. */
  details: Record<number, NodeDetail>;
}

export function isReport(content: Buffer): boolean {
  const start = content.toString("latin1", 0, MARKDOWN_REPORT_MARKER.length).toLowerCase();
  return (
    start === MARKDOWN_REPORT_MARKER || (start.startsWith("<!doctype") && content.includes(DATA_START_TAG))
  );
}

/** Renders the dashboard and one run's data as a self-contained HTML file. A running run is included up to now. */
export async function renderReport(service: EvolveService, id: string): Promise<string> {
  // A report is made to be shared, so it holds no local paths.
  const { taskFiles: _taskFiles, ...summary } = await service.get(id);
  if (summary.candidates > MAX_REPORT_NODES + 1) {
    const message = `A report holds at most ${MAX_REPORT_NODES} expansions; the run ${id} has ${summary.candidates - 1}.`;
    throw new Refusal("too_large", message);
  }
  const records = await readRecords(service, summary);
  const data: ReportData = {
    summary,
    task: await service.getTask(id),
    records,
    ...(await readNodes(service, summary, records)),
  };
  // Base64 has no HTML metacharacters, so candidate source cannot inject markup.
  const packed = gzipSync(JSON.stringify(data)).toString("base64");
  const [script, style] = await Promise.all([readDashboardAsset("js"), readDashboardAsset("css")]);
  const toCspHash = (text: string): string => `'sha256-${hash("sha256", text, "base64")}'`;
  return renderPage(
    `<meta http-equiv="content-security-policy" content="${buildContentSecurityPolicy(toCspHash(script), toCspHash(style))}">
<style>${style}</style>`,
    `${DATA_START_TAG}${packed}</script>\n<script>${script}</script>`,
  );
}

async function readRecords(service: EvolveService, summary: RunSummary): Promise<EventRecord[]> {
  const records: EventRecord[] = [];
  for await (const batch of readEventsUntil(service, summary)) {
    for (const record of batch) {
      const { event, sequence } = record;
      if (event.type === "expanded") event.error &&= truncateMiddle(event.error, MAX_ERROR_CHARS);
      if (event.type === "merged") event.reason = truncateMiddle(event.reason, MAX_ERROR_CHARS);
      if (event.type !== "selected" || sequence === summary.lastSequence) records.push(record);
    }
  }
  return records;
}

/** Reads the result's lineage and the Pareto front, then the other nodes by descending score, up to the size limits. */
async function readNodes(
  service: EvolveService,
  { searchId, best, resultNode, status }: RunSummary,
  records: EventRecord[],
): Promise<Pick<ReportData, "seed" | "sources" | "details">> {
  const view = await RunView.fromBatches([records]);
  const { nodes } = view;
  const lineage = [
    ...nodes.slice(0, 1),
    ...view.getLineage(nodes[getResultNode({ best, resultNode })?.nodeIndex ?? 0]),
    ...view.front.map(({ nodeIndex }) => nodes[nodeIndex]!),
  ];
  const getScore = ({ score }: RunViewNode): number => score ?? -Number.MAX_VALUE;
  // The report omits a candidate whose file is missing or corrupted.
  const readCandidate = (codeHash: string): Promise<Candidate | undefined> =>
    service.getCandidateFiles(searchId, codeHash).catch((error) => {
      if (error instanceof Refusal && error.code === "not_found") return undefined;
      throw error;
    });

  const seed = (view.seed && (await readCandidate(view.seed.codeHash))) ?? { files: {} };
  const sources: ReportData["sources"] = {};
  const details: ReportData["details"] = {};
  let transcriptChars = 0;
  const includeNodes = async (candidates: RunViewNode[], remainingChars: number): Promise<void> => {
    for (const { nodeIndex, codeHash } of candidates) {
      if (remainingChars <= 0) return;
      if (nodeIndex in details) continue;
      // While another process writes a run, each `service.node` call reads the whole journal.
      const mayRead = status !== "running" || nodeIndex === best?.nodeIndex;
      const options = { transcript: transcriptChars < MAX_TRANSCRIPT_CHARS };
      const { transcript, ...diagnostics } = mayRead ? await service.node(searchId, nodeIndex, options) : {};
      details[nodeIndex] = { transcript, ...diagnostics };
      if (transcript?.length) transcriptChars += JSON.stringify(transcript).length;
      remainingChars -= JSON.stringify(diagnostics).length;
      const candidate = codeHash && !(codeHash in sources) && (await readCandidate(codeHash));
      if (!candidate) continue;
      sources[codeHash] = listChanges(seed, candidate);
      for (const [, source] of sources[codeHash]) remainingChars -= source?.length ?? 0;
    }
  };
  await includeNodes(lineage, MAX_LINEAGE_CHARS);
  await includeNodes(
    nodes.toSorted((a, b) => getScore(b) - getScore(a)),
    MAX_OTHER_SOURCE_CHARS,
  );
  return { seed, sources, details };
}
