import { useEffect, useRef, useState } from "preact/hooks";
import { RunView } from "../../client/run-view.js";
import type { RunSummary, RunTask } from "../../contract/summary.js";
import { formatResumeCommand } from "../format.js";
import { usePolling } from "../hooks.js";
import type { RunService } from "../run-service.js";

const REDRAW_INTERVAL_MS = 200;

/** The props that the components of a run's page share. */
export interface RunViewProps {
  service: RunService;
  run: RunSummary;
  view: RunView;
  /** Absent until it has loaded. */
  task?: RunTask;
  /** The index of the selected node, if that node exists. */
  selected?: number;
  select(index: number): void;
}

/** Replays a run and follows it. Polling detects a resume, and follows a run that another process writes. */
export function useRunView(
  service: RunService,
  id: string,
): { run?: RunSummary; view?: RunView; error?: string } {
  const [state, setState] = useState<{ run?: RunSummary; view?: RunView }>({});
  const latestView = useRef(new RunView());
  const isActiveTab = useIsActiveTab();
  const error = usePolling(
    async (signal, clearError) => {
      const run = await service.get(id);
      clearError();
      if (!isContinuation(run, latestView.current)) latestView.current = new RunView();
      const view = latestView.current;
      let timer: ReturnType<typeof setTimeout> | undefined;
      const redraw = (): void => {
        clearTimeout(timer);
        timer = undefined;
        setState({
          run: { ...run, status: run.damage ? run.status : (view.finished?.status ?? run.status) },
          view,
        });
      };
      if (run.lastSequence > view.lastSequence) {
        for await (const batch of service
          .events(id, { after: view.lastSequence, compact: true, signal })
          .batches()) {
          for (const record of batch) view.applyRecord(record);
          if (!isActiveTab && view.lastSequence >= run.lastSequence) break;
          timer ??= setTimeout(redraw, REDRAW_INTERVAL_MS);
        }
      }
      redraw();
    },
    [service, id, isActiveTab],
  );
  const { run } = state;
  const resumeAdvice =
    run?.status === "running" && run.taskFiles
      ? ` If the run's process has ended, resume it with: ${formatResumeCommand(run)}`
      : "";
  return { ...state, error: error && error + resumeAdvice };
}

/**
 * True in the one tab that last opened or focused a run's page. Only that tab keeps an event stream open, and
 * the others poll: a browser opens six connections to a host, and further requests wait for one of them.
 */
function useIsActiveTab(): boolean {
  const [isActive, setActive] = useState(true);
  useEffect(() => {
    const channel = new BroadcastChannel("evolve-active-tab");
    channel.onmessage = () => setActive(false);
    const activateTab = (): void => {
      channel.postMessage(null);
      setActive(true);
    };
    activateTab();
    addEventListener("focus", activateTab);
    return () => {
      removeEventListener("focus", activateTab);
      channel.close();
    };
  }, []);
  return isActive;
}

/** False if `view` is stale: a resume replaces the `search_finished` event, and a deleted run's id may be reused. */
function isContinuation({ lastSequence, status }: RunSummary, view: RunView): boolean {
  return view.finished
    ? lastSequence === view.lastSequence && status === view.finished.status
    : lastSequence >= view.lastSequence;
}
