import { statSync } from "node:fs";
import { readSettings } from "../../config/settings.js";
import { collectGarbage, getRetentionMs } from "../../service/gc/collect.js";
import { formatBytes, formatTable, sanitizeText } from "../../util/text.js";
import { EXIT } from "../exit.js";
import { printError, printJson } from "../terminal.js";

interface GcFlags {
  olderThan?: number;
  unfinished?: boolean;
  dryRun?: boolean;
  json?: boolean;
}

export async function runGcCommand({
  olderThan,
  unfinished = false,
  dryRun = false,
  json,
}: GcFlags): Promise<number> {
  const settings = readSettings();
  const ageMs = olderThan ?? getRetentionMs(settings);
  if (ageMs === undefined)
    throw new Error(
      "No age is given. Pass --older-than, as in --older-than 30d, or set SCIENCE_AGENT_EVOLVE_RETAIN_DAYS.",
    );
  if (process.getuid?.() === 0) assertOwnedByRoot(settings.dataDir);
  const report = await collectGarbage(settings, { ageMs, unfinished, dryRun });
  const { removed, failed, resumable, bytes } = report;
  if (json) printJson({ dryRun, ...report });
  else {
    const rows = removed.map(({ kind, name, bytes }) => [kind, sanitizeText(name), formatBytes(bytes)]);
    const total = `${dryRun ? "Would free" : "Freed"} ${formatBytes(bytes)}.`;
    console.log(
      rows.length > 0
        ? [...formatTable(rows), total].join("\n")
        : `Nothing to remove in ${settings.dataDir}.`,
    );
    if (resumable.length > 0)
      console.log(
        `Old runs that are kept, since they can be resumed: ${resumable.length}. --unfinished removes them.`,
      );
    for (const { kind, name, error } of failed) printError(`Could not remove the ${kind} ${name}: ${error}`);
  }
  return failed.length > 0 ? EXIT.failed : EXIT.ok;
}

/** The service could not use the lease files and locks that root would create in `dataDir`. */
function assertOwnedByRoot(dataDir: string): void {
  const owner = statSync(dataDir, { throwIfNoEntry: false })?.uid;
  if (owner) throw new Error(`${dataDir} belongs to user ${owner}: run gc as that user, not as root.`);
}
