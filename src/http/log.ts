import type { FastifyBaseLogger } from "fastify";
import type { ActivityEmitter } from "../service/scoring.js";
import type { RunRecord } from "../storage/records.js";
import { truncateMiddle } from "../util/text.js";

const MAX_MESSAGE_LENGTH = 2000;

/** Logs each run's start, errors and end. Requests and candidates are never logged. */
export function logRuns(activity: ActivityEmitter, log: FastifyBaseLogger): void {
  activity.on("record", (runId, record) => logRecord(log, runId, record));
  activity.on("internalError", (runId, error) => logInternalError(log, runId, error));
}

/** Logs only the stack, since an error's other fields may contain request data. */
export function logInternalError(log: FastifyBaseLogger, runId: string | undefined, error: unknown): void {
  log.error({ runId, stack: error instanceof Error ? error.stack : String(error) }, "internal error");
}

function logRecord(log: FastifyBaseLogger, runId: string, record: RunRecord): void {
  if (record.type === "started") {
    const { engine, language, expansions } = record;
    log.info({ runId, engine, language, expansions }, "run started");
  } else if (record.type === "resumed") {
    log.info({ runId, expansions: record.expansions }, "run resumed");
  } else if (record.type === "log" && record.level === "error") {
    log.error({ runId, reason: truncateMiddle(record.message, MAX_MESSAGE_LENGTH) }, "run fault");
  } else if (record.type === "finished") {
    const stopReason = truncateMiddle(record.result.stopReason, MAX_MESSAGE_LENGTH);
    log.info({ runId, ...record.result, stopReason }, "run ended");
  }
}
