import { join } from "node:path";
import type { Settings } from "../config/settings.js";

/** Returns the parent directory of all gene libraries. */
export function getGenesRoot({ dataDir }: Pick<Settings, "dataDir">): string {
  return join(dataDir, "evolve-genes");
}
