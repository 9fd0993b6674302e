import { createEventStream } from "../client/event-stream.js";
import { withChanges } from "../core/candidate.js";
import type { EvolveService } from "../core/service.js";
import type { ReportData } from "../service/report.js";
import { Refusal } from "../util/errors.js";

/** The operations that a run's page uses. A report is read-only, so it has no optional one. */
export type RunService = Pick<EvolveService, "get" | "events" | "getTask" | "getCandidateFiles" | "node"> &
  Partial<Pick<EvolveService, "stop" | "addHint" | "pruneNode">>;

/** Serves the data embedded in a report. `encodedReport` is gzipped JSON in base64. */
export async function openReport(encodedReport: string): Promise<{ service: RunService; id: string }> {
  const bytes = Uint8Array.from(atob(encodedReport), (character) => character.charCodeAt(0));
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { summary, task, records, seed, sources, details }: ReportData = await new Response(json).json();
  async function* streamBatches(after: number): AsyncGenerator<ReportData["records"]> {
    yield records.filter(({ sequence }) => sequence > after);
  }
  const service: RunService = {
    get: async () => summary,
    events: (_id, options) => createEventStream(streamBatches(options?.after ?? 0)),
    getTask: async () => task,
    async node(_id, nodeIndex, options) {
      const detail = details[nodeIndex] ?? {};
      if (options?.transcript && !detail.transcript) throw createOmissionError("transcript");
      return detail;
    },
    async getCandidateFiles(_id, codeHash) {
      const changes = sources[codeHash];
      if (!changes) throw createOmissionError("source");
      return withChanges(seed, changes);
    },
  };
  return { service, id: summary.searchId };
}

function createOmissionError(subject: string): Refusal {
  return new Refusal("not_found", `This ${subject} is omitted, to limit the report's size.`);
}
