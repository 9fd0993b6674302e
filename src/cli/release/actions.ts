import { userInfo } from "node:os";
import type { ApproveRequest, PauseRequest, Promotion, Target } from "../../contract/targets.js";
import { InvalidFieldError } from "../../contract/validate.js";
import { FILE_SET_SUFFIX } from "../../core/candidate.js";
import { parseFileSet } from "../../core/file-set.js";
import type { EvolveService, ReportInput } from "../../core/service.js";
import { type ModelFlags, parseModelName, resolveEndpoint } from "../../service/endpoints.js";
import { FatalRunError, Refusal } from "../../util/errors.js";
import { escapeInvisibleCharacters } from "../../util/invisible-characters.js";
import { EXIT } from "../exit.js";
import { rejectLocalFlags } from "../options.js";
import { type CliService, findRun, type ServiceFlags, withService } from "../service.js";
import { printError, printJson, printLines } from "../terminal.js";
import {
  formatCurrentGeneration,
  formatDecisions,
  formatPromotion,
  formatTargetList,
  formatTargetStatus,
} from "./format.js";

interface ReleaseFlags extends ServiceFlags {
  json?: boolean;
}

interface PromoteFlags extends ReleaseFlags, ModelFlags {
  as: string;
  task?: string;
  node?: number;
  probationHours?: number;
  probationUses?: number;
  maxFailureRate?: number;
}

interface RollbackFlags extends ReleaseFlags, PauseRequest {
  toGeneration?: number;
  fromGeneration?: number;
  original?: boolean;
}

const NO_TARGETS_MESSAGE = "There are no targets. Create one with evolve release promote --as NAME.";

export async function runPromoteCommand(
  requestedId: string | undefined,
  flags: PromoteFlags,
): Promise<number> {
  try {
    const promotion = await requestPromotion(requestedId, flags);
    printResult(flags, promotion, () => formatPromotion(promotion, flags.server));
    return promotion.outcome === "held" ? EXIT.held : EXIT.ok;
  } catch (error) {
    if ((error as Error).name === "AbortError") return EXIT.interrupted;
    if (flags.json && error instanceof Refusal)
      printJson({ outcome: "refused", code: error.code, message: error.message, ...error.facts });
    if (error instanceof InvalidFieldError && error.path[0] === "judge" && !flags.judgeModel)
      throw new Error("--judge-model is required: a judge scores this task, and judges are never stored.");
    throw error;
  }
}

export async function listTargets(flags: ReleaseFlags): Promise<number> {
  const {
    targets,
    rejected = [],
    damaged = [],
  } = await withService(flags, (service) => service.listTargets());
  if (targets.length > 0 || flags.json) printResult(flags, targets, () => formatTargetList(targets));
  else if (damaged.length === 0) console.error(NO_TARGETS_MESSAGE);
  for (const { name } of rejected)
    console.error(`No promotion to ${name} has passed; evolve release status ${name} gives the reasons.`);
  for (const { name, problem } of damaged) printError(`${name} is corrupted: ${problem}.`);
  return damaged.length > 0 ? EXIT.failed : EXIT.ok;
}

export async function printTargetStatus(name: string, flags: ReleaseFlags): Promise<void> {
  await withService(flags, async (service) => {
    if (flags.json) return printJson(await service.getTarget(name));
    const log = await service.listDecisions(name);
    const target = await service.getTarget(name).catch((error) => {
      printLines(formatDecisions(log));
      throw error;
    });
    printLines(formatTargetStatus(target, log, flags.server));
    if (log.damage) printError(`warn: ${name} is corrupted: ${log.damage}.`);
  });
}

export async function printGenerationDiff(
  name: string,
  requested: number | "held" | undefined,
  flags: ReleaseFlags & { from?: number },
): Promise<void> {
  const { computePatch, printPatch } = await import("../results/diff.js");
  const { formatTaskPatch } = await import("../../service/patch/format.js");
  await withService(flags, async (service) => {
    const { current, generations, suffix } = await service.getTarget(name);
    const to = requested ?? current;
    const from = flags.from ?? (to === "held" ? current : (generations[to]?.evidence?.against ?? 0));
    const readFile = async (generation: number | "held"): Promise<{ name: string; text: string }> => ({
      name: generation === "held" ? generation : `generation-${generation}`,
      text: await service.getGenerationSource(name, generation),
    });
    const [before, after] = [await readFile(from), await readFile(to)];
    const patch =
      suffix === FILE_SET_SUFFIX
        ? formatTaskPatch(parseFileSet(before.text)!, parseFileSet(after.text)!, undefined)
        : computePatch(before, after);
    if (patch === undefined)
      throw new FatalRunError(`Generations ${from} and ${to} differ too much to compute a diff.`);
    if (flags.json) printJson({ name, from, to, patch });
    // This diff is read before an approval, so it is escaped in a pipe too.
    else if (patch) printPatch(escapeInvisibleCharacters(patch));
    else console.error(`Generations ${from} and ${to} are identical.`);
  });
}

