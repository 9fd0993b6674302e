import { join } from "node:path";
import type { Settings } from "../../config/settings.js";

/** The parent of all target directories. The first promotion creates it. */
export function getTargetsRoot({ dataDir }: Pick<Settings, "dataDir">): string {
  return join(dataDir, "evolve-targets");
}
