import { createTwoFilesPatch, FILE_HEADERS_ONLY } from "diff";
import type { RunViewNode } from "../../client/run-view.js";
import { type Candidate, getSource, hasOnlyMainFile } from "../../core/candidate.js";
import { DIFF_TIMEOUT_MS, formatTaskPatch } from "../../service/patch/format.js";
import { FatalRunError } from "../../util/errors.js";
import type { CliService } from "../service.js";
import { colorize, printJson, sanitizeForTerminal, type TerminalStyle } from "../terminal.js";
import { StoredRun } from "./stored-run.js";

const STYLES: Record<string, TerminalStyle> = { "+": "green", "-": "red", "@": "cyan" };

interface DiffInput {
  name: string;
  text: string;
  label?: string;
}

/** Prints the patch from the seed to the best node or to a point of the front, or from a node's parent to the node. */
export async function printDiff(
  service: CliService,
  first: string | undefined,
  second: string | undefined,
  flags: { from?: string; json?: boolean },
): Promise<void> {
  const [run, name] = await StoredRun.openWithNode(service, first, second);
  if (!name) run.assertResultIsNotWorse();
  const view = await run.readView();
  const to = run.resolveNode(view, name ?? "best");
  const parent = view.getDiffBase(to) ?? to;
  const isFrontPoint =
    view.front.some(({ nodeIndex }) => nodeIndex === to.nodeIndex) ||
    (view.front.length > 0 && to.nodeIndex === view.resultNode?.nodeIndex);
  if (isFrontPoint && !flags.from) run.assertPointIsNotWorse(to);
  const from = flags.from || !name || isFrontPoint ? run.resolveNode(view, flags.from ?? "seed") : parent;
  const [before, after] = await Promise.all([run.readFiles(from), run.readFiles(to)]);
  const { taskFiles } = run.summary;
  const createInput = ({ nodeIndex, score, valid }: RunViewNode, candidate: Candidate): DiffInput => ({
    name: `node-${nodeIndex}`,
    text: getSource(candidate),
    label: valid ? run.scores.formatScore(score) : "invalid",
  });
  // A request's `baseline_code` has no path, and a run of version 0.1.0 no directory.
  const patch =
    !taskFiles?.directory && hasOnlyMainFile(before)
      ? computePatch(createInput(from, before), createInput(to, after))
      : formatTaskPatch(before, after, taskFiles);
  if (patch === undefined)
    throw new FatalRunError(
      `Comparing nodes ${from.nodeIndex} and ${to.nodeIndex} exceeded ${DIFF_TIMEOUT_MS} ms. Print them with show --source.`,
    );
  if (flags.json) printJson({ searchId: run.id, from: from.nodeIndex, to: to.nodeIndex, patch });
  else if (!name && to.nodeIndex === 0 && !patch)
    console.error("Nothing beat the seed, so there is no patch.");
  else if (!patch) console.error(`Nodes ${from.nodeIndex} and ${to.nodeIndex} have the same text.`);
  else printPatch(sanitizeForTerminal(patch));
}

/** Returns "" if the sources are equal, and undefined if the comparison exceeds `DIFF_TIMEOUT_MS`. */
export function computePatch(from: DiffInput, to: DiffInput): string | undefined {
  if (from.text === to.text) return "";
  const options = { context: 3, timeout: DIFF_TIMEOUT_MS, headerOptions: FILE_HEADERS_ONLY };
  return createTwoFilesPatch(from.name, to.name, from.text, to.text, from.label, to.label, options);
}

export function printPatch(patch: string): void {
  process.stdout.write(patch.replace(/^[-+@].*/gm, (line) => colorize(STYLES[line[0]!]!, line)));
}
