import type { RunSummary } from "../contract/summary.js";
import {
  formatContribution,
  formatHunkLocation,
  MINIMIZATION_LIMIT_NOTES,
} from "../core/minimization-text.js";
import { formatTable, sanitizeText } from "../util/text.js";

const MAX_LISTED_HUNKS = 12;

/** Describes the minimal patch: a sentence, then a line for each hunk. Undefined if the run has none. */
export function formatMinimization({
  minimization,
  resultNode,
}: Pick<RunSummary, "minimization" | "resultNode">): string | undefined {
  if (!minimization) return undefined;
  const { hunks, originalHunkCount, limit } = minimization;
  const formatCount = (count: number): string => `${count} ${count === 1 ? "hunk" : "hunks"}`;
  const heading = resultNode
    ? `node ${resultNode.nodeIndex} has ${formatCount(hunks.length)}, reduced from ${originalHunkCount} in node ${resultNode.parentIndex}.`
    : `${formatCount(hunks.length)}, not reduced.`;
  const rows = hunks
    .filter(({ effect }) => effect !== "unmeasured")
    .map((hunk) => [formatHunkLocation(hunk), formatContribution(hunk, minimization), hunk.preview]);
  const lines = formatTable(rows.slice(0, MAX_LISTED_HUNKS).map((row) => row.map(sanitizeText)));
  if (rows.length > MAX_LISTED_HUNKS)
    lines.push(`and ${rows.length - MAX_LISTED_HUNKS} more (see show --json)`);
  return [limit ? `${heading} ${MINIMIZATION_LIMIT_NOTES[limit]}` : heading, ...lines].join("\n  ");
}
