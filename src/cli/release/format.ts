import { join } from "node:path";
import { readSettings } from "../../config/settings.js";
import type {
  DecisionLog,
  Generation,
  Promotion,
  PromotionEvidence,
  Target,
  TargetSummary,
} from "../../contract/targets.js";
import { formatGainOverOriginal, formatHeldOutValue } from "../../core/held-out-result.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import { getTargetsRoot } from "../../releases/targets/root.js";
import { formatTable } from "../../util/text.js";
import { formatLocalTime, formatVerificationLines } from "../format.js";
import { formatServerCommand, toDisplayPath } from "../shell.js";

const TARGET_HEADINGS = ["TARGET", "CURRENT", "GENERATIONS", "HELD-OUT USES", "UPDATED", "STATE"];
const GENERATION_HEADINGS = [
  "GENERATION",
  "STATUS",
  "CREATED",
  "HELD OUT",
  "OVER ORIGINAL",
  "USES",
  "FAILURES",
  "INCIDENTS",
  "RUN",
];
const MAX_LISTED_INCIDENTS = 5;

export function formatTargetList(targets: TargetSummary[]): string[] {
  const rows = targets.map((target) => [
    ...[target.name, target.current, target.generationCount, target.heldOutUses].map(String),
    formatLocalTime(target.updatedAt),
    formatTargetState(target),
  ]);
  return formatTable([TARGET_HEADINGS, ...rows]);
}

export function formatTargetStatus(target: Target, log: DecisionLog, server: string | undefined): string[] {
  const metric = target.generations[target.current]!.result?.metric;
  return [
    ...formatCurrentGeneration(target, server),
    ...(metric ? [`Metric: ${new MetricFormatter(metric).description}`] : []),
    `Terms: ${target.termsHash}`,
    `Held-out uses: ${target.heldOutUses}`,
    `Granted: ${target.granted.join(", ") || "none"}`,
    `Ledger: ${target.head.entries} entries, head ${target.head.hash}`,
    ...formatPendingApproval(target, server),
    "",
    ...formatTable([GENERATION_HEADINGS, ...target.generations.map(formatGenerationRow)]),
    "",
    ...formatDecisions(log),
  ];
}

/** Reports of incidents are listed apart, so that they do not displace decisions. */
export function formatDecisions({ decisions, incidents }: DecisionLog): string[] {
  const formatLine = (at: string, text: string): string =>
    `${formatLocalTime(at)}  ${text.replace(/\s+/g, " ")}`;
  return [
    ...decisions.map(({ at, type, message }) => formatLine(at, `[${type.replace("_", " ")}] ${message}`)),
    ...(incidents.length > 0 ? ["", "Latest incidents:"] : []),
    ...incidents.slice(-MAX_LISTED_INCIDENTS).map(({ at, message }) => formatLine(at, message)),
  ];
}

export function formatPromotion({ outcome, target }: Promotion, server: string | undefined): string[] {
  const { evidence, result } = outcome === "held" ? target.hold! : target.generations.at(-1)!;
  const gain = formatGainOverOriginal(result);
  return [
    ...(evidence ? formatEvidence(evidence) : []),
    ...(gain ? [`Over the original: ${gain} (${new MetricFormatter(result!.metric).description}).`] : []),
    ...formatCurrentGeneration(target, server),
    ...formatPendingApproval(target, server),
  ];
}

export function formatCurrentGeneration(target: Target, server: string | undefined): string[] {
  const { name, current, generations } = target;
  const { probation, probationEndsAt, uses } = generations[current]!;
  const location = server
    ? `GET /targets/${name}/current`
    : toDisplayPath(join(getTargetsRoot(readSettings()), name, "current"));
  return [
    `${name} is at generation ${current} (${formatTargetState(target)}).`,
    ...(probationEndsAt
      ? [
          `Probation lasts until ${formatLocalTime(probationEndsAt)} and ${probation!.uses} uses; ${uses} so far.`,
        ]
      : []),
    `Current program: ${location}`,
  ];
}

function formatTargetState({ onProbation, paused, held }: TargetSummary): string {
  const labels = [
    onProbation ? "on probation" : "live",
    paused && "promotions paused",
    held && "approval pending",
  ];
  return labels.filter(Boolean).join(", ");
}

function formatEvidence({ against, heldOutUse, verification }: PromotionEvidence): string[] {
  return [
    ...formatVerificationLines(verification!),
    `Compared with generation ${against}, in use ${heldOutUse} of the held-out shards.`,
  ];
}

function formatPendingApproval({ name, hold }: Target, server: string | undefined): string[] {
  if (!hold) return [];
  const findings = hold.evidence.findings!.filter(({ capability }) => hold.needs.includes(capability));
  return [
    `The best candidate of ${hold.origin.searchId} is pending approval:`,
    ...(hold.evidence.verification?.verdict === "inconclusive" ? ["  The gain is inconclusive."] : []),
    ...findings.map(
      ({ capability, what, path, line }) =>
        `  ${capability}: ${what}${path ? `, in ${path}` : ""}${line ? `, line ${line}` : ""}`,
    ),
    `To review it:\n  ${formatServerCommand(server, "release", "diff", name, "held")}`,
    `To approve it:\n  ${formatServerCommand(server, "release", "approve", name, "--hold", String(hold.id))}`,
  ];
}

function formatGenerationRow(row: Generation): string[] {
  const { generation, status, createdAt, result, uses, failures, incidents, origin } = row;
  const measurements = [formatHeldOutValue(result), formatGainOverOriginal(result) ?? "-"];
  const cells = [generation, status.replace("_", " "), formatLocalTime(createdAt), ...measurements];
  return [...cells, uses, failures, incidents, origin.searchId].map(String);
}
