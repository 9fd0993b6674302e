import { setTimeout as delay } from "node:timers/promises";
import { createLogUpdate } from "log-update";
import type { RunView } from "../../client/run-view.js";
import type { EventRecord } from "../../contract/events.js";
import type { ModelActivity } from "../../contract/summary.js";
import { formatObjectiveValues } from "../../service/format-front.js";
import { sanitizeText, truncateMiddle } from "../../util/text.js";
import { formatCostWithBudget, formatDuration, formatTokens, ScoreFormatter } from "../format.js";
import { colorize, type TerminalStyle } from "../terminal.js";

const REDRAW_MS = 100;
const PLAIN_LINE_MS = 2000;
/** In a pipe, the status is also repeated this often while no node is committed. */
const PLAIN_ACTIVITY_MS = 10_000;
const ACTIVITY_POLL_MS = 500;
const LOG_STYLES = { info: undefined, warn: "yellow", error: "red" } as const;

/** Prints notable events above a status line, which is redrawn in a terminal and repeated periodically in a pipe. */
export class ProgressDisplay {
  readonly #logUpdate = process.stdout.columns > 0 ? createLogUpdate(process.stdout) : undefined;
  readonly #timer: NodeJS.Timeout;
  #progress: RunView | undefined;
  #bestScore: number | undefined;
  #lastPrintedCount = "";
  #lastPrintedAt = 0;
  #activity: ModelActivity | undefined;
  #isClosed = false;
  #previousLogMessage: string | undefined;
  /** When this execution's first expansion began, and the expansion count at that time. */
  #rateBaseline: { since: number; before: number } | undefined;

  /** @param lastReplayedSequence The last sequence number of the previous executions. */
  constructor(
    private readonly plannedExpansions: number,
    private readonly scores: ScoreFormatter,
    private readonly lastReplayedSequence: number,
    private readonly maxCents?: number,
  ) {
    this.#timer = setInterval(() => this.#printStatus(), this.#logUpdate ? REDRAW_MS : PLAIN_LINE_MS);
  }

  /** `progress` already includes `event`. Events replayed from a previous execution are counted but not printed. */
  handleRecord({ sequence, event }: EventRecord, progress: RunView): void {
    this.#progress = progress;
    const previousBestScore = this.#bestScore;
    this.#bestScore = progress.best?.score;
    if (sequence <= this.lastReplayedSequence) return;
    if (event.type === "selected")
      this.#rateBaseline ??= { since: Date.now(), before: progress.expansionCount };
    const point = "frontChange" in event ? event.frontChange?.added : undefined;
    const objectiveValues = point && formatObjectiveValues(progress.objectives, point.values);
    if (event.type === "seeded" && objectiveValues) this.#printLine(`seed   ${objectiveValues}`);
    else if (event.type === "seeded")
      this.#printLine(
        `seed   ${(event.baselineScore === null ? "fails" : this.scores.formatScore(event.baselineScore)).padEnd(9)} (${this.scores.description})`,
      );
    // A resume after damage has the same message for each lost event.
    const isRepeatedLog = event.type === "log" && event.message === this.#previousLogMessage;
    this.#previousLogMessage = event.type === "log" ? event.message : undefined;
    if (event.type === "log" && !isRepeatedLog)
      this.#printLine(
        event.level === "info" ? event.message : `${event.level}: ${event.message}`,
        LOG_STYLES[event.level],
      );
    if (event.type === "merged" && (event.accepted || objectiveValues)) {
      const { nodeIndex, score, changeSummary = "" } = progress.lastExpanded!;
      const scores = new ScoreFormatter(this.scores.metric, [previousBestScore, score]);
      this.#printLine(
        `#${String(nodeIndex).padEnd(5)} ${objectiveValues ? `${objectiveValues} ` : scores.formatScore(score).padEnd(9)} ${truncateMiddle(changeSummary, 80)}`,
      );
    }
  }

  /** Shows streaming progress and outages, which are not events, until `close`. */
  async pollModelActivity(getActivity: () => Promise<ModelActivity | undefined>): Promise<void> {
    for (;;) {
      await delay(this.#logUpdate ? ACTIVITY_POLL_MS : PLAIN_LINE_MS, undefined, { ref: false });
      if (this.#isClosed) return;
      // The event stream reports a lost connection.
      this.#activity = await getActivity().catch(() => undefined);
    }
  }

  close(): void {
    [this.#isClosed, this.#activity] = [true, undefined];
    clearInterval(this.#timer);
    this.#printStatus();
    this.#logUpdate?.done();
  }

  #printLine(text: string, style?: TerminalStyle): void {
    const line = style ? colorize(style, sanitizeText(text)) : sanitizeText(text);
    if (this.#logUpdate) this.#logUpdate.persist(line);
    else console.log(line);
  }

  #printStatus(): void {
    if (!this.#progress?.best) return;
    const { expansionCount, failureCount, best, tokens, estimatedTokens, cents, finished } = this.#progress;
    const count = `${expansionCount}/${this.plannedExpansions}`;
    const rate = this.#rateBaseline
      ? ((expansionCount - this.#rateBaseline.before) * 1000) / (Date.now() - this.#rateBaseline.since + 1)
      : 0;
    const activity = this.#activity && formatActivity(this.#activity);
    const parts = [
      count,
      this.#progress.objectives.length === 0 && `best ${this.scores.formatScore(best.score)}`,
      `${failureCount} failed`,
      rate > 0 && (rate >= 1 ? `${rate.toFixed(1)}/s` : `${(rate * 60).toFixed(1)}/min`),
      formatTokens(tokens, estimatedTokens),
      formatCostWithBudget(cents, this.maxCents),
      rate > 0 && !finished && `${formatDuration((this.plannedExpansions - expansionCount) / rate)} left`,
      activity,
    ];
    const line = parts.filter(Boolean).join("  ");
    if (this.#logUpdate) this.#logUpdate(colorize("cyan", line));
    else if (
      count !== this.#lastPrintedCount ||
      (activity && Date.now() - this.#lastPrintedAt >= PLAIN_ACTIVITY_MS)
    ) {
      console.log(line);
      [this.#lastPrintedCount, this.#lastPrintedAt] = [count, Date.now()];
    }
  }
}

function formatActivity({ callsInFlight, streamedTokens, outages }: ModelActivity): string {
  const calls = `${callsInFlight} ${callsInFlight === 1 ? "call" : "calls"}`;
  const parts = [
    callsInFlight > 0 &&
      (streamedTokens > 0 ? `${calls}, receiving ~${formatTokens(streamedTokens)}` : `${calls} waiting`),
    ...outages.map(
      ({ model, reason, seconds }) => `${model} paused for ${formatDuration(seconds)}: ${reason}`,
    ),
  ];
  return sanitizeText(parts.filter(Boolean).join("  "));
}
