import type { VNode } from "preact";
import type { Decision, DecisionLog } from "../../contract/targets.js";
import { formatTime } from "../format.js";
import { Card, StatusBadge, usePagination } from "../widgets.js";

const GENERATION_CHANGES: Decision["type"][] = ["promoted", "rollback", "automatic_rollback", "roll_forward"];

/** Notices for what happened without a request: an automatic rollback, and a hold that none has replaced. */
export function DecisionNotices({ log: { decisions } }: { log: DecisionLog }): VNode {
  const index = decisions.findLastIndex(({ type }) => GENERATION_CHANGES.includes(type));
  const latestDecisions = decisions.slice(Math.max(index, 0));
  const hasHold = latestDecisions.some(({ type }) => type === "held");
  const notices = latestDecisions.filter(
    ({ type }) => type === "automatic_rollback" || (type === "hold_expired" && !hasHold),
  );
  return (
    <>
      {notices.map(({ at, type, message }) => (
        <p key={type} class="notice" role="status">
          <strong>{type === "hold_expired" ? "A hold expired" : "Automatic rollback"}</strong>,{" "}
          {formatTime(at)}. <span class="reason">{message}</span>
        </p>
      ))}
    </>
  );
}

export function DecisionCards({ log }: { log: DecisionLog }): VNode {
  return (
    <div class="stack">
      <LogCard title="Decisions" entries={log.decisions} pageSize={10} />
      {log.incidents.length > 0 && <LogCard title="Latest incidents" entries={log.incidents} pageSize={3} />}
    </div>
  );
}

function LogCard(props: {
  title: string;
  entries: { at: string; type?: string; message: string }[];
  pageSize: number;
}): VNode {
  const [visibleItems, moreButton] = usePagination(props.entries.toReversed(), props.pageSize);
  return (
    <Card title={props.title}>
      <ol class="decisions">
        {visibleItems.map(({ at, type, message }, index) => (
          <li key={index}>
            <time class="muted">{formatTime(at)}</time>{" "}
            <span>
              {type && <StatusBadge status={type} />} {message}
            </span>
          </li>
        ))}
      </ol>
      {moreButton}
    </Card>
  );
}
