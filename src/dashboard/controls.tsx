import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { RunViewNode } from "../client/run-view.js";
import type { RunSummary } from "../contract/summary.js";
import { isRunComplete } from "../core/result-node.js";
import { getErrorMessage } from "../util/errors.js";
import { ConfirmDialog, suppressShortcuts } from "./dialog.js";
import { formatResumeCommand } from "./format.js";
import type { RunViewProps } from "./run/use-run-view.js";
import type { RunService } from "./run-service.js";
import { Alert } from "./widgets.js";

/** After this time, a run that is still running can be stopped again: it may have been resumed. */
const STOP_TIMEOUT_MS = 10_000;

/** The controls at the end of a run's heading. A report has none. */
export function RunControls(props: RunViewProps): VNode | null {
  const { service, run, view } = props;
  if (!service.stop) return null;
  const isRunning = run.status === "running";
  return (
    <>
      {isRunning ? <StopButton service={service} run={run} /> : <ResumeNotice {...props} />}
      {isRunning && <HintForm {...props} />}
      {view.hints.length > 0 && (
        <ol class="hints" aria-label="Hints" aria-live="polite">
          {view.hints.map((text) => (
            <li key={text}>
              <span class="muted">Hint</span> {text}
            </li>
          ))}
        </ol>
      )}
    </>
  );
}

export function StopButton({ service, run }: { service: RunService; run: RunSummary }): VNode {
  const [{ isRequested, error }, setState] = useState<{ isRequested?: boolean; error?: string }>({});
  useEffect(() => {
    if (!isRequested) return;
    const timer = setTimeout(() => setState({}), STOP_TIMEOUT_MS);
    return () => clearTimeout(timer);
  }, [isRequested]);
  const stopRun = ({ detail: clickCount }: MouseEvent): void => {
    // The second click of a double click may land on another run's button.
    if (isRequested || clickCount > 1) return;
    setState({ isRequested: true });
    service.stop!(run.searchId, { suspend: true }).catch((cause) =>
      setState({ error: getErrorMessage(cause) }),
    );
  };
  return (
    <>
      <Alert message={error} />
      {/* A disabled button would lose the keyboard focus. */}
      <button
        type="button"
        class="danger stop"
        aria-label={`Stop ${run.searchId}`}
        aria-disabled={isRequested}
        onClick={stopRun}
      >
        {isRequested ? "Stopping…" : "Stop"}
      </button>
    </>
  );
}

function HintForm({ service, run }: RunViewProps): VNode {
  const input = useRef<HTMLInputElement>(null);
  const [error, setError] = useState<string>();
  const submitHint = (event: Event): void => {
    event.preventDefault();
    const field = input.current!;
    const text = field.value;
    service.addHint!(run.searchId, { text }).then(
      () => {
        setError(undefined);
        if (field.value === text) field.value = "";
      },
      (cause) => setError(getErrorMessage(cause)),
    );
  };
  return (
    <form class="hint-form" onSubmit={submitHint} onKeyDown={suppressShortcuts}>
      <input
        ref={input}
        aria-label="Hint"
        placeholder="Advice for the model, in every later prompt"
        autocomplete="off"
        required
      />
      <button type="submit">Add hint</button>
      <Alert message={error} />
    </form>
  );
}

function ResumeNotice({ run, view }: RunViewProps): VNode | null {
  const { status, searchId, taskFiles, lastSequence } = run;
  const { stopReason, verification } = view.finished ?? {};
  const isComplete = isRunComplete({ status, stopReason, verification });
  if (isComplete || (status === "failed" && (!view.best || stopReason === "max_iters"))) return null;
  const precondition = { budget_exhausted: "raise its budget and ", failed: "fix the cause and " }[
    status as string
  ];
  return (
    <p class="notice resume" role="status" aria-label="Resume">
      To resume, {precondition}
      {taskFiles ? (
        <>
          run <code>{formatResumeCommand(run)}</code> where it was started, with <code>--server</code> if it
          had that flag.
        </>
      ) : (
        <>
          send its request to <code>POST /runs</code> again, with{" "}
          <code>{`"search_id": "${searchId}", "resume_from_sequence": ${Math.max(lastSequence, view.lastSequence)}`}</code>
          .
        </>
      )}
    </p>
  );
}

/** The controls under the heading of a node's panel. */
export function NodeControls({ service, run, node }: RunViewProps & { node: RunViewNode }): VNode {
  // The panel follows the best node, which may change while the dialog is open.
  const [requestedIndex, setRequestedIndex] = useState<number>();
  const canPrune = service.pruneNode && run.status === "running" && node.nodeIndex > 0 && !node.pruned;
  return (
    <>
      {node.pruned && <p class="muted">This branch is pruned.</p>}
      {canPrune && (
        <p>
          <button type="button" class="danger" onClick={() => setRequestedIndex(node.nodeIndex)}>
            Prune this branch…
          </button>
        </p>
      )}
      {requestedIndex !== undefined && (
        <ConfirmDialog
          question={`Prune node #${requestedIndex}?`}
          actionLabel="Prune"
          onConfirm={() => service.pruneNode!(run.searchId, requestedIndex)}
          onClose={() => setRequestedIndex(undefined)}
        >
          <p>
            This node, its duplicates and their descendants are never expanded again, and can't be the result.
            A prune can't be undone.
          </p>
        </ConfirmDialog>
      )}
    </>
  );
}
