import type { ScoringConfig } from "../config/run-config.js";
import type { Settings } from "../config/settings.js";
import type { RunRequest } from "../contract/request.js";
import type { Domain } from "../core/domain.js";
import type { Fingerprint } from "../core/fingerprint.js";
import { hasBundle, leaseBundle } from "../storage/bundles.js";

/** What an existing run was scored on. */
export interface StoredScoring {
  fingerprint: Fingerprint;
  /** The run's original bundle, if the request names another. */
  workspaceDirectory?: string;
}

/**
 * Version 0.1.0 copied credential files, so the fingerprints that it stored cover them. If only those files make
 * `domain` differ from `stored`, this returns it with the stored fingerprint and with `files` that reproduce that
 * fingerprint. Its evaluations still get no credential file.
 */
export async function adoptLegacyFingerprint(
  domain: Domain,
  config: ScoringConfig,
  stored: StoredScoring | undefined,
  openDomain: (config: ScoringConfig, keepsCredentials: boolean) => Promise<Domain>,
): Promise<Domain> {
  if (!stored || !("workspaceDirectory" in config) || hasFingerprint(domain, stored.fingerprint))
    return domain;
  const storedConfig = {
    ...config,
    workspaceDirectory: stored.workspaceDirectory ?? config.workspaceDirectory,
  };
  // The caller reports the mismatch of a workspace that 0.1.0 could not have read.
  const legacyDomain = await openDomain(storedConfig, true).catch(() => undefined);
  if (!legacyDomain || !hasFingerprint(legacyDomain, stored.fingerprint)) return domain;
  if (stored.workspaceDirectory && !hasFingerprint(await openDomain(storedConfig, false), domain.fingerprint))
    return domain;
  return { ...domain, fingerprint: legacyDomain.fingerprint, files: legacyDomain.files };
}

/** A client of this version packs the workspace of a 0.1.0 run without its credential files, as another bundle. */
export function leaseOriginalBundle(
  storedRequest: RunRequest | undefined,
  request: RunRequest,
  settings: Settings,
  leases: DisposableStack,
): string | undefined {
  const hash = storedRequest?.workspace_bundle;
  return hash && hash !== request.workspace_bundle && hasBundle(settings, hash)
    ? leaseBundle(settings, hash, leases)
    : undefined;
}

function hasFingerprint(domain: Domain, fingerprint: Fingerprint): boolean {
  return Object.entries(domain.fingerprint).every(([key, value]) => fingerprint[key] === value);
}
