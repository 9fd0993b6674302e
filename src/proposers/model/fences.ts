/** A fenced block of Markdown. `start` and `end` are offsets in the text, and include the fences. */
export interface FencedBlock {
  /** The language, in lower case; empty if none is given. */
  tag: string;
  body: string;
  start: number;
  end: number;
  closed: boolean;
  /** The backticks or tildes that open it. */
  marker: string;
  /** Set if its fences may belong to a block that is nested in a longer text. */
  isAmbiguous?: boolean;
}

/** A line's first run of three or more backticks or tildes. */
interface Fence {
  marker: string;
  before: string;
  after: string;
  start: number;
  end: number;
}

const DIFF_TAGS = ["diff", "patch", "udiff"];
const DIFF_START = /@@|--- \S|diff --git |\*\*\* Begin Patch/y;

export function hasDiffTag({ tag }: Pick<FencedBlock, "tag">): boolean {
  return DIFF_TAGS.includes(tag);
}

/** Finds the blocks in one pass. It is more lenient than CommonMark, as models are. */
export function findFencedBlocks(text: string): FencedBlock[] {
  const blocks: FencedBlock[] = [];
  let opener: Fence | undefined;
  let depth = 0;
  let maxCloserIndent = 0;
  let likelyCloser: Fence | undefined;
  for (const line of scanFences(text)) {
    if (!opener) {
      if (!opensBlock(line)) continue;
      [opener, depth, likelyCloser] = [line, 1, undefined];
      // In a diff, a fence after a space is a context line.
      maxCloserIndent = getFenceIndent(line) + (opensDiff(text, line) ? 0 : 3);
    } else if (line.marker.startsWith(opener.marker)) {
      if (!line.after) likelyCloser = line;
      if (line.before.trim() || line.before.length > maxCloserIndent) continue;
      // A fence with a language inside a block opens a nested one, as in a Markdown candidate.
      depth += line.after ? 1 : -1;
      if (depth > 0) continue;
      blocks.push(extractBlock(text, opener, line));
      opener = undefined;
    }
  }
  if (opener) blocks.push({ ...extractBlock(text, opener, likelyCloser), closed: false });
  return blocks;
}

function* scanFences(text: string): Generator<Fence> {
  const fencePattern = /```+|~~~+/g;
  for (let match = fencePattern.exec(text); match; match = fencePattern.exec(text)) {
    const start = text.lastIndexOf("\n", match.index) + 1;
    const newline = text.indexOf("\n", match.index);
    const end = newline < 0 ? text.length : newline;
    const after = text.slice(fencePattern.lastIndex, end).trim();
    yield { marker: match[0], before: text.slice(start, match.index), after, start, end };
    fencePattern.lastIndex = end;
  }
}

/** A fence opens its line, or ends one as in "Here it is: ```python". */
function opensBlock({ marker, before, after }: Fence): boolean {
  return before.trim() ? /^\w+$/.test(after) : !after.includes(marker[0]!);
}

function opensDiff(text: string, opener: Fence): boolean {
  DIFF_START.lastIndex = opener.end + 1 + getFenceIndent(opener);
  return hasDiffTag({ tag: parseTag(opener) }) || DIFF_START.test(text);
}

function parseTag({ after }: Fence): string {
  return /^\w*/.exec(after)![0].toLowerCase();
}

function getFenceIndent({ before }: Fence): number {
  return before.trim() ? 0 : before.length;
}

function extractBlock(text: string, opener: Fence, closer: Fence | undefined): FencedBlock {
  const body = text.slice(opener.end + 1, closer && closer.start + closer.before.length);
  return {
    tag: parseTag(opener),
    marker: opener.marker,
    body: dedent(body, getFenceIndent(opener)),
    start: opener.start + opener.before.trimEnd().length,
    end: closer?.end ?? text.length,
    closed: true,
  };
}

/** Removes up to `indent` columns of indentation that all lines of `body` share. */
function dedent(body: string, indent: number): string {
  if (indent === 0) return body;
  const lines = body.split("\n");
  const commonIndent = lines.reduce(
    (minIndent, line) => (line.trim() ? Math.min(minIndent, line.search(/\S/)) : minIndent),
    indent,
  );
  return lines.map((line) => line.slice(commonIndent)).join("\n");
}

/**
 * An untagged block inside a block with the same fence splits the outer block in two. Joins such parts, or marks
 * them as ambiguous. In a program, the parts are recognized by the multiline string that they split.
 */
export function joinNestedBlocks(
  text: string,
  blocks: FencedBlock[],
  parent: string,
  isProgram: boolean,
): FencedBlock[] {
  const parentLines = new Set(blocks.length > 1 ? parent.split("\n") : []);
  const groups: { parts: FencedBlock[]; quoteCount: number; isAmbiguous: boolean }[] = [];
  for (const block of blocks) {
    const group = groups.at(-1);
    const previous = group?.parts.at(-1);
    const gap =
      previous && !block.tag && block.marker === previous.marker && text.slice(previous.end, block.start);
    if (group && gap && (isProgram ? group.quoteCount % 2 === 1 : mayBeBlockBody(gap))) {
      group.parts.push(block);
      group.quoteCount += countTripleQuotes(gap + block.body);
      group.isAmbiguous ||= !isProgram && !isNestedBody(gap, previous!, block, parentLines);
    } else {
      groups.push({ parts: [block], quoteCount: countTripleQuotes(block.body), isAmbiguous: false });
    }
  }
  return groups.flatMap(({ parts, quoteCount, isAmbiguous }) => {
    if (parts.length === 1 || (isProgram && quoteCount % 2 === 1)) return parts;
    // Without a final fence, the last one may close either block.
    if (isAmbiguous || !parts.at(-1)!.closed) return parts.map((part) => ({ ...part, isAmbiguous: true }));
    const [first, last] = [parts[0]!, parts.at(-1)!];
    const body = text.slice(text.indexOf("\n", first.start) + 1, text.lastIndexOf("\n", last.end - 1) + 1);
    return {
      ...first,
      body: dedent(body, text.indexOf(first.marker, first.start) - first.start),
      end: last.end,
    };
  });
}

function countTripleQuotes(code: string): number {
  return code.match(/"""|'''/g)?.length ?? 0;
}

/** A block's body doesn't both start and end with a blank line, as the prose between two blocks often does. */
function mayBeBlockBody(gap: string): boolean {
  return gap.trim() !== "" && !(gap.startsWith("\n\n") && gap.endsWith("\n\n"));
}

/** Whether `gap` is certainly a nested block's body: the parent has it, or only the fences' outer sides are padded. */
function isNestedBody(
  gap: string,
  before: FencedBlock,
  after: FencedBlock,
  parentLines: Set<string>,
): boolean {
  const lines = gap.slice(1, -1).split("\n");
  if (!lines[0] || !lines.at(-1)) return false;
  if (parentLines.has(before.marker) && lines.every((line) => parentLines.has(line))) return true;
  const isPadded = before.body.endsWith("\n\n") || after.body.startsWith("\n") || after.body === "";
  return isPadded || (before.body.endsWith(":\n") && !gap.endsWith(":\n"));
}
