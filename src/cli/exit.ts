import { FatalRunError, Refusal } from "../util/errors.js";

export const EXIT = { ok: 0, failed: 1, badInput: 2, unavailable: 3, held: 4, interrupted: 130 } as const;

/** Rejections of valid input, which exit with `EXIT.failed`. */
const FAILURE_CODES: unknown[] = [
  "probe_failed",
  "gate_failed",
  "scoring_failed",
  "conflict",
  "paused",
  "target_damaged",
];

export function getExitCode(error: unknown): number {
  const code = error instanceof Refusal ? error.code : undefined;
  if (code === "sandbox_unavailable") return EXIT.unavailable;
  return FAILURE_CODES.includes(code) || error instanceof FatalRunError ? EXIT.failed : EXIT.badInput;
}
