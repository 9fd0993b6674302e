import { useState } from "preact/hooks";
import type { RunSummary } from "../../contract/summary.js";
import { usePolling } from "../hooks.js";
import type { RunService } from "../run-service.js";

/** Keeps current the fields of a running run's summary that no event carries. */
export function useLiveSummary(service: RunService, run: RunSummary): RunSummary {
  const [latest, setLatest] = useState<RunSummary>();
  const isRunning = run.status === "running";
  // The event stream reports a lost connection.
  usePolling(
    async () => setLatest(isRunning ? await service.get(run.searchId) : undefined),
    [service, isRunning],
  );
  if (!latest) return run;
  const { modelActivity, cost, costByModel, baselineValues } = latest;
  return { ...run, modelActivity, cost, costByModel, baselineValues };
}
