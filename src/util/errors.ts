const STATUS_BY_CODE = {
  invalid_request: 400,
  unknown_algorithm: 400,
  unknown_engine: 400,
  sandbox_unavailable: 400,
  probe_failed: 400,
  unauthorized: 401,
  not_found: 404,
  already_running: 409,
  resume_mismatch: 409,
  conflict: 409,
  paused: 409,
  target_damaged: 409,
  too_large: 413,
  gate_failed: 422,
  scoring_failed: 422,
  too_many_runs: 429,
  internal_error: 500,
} as const;

export type RefusalCode = keyof typeof STATUS_BY_CODE;
export const REFUSAL_CODES = Object.keys(STATUS_BY_CODE) as RefusalCode[];

/** A request that is rejected before any work starts. */
export class Refusal extends Error {
  /** The HTTP status code. */
  readonly status: number;

  constructor(
    readonly code: RefusalCode,
    message: string,
    /** The details of the message, as data. */
    readonly facts?: object,
  ) {
    super(message);
    this.status = STATUS_BY_CODE[code];
  }
}

/** Ends a run. The user sees the message, so it names the fix. Never used for a candidate's failure. */
export class FatalRunError extends Error {}

/** No call to a model can succeed until the user adds credit, fixes a key, or waits for an outage to end. */
export class ModelAccessError extends FatalRunError {}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Whether `error` is a full disk or an exceeded quota. */
export function isDiskFullError(error: unknown): error is NodeJS.ErrnoException & { dest?: string } {
  return error instanceof Error && ["ENOSPC", "EDQUOT"].includes(getErrorCode(error)!);
}

/** The message of a system call's `error`, without the call's name and path. */
export function describeSystemError(error: unknown): string {
  return getErrorMessage(error).replace(/, \w+( '.*)?$/s, "");
}

/** Names `path`, which the error of a write to an open file lacks. */
export function createWriteError(path: string, error: unknown): FatalRunError {
  const fix = isDiskFullError(error) ? "Free some space there" : "Correct that";
  return new FatalRunError(
    `${path} can't be written (${describeSystemError(error)}). ${fix}, then resume or repeat the command.`,
    { cause: error },
  );
}

/** Returns a system error's code, such as "ENOENT". */
export function getErrorCode(error: unknown): string | undefined {
  return (error as { code?: string }).code;
}
