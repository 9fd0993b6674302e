import type { Decision, DecisionLog } from "../../contract/targets.js";
import { formatVerdict, listApprovalReasons } from "../../core/verdict.js";
import { readHead } from "./commit.js";
import type { TargetDirectory } from "./directory.js";
import { readLedgerLines } from "./ledger.js";
import type { LedgerEntry, LedgerEntryOfType, ProgramReference } from "./state.js";

const MAX_INCIDENTS = 50;

type DecisionEntry = Exclude<LedgerEntry, { type: "trial" | "reported" }>;

/** Reads the whole ledger, and skips its corrupted lines. */
export async function readDecisionLog(directory: TargetDirectory): Promise<DecisionLog> {
  const head = await readHead(directory);
  const size = await directory.getLedgerSize();
  const log: DecisionLog = { decisions: [], incidents: [] };
  let hold: LedgerEntryOfType<"held"> | undefined;
  let lineNumber = 0;
  for await (const { encoded } of readLedgerLines(directory, size)) {
    lineNumber++;
    if (encoded?.entry.seq !== lineNumber) log.damage ??= `line ${lineNumber} of the ledger was edited`;
    const entry = encoded?.entry;
    if (!entry || entry.type === "trial") continue;
    const at = toIsoString(entry.at);
    if (entry.type === "reported") {
      if (entry.incident !== undefined) log.incidents.push({ at, message: describeEntry(entry) });
      if (log.incidents.length > MAX_INCIDENTS) log.incidents.shift();
      continue;
    }
    log.decisions.push({ at, type: getDecisionType(entry), message: describeDecision(entry) });
    if (entry.type !== "held" && entry.type !== "promoted" && entry.type !== "rolled_back") continue;
    const expiryCause = hold && findExpiryCause(hold, entry);
    if (expiryCause) {
      const message = `The hold on ${formatOrigin(hold!)} expired, since ${expiryCause}. Promote the run again to renew it.`;
      log.decisions.push({ at, type: "hold_expired", message });
    }
    hold = entry.type === "held" ? entry : undefined;
  }
  log.damage ??= head?.damage ?? (head && size < head.size ? "its ledger was truncated" : undefined);
  return log;
}

function findExpiryCause(
  hold: LedgerEntryOfType<"held">,
  entry: LedgerEntryOfType<"held" | "promoted" | "rolled_back">,
): string | undefined {
  if (entry.type === "rolled_back") return `generation ${entry.to} went live`;
  if (entry.source === hold.source) return undefined;
  return entry.type === "held" ? "a newer hold replaced it" : `generation ${entry.generation} went live`;
}

function getDecisionType(entry: DecisionEntry): Decision["type"] {
  if (entry.type === "refused") return "rejected";
  if (entry.type !== "rolled_back") return entry.type;
  return entry.automatic ? "automatic_rollback" : entry.to > entry.from ? "roll_forward" : "rollback";
}

/** The reason for a promotion or a hold is its verdict. */
function describeDecision(entry: DecisionEntry): string {
  const verification = "evidence" in entry ? entry.evidence.verification : undefined;
  return describeEntry(entry) + (verification ? ` The verdict is ${formatVerdict(verification)}.` : "");
}

export function describeEntry(entry: LedgerEntry): string {
  switch (entry.type) {
    case "created":
      return `The terms were frozen, with the seed of ${entry.origin.searchId} as generation 0.`;
    case "promoted": {
      const { approval } = entry;
      const approved = approval
        ? ` ${approval.by} approved ${listApprovalReasons(approval.capabilities, entry.evidence)}.`
        : "";
      return `Generation ${entry.generation} went live: ${formatOrigin(entry)}.${approved}`;
    }
    case "held":
      return `Held ${formatOrigin(entry)}, which needs approval for ${listApprovalReasons(entry.needs, entry.evidence)}.`;
    case "refused":
      return `Rejected ${formatOrigin(entry)}. ${entry.reason}`;
    case "reported":
      return `Generation ${entry.generation} had an incident: ${entry.incident}`;
    case "rolled_back":
      return `Rolled ${entry.to > entry.from ? "forward" : "back"} from generation ${entry.from} to ${entry.to}. ${entry.reason}`;
    default:
      return `Promotions were ${entry.type}. ${("reason" in entry && entry.reason) || ""}`.trim();
  }
}

function formatOrigin({ source, origin: { nodeIndex, searchId } }: ProgramReference): string {
  return source ? `node ${nodeIndex} of ${searchId}` : `the run ${searchId}`;
}

export function toIsoString(time: number): string {
  return new Date(time).toISOString();
}
