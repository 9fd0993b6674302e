import type { SandboxPermissions } from "../config/settings.js";
import type { JobOutcome } from "../core/sandbox.js";

const SECRET_NAME_PATTERN = /KEY|TOKEN|SECRET|PASSWORD/i;
/** A shorter value is a setting, such as TOKENIZERS_PARALLELISM=false. */
const MIN_SECRET_CHARS = 8;

export function listSecretVariables(env: Record<string, string>): [name: string, value: string][] {
  return Object.entries(env).filter(
    ([name, value]) => SECRET_NAME_PATTERN.test(name) && value.length >= MIN_SECRET_CHARS,
  );
}

/** Removes granted secrets that a job has printed, so that they reach no journal or prompt. */
export function redactSecrets(outcome: JobOutcome, { env }: SandboxPermissions): JobOutcome {
  const secrets = listSecretVariables(env);
  if (secrets.length === 0) return outcome;
  const redact = (text: string): string =>
    secrets.reduce((redacted, [name, value]) => redacted.replaceAll(value, `<${name}>`), text);
  return JSON.parse(JSON.stringify(outcome), (_key, value) =>
    typeof value === "string" ? redact(value) : value,
  );
}
