import { useRef, useState } from "preact/hooks";
import type { DecisionLog, Target, TargetSummary } from "../../contract/targets.js";
import type { EvolveService } from "../../core/service.js";
import { Refusal } from "../../util/errors.js";
import { usePolling } from "../hooks.js";

export interface TargetData {
  /** Absent if no promotion has passed, or if the target is corrupted. */
  target?: Target;
  /** A corrupted target has one if it can be rolled back. */
  summary?: TargetSummary;
  log: DecisionLog;
  /** A message that names the target and its corruption. */
  damage?: string;
}

/** Polls the list, which is small, and fetches the target again only when its entry changes. */
export function useTarget(
  service: EvolveService,
  name: string,
): { data?: TargetData; error?: string; refresh(): void } {
  const [data, setData] = useState<TargetData>();
  const [refreshCount, setRefreshCount] = useState(0);
  const previous = useRef<{ listKey?: string; historyKey?: string; log?: DecisionLog }>({});
  const error = usePolling(
    async (signal) => {
      const { targets, rejected, damaged } = await service.listTargets();
      const hasName = (entry: { name: string }): boolean => entry.name === name;
      const [summary, corruption] = [targets.find(hasName), damaged?.find(hasName)];
      const listKey = JSON.stringify([summary, corruption, rejected?.find(hasName)]);
      if (listKey === previous.current.listKey) return;
      const { target, refusal } = summary ? await tryGetTarget(service, name) : {};
      // The decisions cost a pass over the ledger, and a report of uses changes neither them nor `history`.
      const historyKey = target && JSON.stringify(target.history);
      const isLogCurrent = historyKey !== undefined && historyKey === previous.current.historyKey;
      const log = isLogCurrent ? previous.current.log! : await service.listDecisions(name);
      if (signal.aborted) return;
      previous.current = { listKey, historyKey, log };
      const problem = corruption?.problem ?? log.damage;
      setData({ target, summary, log, damage: problem ? formatDamage(name, problem) : refusal?.message });
    },
    [service, name, refreshCount],
  );
  return { data, error, refresh: () => setRefreshCount((count) => count + 1) };
}

export function formatDamage(name: string, problem: string): string {
  return `The target ${name} is corrupted: ${problem}.`;
}

async function tryGetTarget(
  service: EvolveService,
  name: string,
): Promise<{ target?: Target; refusal?: Refusal }> {
  try {
    return { target: await service.getTarget(name) };
  } catch (error) {
    if (error instanceof Refusal && error.code === "target_damaged") return { refusal: error };
    throw error;
  }
}
