import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { Target } from "../../contract/targets.js";
import { formatGainOverOriginal, formatHeldOutValue } from "../../core/held-out-result.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import type { EvolveService } from "../../core/service.js";
import { listApprovalReasons } from "../../core/verdict.js";
import { formatCount, formatCountWithNoun, formatTime } from "../format.js";
import { getTargetHref, type Route } from "../route.js";
import { Alert, Card, Stat, StatusBadge, usePagination } from "../widgets.js";
import { DecisionCards, DecisionNotices } from "./decisions.js";
import { TargetStatus } from "./list.js";
import { GenerationPanel, listVersions, type TargetVersion } from "./panel.js";
import { RollbackButton, RollbackDialog, type RollbackRange } from "./rollback.js";
import { useTarget } from "./use-target.js";

export function TargetPage(props: {
  service: EvolveService;
  name: string;
  generation: Route["generation"];
}): VNode {
  const { service, name, generation } = props;
  const { data, error, refresh } = useTarget(service, name);
  const [range, setRange] = useState<RollbackRange>();
  const panel = useRef<HTMLElement>(null);
  // In one column, the panel is below the list.
  useEffect(() => {
    if (generation !== undefined && matchMedia("(width < 1000px)").matches) panel.current?.scrollIntoView();
  }, [generation, data === undefined]);
  if (!data) return error ? <Alert message={error} /> : <p class="empty">Loading…</p>;

  const { target, summary, log, damage } = data;
  // Until a generation is selected, the panel shows the current one.
  const selected = generation ?? target?.current ?? 0;
  return (
    <>
      <div class="heading">
        <h1>{name}</h1>
        <TargetStatus summary={summary} isDamaged={damage !== undefined} />
        <span class="muted facts">
          {summary
            ? `generation ${summary.current} · ${summary.suffix ?? summary.language} · updated ${formatTime(summary.updatedAt)}`
            : !damage && "No promotion has passed, so it has no generations."}
        </span>
        {summary && <RollbackButton target={summary} to={summary.rollbackTo} onRollback={setRange} />}
      </div>
      <Alert message={error} />
      <Alert
        message={
          damage &&
          `${damage} ${summary ? "It can still be rolled back. " : ""}List its problems with evolve release verify ${name}, and restore its directory from a backup.`
        }
      />
      <DecisionNotices log={log} />
      {target ? (
        <>
          <Notices target={target} />
          <TargetStats target={target} />
          <div class="columns target">
            <div class="stack">
              <Generations target={target} selected={selected} />
              <DecisionCards log={log} />
            </div>
            <aside ref={panel} class="card panel" aria-label="Generation">
              <GenerationPanel {...{ service, target, selected }} onRollback={setRange} />
            </aside>
          </div>
        </>
      ) : (
        <DecisionCards log={log} />
      )}
      {range && summary && (
        <RollbackDialog
          {...{ service, summary, target, range, refresh }}
          onClose={() => setRange(undefined)}
        />
      )}
    </>
  );
}

function Notices({ target: { name, hold, paused } }: { target: Target }): VNode {
  return (
    <>
      {hold && (
        <p class="notice" role="status">
          <a href={getTargetHref(name, "held")}>A promotion is held</a>: it needs approval for{" "}
          {listApprovalReasons(hold.needs, hold.evidence)}. Read it, then approve it with{" "}
          <code>{`evolve release approve ${name} --hold ${hold.id}`}</code>
        </p>
      )}
      {paused && (
        <p class="notice" role="status">
          Promotions and approvals are paused; rollbacks are not. Resume with{" "}
          <code>evolve release resume {name}</code>
        </p>
      )}
    </>
  );
}

function TargetStats({ target }: { target: Target }): VNode {
  const { current, generationCount, heldOutUses, granted } = target;
  const { uses, failures, incidents, probation, probationEndsAt, result } = target.generations[current]!;
  const formatter = new MetricFormatter(result?.metric);
  return (
    <div class="stats card">
      <Stat
        name="Live generation"
        note={current === 0 ? "the original" : `the newest is ${generationCount - 1}`}
      >
        {current}
      </Stat>
      {result && (
        <Stat
          name={`Held-out ${formatter.name}`}
          note={
            current === 0
              ? formatter.direction
              : `original ${formatHeldOutValue(target.generations[0]!.result)}, ${formatter.direction}`
          }
        >
          {formatHeldOutValue(result)}
        </Stat>
      )}
      {probation && probationEndsAt && (
        <Stat
          name="Probation"
          note={
            Date.parse(probationEndsAt) > Date.now()
              ? `until ${formatTime(probationEndsAt)} at least`
              : "minimum duration elapsed"
          }
        >
          {formatCount(Math.min(uses, probation.uses))}{" "}
          <small>/ {formatCountWithNoun(probation.uses, "use")}</small>
        </Stat>
      )}
      <Stat name="Failures" note={formatCountWithNoun(incidents, "incident")}>
        {formatCount(failures)} <small>in {formatCountWithNoun(uses, "use")}</small>
      </Stat>
      <Stat name="Held-out uses" note="including rejected promotions">
        {formatCount(heldOutUses)}
      </Stat>
      <Stat name="Capabilities" note={granted.join(", ") || "none granted"}>
        {granted.length}
      </Stat>
    </div>
  );
}

function Generations({ target, selected }: { target: Target; selected: Route["generation"] }): VNode {
  const versions = listVersions(target);
  const [visibleItems, moreButton] = usePagination(versions, 12);
  // After a rollback, the current generation may lie beyond the first page; it is always listed.
  const live = versions.find(({ generation }) => generation === target.current)!;
  return (
    <Card
      title="Generations"
      aside={
        <span class="muted push">
          held-out {live.result?.metric.name ?? "score"}, and the gain over the original
        </span>
      }
    >
      <ol class="rows generations">
        {[...new Set([...visibleItems, live])].map((version) => (
          <li key={version.generation}>
            <a
              href={getTargetHref(target.name, version.generation)}
              aria-current={version.generation === selected}
            >
              <GenerationRow {...version} />
            </a>
          </li>
        ))}
      </ol>
      {moreButton}
    </Card>
  );
}

function GenerationRow({ generation, status, rolledBack, origin, result, createdAt }: TargetVersion): VNode {
  const gain = formatGainOverOriginal(result);
  const note = rolledBack?.reason ?? (generation === 0 ? "The original" : `From ${origin.searchId}`);
  return (
    <>
      <span class="index">{generation === "held" ? "–" : generation}</span>
      <span class="status">
        <StatusBadge status={status} />
      </span>
      <span class="summary" title={note}>
        {note}
      </span>
      <time class="muted">{formatTime(createdAt)}</time>
      <span class="score">
        {result && formatHeldOutValue(result)}{" "}
        {gain && <span class={`change ${result!.gainOverOriginal! < 0 ? "bad" : "good"}`}>({gain})</span>}
      </span>
    </>
  );
}
