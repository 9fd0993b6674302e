import type { RunViewNode } from "../../client/run-view.js";
import type { RunSummary } from "../../contract/summary.js";
import { type Candidate, getSource, hasOnlyMainFile } from "../../core/candidate.js";
import { NODE_NAME_PATTERN, RunResults } from "../../service/run-results.js";
import { ScoreFormatter } from "../format.js";
import { type CliService, findRun, findRunById } from "../service.js";
import { formatCommandLine } from "../shell.js";
import { printError } from "../terminal.js";

/** A run, as the read-only commands present it. */
export class StoredRun extends RunResults<CliService> {
  readonly scores: ScoreFormatter;

  private constructor(service: CliService, summary: RunSummary) {
    super(service, summary);
    this.scores = new ScoreFormatter(summary.metric);
  }

  static async open(service: CliService, idPrefix?: string): Promise<StoredRun> {
    const summary = await findRun(service, idPrefix);
    if (summary.damage) printError(`warn: ${summary.damage.message}`);
    return new StoredRun(service, summary);
  }

  /** Parses the arguments `[run] [node]`. A node name alone refers to the latest run, unless a run has that id. */
  static async openWithNode(
    service: CliService,
    first?: string,
    second?: string,
  ): Promise<[StoredRun, string | undefined]> {
    const isNodeName =
      second === undefined && NODE_NAME_PATTERN.test(first ?? "") && !(await findRunById(service, first!));
    return isNodeName
      ? [await StoredRun.open(service), first]
      : [await StoredRun.open(service, first), second];
  }

  override assertPointIsNotWorse(node: RunViewNode): void {
    const command = formatCommandLine("diff", this.id, String(node.nodeIndex), "--from", "seed");
    super.assertPointIsNotWorse(node, `To see it anyway: ${command}`);
  }

  override assertResultIsNotWorse(): void {
    super.assertResultIsNotWorse(
      `To see it anyway: ${formatCommandLine("diff", this.id, "best", "--from", "seed")}`,
    );
  }
}

/** The source of one file, or each of several under its path, as `head` prints them. */
export function formatSources(candidate: Candidate): string {
  const entries = Object.entries(candidate.files);
  if (entries.length === 1) return getSource(candidate);
  return entries.map(([path, source]) => `==> ${path} <==\n${source}`).join("\n");
}

/** `source` for a candidate of one file, and `files` for that of a repository task. */
export function toSourceFields(candidate: Candidate): { source?: string; files?: Candidate["files"] } {
  return {
    ...(Object.keys(candidate.files).length === 1 && { source: getSource(candidate) }),
    ...(!hasOnlyMainFile(candidate) && { files: candidate.files }),
  };
}