export function approvePromotion(name: string, flags: ReleaseFlags & Partial<ApproveRequest>): Promise<void> {
  return updateTarget(flags, async (service) => {
    // Ids start at 1, so with no pending approval the service reports exactly that.
    const { hold = (await service.getTarget(name)).hold?.id ?? 0, by = userInfo().username } = flags;
    return service.approvePromotion(name, { hold, by });
  });
}

export async function submitReport(
  name: string,
  { json, server, ...report }: Pick<ReleaseFlags, "json" | "server"> & ReportInput,
): Promise<void> {
  const result = await withService({ server }, (service) => service.submitReport(name, report));
  const { rolledBack, current, onProbation } = result;
  printResult({ json }, result, () => [
    `${rolledBack ? "Rolled back" : "Recorded"}: ${name} is at generation ${current}${onProbation ? ", on probation" : ""}.`,
  ]);
}

export function rollBackTarget(name: string, flags: RollbackFlags): Promise<void> {
  const { original, toGeneration, fromGeneration, reason } = flags;
  const request = { to_generation: original ? 0 : toGeneration, from_generation: fromGeneration, reason };
  return updateTarget(flags, (service) => service.rollBackTarget(name, request));
}

export function setTargetPaused(
  name: string,
  paused: boolean,
  flags: ReleaseFlags & PauseRequest,
): Promise<void> {
  return updateTarget(flags, (service) => service.setTargetPaused(name, paused, { reason: flags.reason }));
}

export async function verifyTargets(
  name: string | undefined,
  flags: ReleaseFlags & { head?: string },
): Promise<number> {
  // An unset shell variable must not disable the check.
  if (flags.head === "") throw new Error("--head is empty; pass the SHA-256 that verify printed earlier.");
  const results = await withService(flags, async (service) => {
    const verifications = [];
    for (const targetName of name ? [name] : await listAllTargetNames(service, flags.head))
      verifications.push({
        name: targetName,
        ...(await service.verifyTarget(targetName, { head: flags.head })),
      });
    return verifications;
  });
  const lines = results.flatMap(({ name, ok, problems, head }) =>
    ok
      ? `${name} is intact: ${head!.entries} entries, head ${head!.hash}`
      : [`${name} was altered:`, ...problems.map((problem) => `  ${problem}`)],
  );
  printResult(flags, name ? results[0] : results, () => (lines.length > 0 ? lines : [NO_TARGETS_MESSAGE]));
  return results.every(({ ok }) => ok) ? EXIT.ok : EXIT.failed;
}

async function requestPromotion(requestedId: string | undefined, flags: PromoteFlags): Promise<Promotion> {
  // The latest run of a shared server may be another user's.
  if (flags.server && !requestedId) throw new Error("--server requires a run id, or a prefix of one.");
  rejectLocalFlags(flags);
  const judge = flags.judgeModel
    ? resolveEndpoint(parseModelName(flags.judgeModel, flags), undefined, flags)
    : undefined;
  const { probationHours: hours, probationUses: uses, maxFailureRate: max_failure_rate, task } = flags;
  const probation = { hours, uses, max_failure_rate };
  return withService(flags, async (service) => {
    const { searchId: search_id } = await findRun(service, requestedId);
    const interruption = new AbortController();
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => interruption.abort());
    const options = { signal: interruption.signal, task };
    return service.promote(flags.as, { search_id, node_index: flags.node, judge, probation }, options);
  });
}

function listAllTargetNames(service: CliService, head: string | undefined): Promise<string[]> {
  if (head === undefined && "listTargetNames" in service) return service.listTargetNames();
  throw new Error("--head and --server require a target name.");
}

async function updateTarget(
  flags: ReleaseFlags,
  update: (service: EvolveService) => Promise<Target>,
): Promise<void> {
  const target = await withService(flags, update);
  printResult(flags, target, () => formatCurrentGeneration(target, flags.server));
}

/** `printLines` strips control characters, which reasons and names in a ledger may contain. */
function printResult({ json }: ReleaseFlags, value: unknown, formatLines: () => string[]): void {
  if (json) printJson(value);
  else printLines(formatLines());
}
