import { ConnectionError, RefusalError } from "../client/errors.js";
import type { RunSummary } from "../contract/summary.js";
import type { LocalService } from "../service/local.js";
import type { RemoteService } from "../service/remote.js";
import { FatalRunError, Refusal } from "../util/errors.js";
import { type PermissionFlags, readSettingsWithPermissions } from "./permissions.js";
import { printError } from "./terminal.js";

const MAX_LISTED_IDS = 10;

export interface ServiceFlags extends PermissionFlags {
  /** The URL of `evolve serve`. Default: the service runs in this process. */
  server?: string;
}

/** An `EvolveService`, with this machine's settings. */
export type CliService = LocalService | RemoteService;

/** Calls `command` with the service that `flags` select, and disposes of it afterwards. */
export async function withService<Result>(
  flags: ServiceFlags,
  command: (service: CliService) => Promise<Result>,
): Promise<Result> {
  const settings = readSettingsWithPermissions(flags);
  await using service = flags.server
    ? new (await import("../service/remote.js")).RemoteService(flags.server, settings, printError)
    : new (await import("../service/local.js")).LocalService(settings, { log: printError });
  try {
    return await command(service);
  } catch (error) {
    throw flags.server ? toLocalError(error, flags.server) : error;
  }
}

/** Converts a client error to the local service's type, so that exit codes match, and names the server's `url`. */
export function toLocalError(error: unknown, url: string): unknown {
  if (error instanceof ConnectionError) {
    const cause = (error.cause as { cause?: NodeJS.ErrnoException } | undefined)?.cause;
    return new FatalRunError(`${url}: ${error.message}${cause ? ` (${cause.message || cause.code})` : ""}`);
  }
  if (!(error instanceof RefusalError) || error.code === "probe_failed" || error.code === "gate_failed")
    return error;
  const hint =
    error.code === "unauthorized" ? " Set SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN to the server's." : "";
  return new Refusal(error.code, `${url}: ${error.message}${hint}`);
}

/** Returns the run whose id is `idPrefix`, else the only run whose id starts with it. Default: the latest run. */
export async function findRun(service: CliService, idPrefix = "latest"): Promise<RunSummary> {
  const exact = idPrefix === "latest" ? undefined : await findRunById(service, idPrefix);
  if (exact) return exact;
  const runs = await service.list();
  if (runs.length === 0 && !("url" in service)) throw new Error(formatNoRunsMessage(service));
  const matches =
    idPrefix === "latest" ? runs.slice(0, 1) : runs.filter(({ searchId }) => searchId.startsWith(idPrefix));
  if (matches.length === 1) return matches[0]!;
  if (matches.length === 0) throw new Error(`There is no run ${idPrefix} ${describeLocation(service)}.`);
  const ids = matches.slice(0, MAX_LISTED_IDS).map(({ searchId }) => searchId);
  throw new Error(
    [`${matches.length} runs start with ${idPrefix}; give more of the id:`, ...ids].join("\n  "),
  );
}

export function findRunById(service: CliService, id: string): Promise<RunSummary | undefined> {
  return service.get(id).catch((error) => {
    if (error instanceof Refusal && ["not_found", "invalid_request"].includes(error.code)) return undefined;
    throw error;
  });
}

export function describeLocation(service: CliService): string {
  return "url" in service ? `on ${service.url}` : `in ${service.settings.dataDir}`;
}

export function formatNoRunsMessage(service: CliService): string {
  const hint = "url" in service ? "" : " Go to where the run was started, or set SCIENCE_AGENT_DATA_DIR.";
  return `There are no runs ${describeLocation(service)}.${hint}`;
}
