import { replaceRanges } from "../../util/text.js";

const COMMENT_PREFIX = /[ \t#/*<!;%(=-]*/;
/** After code, only a comment that holds nothing else: a string or a sentence may mention a marker. */
const TRAILING_COMMENT_PREFIX = /[^#\n]*[ \t](?:#|\/\/) ?(?=EVOLVE-BLOCK-\w+[ \t]*$)/;
const MARKER_LINE = new RegExp(
  `^(?:${COMMENT_PREFIX.source}|${TRAILING_COMMENT_PREFIX.source})EVOLVE-BLOCK-(START|END)\\b.*\\r?\\n?`,
  "gm",
);

/** The offsets of the text between a pair of marker lines. */
type Region = [start: number, end: number];

export function findRegions(code: string): Region[] {
  const regions: Region[] = [];
  if (!code.includes("EVOLVE-BLOCK-")) return regions;
  let start: number | undefined;
  for (const line of code.matchAll(MARKER_LINE)) {
    if (line[1] === "START") {
      start ??= line.index + line[0].length;
    } else if (start !== undefined) {
      regions.push([start, line.index]);
      start = undefined;
    }
  }
  return regions;
}

/** Returns "START" or "END" if `line` is a marker. */
export function parseMarker(line: string): string | undefined {
  return line.includes("EVOLVE-BLOCK-") ? line.matchAll(MARKER_LINE).next().value?.[1] : undefined;
}

/** Returns the text before, between and after the regions, with the marker lines. */
export function getProtectedSegments(code: string): string[] {
  const offsets = [0, ...findRegions(code).flat(), code.length];
  return offsets.flatMap((offset, index) => (index % 2 === 0 ? code.slice(offset, offsets[index + 1]) : []));
}

/**
 * If `parent` has EVOLVE-BLOCK markers, takes only the marked regions from `rewrite`.
 * Returns undefined if their region counts differ.
 */
export function restoreProtectedText(parent: string, rewrite: string): string | undefined {
  const regions = findRegions(parent);
  if (regions.length === 0) return rewrite;
  const rewrittenRegions = findRegions(rewrite);
  if (rewrittenRegions.length !== regions.length) return undefined;
  return replaceRanges(
    parent,
    regions.map(([start, end], index) => ({ start, end, text: rewrite.slice(...rewrittenRegions[index]!) })),
  );
}
