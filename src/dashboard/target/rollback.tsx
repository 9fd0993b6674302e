import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { Target, TargetSummary } from "../../contract/targets.js";
import type { EvolveService } from "../../core/service.js";
import { ConfirmDialog } from "../dialog.js";

/** Captured when the dialog opens, so that the user confirms the generations that were displayed. */
export interface RollbackRange {
  from: number;
  to: number;
}

export function RollbackButton(props: {
  target: TargetSummary;
  to?: number;
  onRollback(range: RollbackRange): void;
}): VNode | null {
  const { target, to, onRollback } = props;
  if (to === undefined || to === target.current) return null;
  const range = { from: target.current, to };
  return (
    <button type="button" class="danger" onClick={() => onRollback(range)}>
      {getActionLabel(range)} to {to}…
    </button>
  );
}

export function RollbackDialog(props: {
  service: EvolveService;
  summary: TargetSummary;
  /** Absent if the target is corrupted. */
  target?: Target;
  range: RollbackRange;
  refresh(): void;
  onClose(): void;
}): VNode {
  const { service, summary, target, range, refresh, onClose } = props;
  const { from, to } = range;
  const { name, current, held } = summary;
  const input = useRef<HTMLInputElement>(null);
  // The rollback of a corrupted target can be committed although its response is an error.
  useEffect(() => {
    if (current === to) onClose();
  }, [current]);
  const submitRollback = (): Promise<Target> => {
    const reason = input.current!.value.trim() || undefined;
    // The page may be stale, so the service checks from_generation too.
    return service
      .rollBackTarget(name, { from_generation: from, to_generation: to, reason })
      .finally(refresh);
  };
  const earlierRollback = target?.generations[to]?.rolledBack;
  return (
    <ConfirmDialog
      question={`${getActionLabel(range)} ${name} to generation ${to}?`}
      actionLabel={getActionLabel(range)}
      conflict={
        current === from
          ? undefined
          : `Generation ${current} has gone live in the meantime. Cancel, and look again.`
      }
      onConfirm={submitRollback}
      onClose={onClose}
    >
      <p>
        Generation {to} replaces generation {from} for every consumer at once, with no gates.
        {held && " The held promotion is discarded."}
      </p>
      {earlierRollback && (
        <p class="notice">
          Generation {to} was rolled back before. {earlierRollback.reason}
        </p>
      )}
      <label>
        Reason, for the ledger
        <input ref={input} maxLength={2000} autocomplete="off" />
      </label>
    </ConfirmDialog>
  );
}

function getActionLabel({ from, to }: RollbackRange): string {
  return to < from ? "Roll back" : "Roll forward";
}
