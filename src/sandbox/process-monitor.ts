import type { ChildProcess } from "node:child_process";

/** Keeps the end of a child's standard error, and any error from starting it. */
export class ProcessMonitor {
  /** Resolves once the child has exited and `stderrTail` is complete. */
  readonly exited: Promise<void>;
  stderrTail = "";

  constructor(child: ChildProcess, maxChars = 2000) {
    const appendText = (text: string): void => {
      this.stderrTail = (this.stderrTail + text).slice(-maxChars);
    };
    child.stderr?.setEncoding("utf8").on("data", appendText);
    child.on("error", (error) => appendText(error.message));
    this.exited = new Promise((resolve) => child.once("close", () => resolve()));
  }
}
