import type { HintResult, PruneResult, Submission, SubmitRequest } from "../contract/steering.js";
import type { Run } from "../search/run.js";
import type { StopCommand } from "../search/search-context.js";

/** A validated command for a running run. It is plain data, so that it can be sent to the process that owns the run. */
export type RunCommand =
  | { action: "hint"; text: string }
  | { action: "submit"; request: SubmitRequest }
  | { action: "prune"; nodeIndex: number }
  | { action: "stop"; stop: StopCommand };

export interface RunCommandResults {
  hint: HintResult;
  submit: Submission;
  prune: PruneResult;
  /** False if the run had ended. */
  stop: boolean;
}

export async function executeRunCommand(
  run: Run,
  command: RunCommand,
): Promise<RunCommandResults[RunCommand["action"]]> {
  switch (command.action) {
    case "hint":
      return run.steering.addHint(command.text);
    case "submit":
      return run.steering.submitCandidate(command.request);
    case "prune":
      return run.steering.pruneNode(command.nodeIndex);
    case "stop":
      if (run.state.result) return false;
      run.stop(command.stop);
      return true;
  }
}
