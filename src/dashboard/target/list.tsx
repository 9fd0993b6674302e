import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { TargetList, TargetSummary } from "../../contract/targets.js";
import type { EvolveService } from "../../core/service.js";
import { formatCount, formatTime } from "../format.js";
import { usePolling } from "../hooks.js";
import { getTargetHref } from "../route.js";
import { Alert, StatusBadge, Table, usePagination } from "../widgets.js";
import { formatDamage } from "./use-target.js";

const COLUMNS = ["Target", "Status", "Live generation", "Generations", "Held-out uses", "Updated"];

/** Renders nothing if there are no targets. Corrupted ones come first, then those with a pending approval. */
export function TargetTable({ service }: { service: EvolveService }): VNode | null {
  const [{ targets, rejected = [], damaged = [] }, setTargets] = useState<TargetList>({ targets: [] });
  const error = usePolling(async () => setTargets(await service.listTargets()), [service]);
  const entries = [...damaged, ...targets.filter(({ held }) => held), ...targets, ...rejected];
  const [visibleNames, moreButton] = usePagination([...new Set(entries.map(({ name }) => name))], 8);
  return visibleNames.length === 0 ? null : (
    <section class="runs" aria-label="Targets">
      <h1>Targets</h1>
      <Alert message={error} />
      {damaged.map(({ name, problem }) => (
        <Alert key={name} message={formatDamage(name, problem)} />
      ))}
      <div class="card">
        <Table columns={COLUMNS}>
          {visibleNames.map((name) => {
            const hasName = (entry: { name: string }): boolean => entry.name === name;
            const summary = targets.find(hasName);
            const updatedAt = (summary ?? rejected.find(hasName))?.updatedAt;
            const counts = [summary?.current, summary?.generationCount, summary?.heldOutUses];
            return (
              <tr key={name}>
                <td class="name">
                  <a href={getTargetHref(name)}>{name}</a>
                </td>
                <td>
                  <TargetStatus summary={summary} isDamaged={damaged.some(hasName)} />
                </td>
                {counts.map((count, index) => (
                  <td key={index} data-label={COLUMNS[index + 2]}>
                    {count === undefined ? "–" : formatCount(count)}
                  </td>
                ))}
                <td class="muted">{updatedAt && formatTime(updatedAt)}</td>
              </tr>
            );
          })}
        </Table>
        {moreButton}
      </div>
    </section>
  );
}

/** A name that has no summary and is not corrupted has only rejected promotions. */
export function TargetStatus({ summary, isDamaged }: { summary?: TargetSummary; isDamaged: boolean }): VNode {
  const statuses = [
    isDamaged && "damaged",
    summary ? (summary.onProbation ? "probation" : "live") : !isDamaged && "rejected",
    summary?.paused && "paused",
    summary?.held && "held",
  ];
  return (
    <span>{statuses.map((status) => status && [<StatusBadge key={status} status={status} />, " "])}</span>
  );
}
