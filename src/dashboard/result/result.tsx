import type { VNode } from "preact";
import type { Minimization } from "../../contract/minimization.js";
import type { RunTask } from "../../contract/summary.js";
import type { GainVerification } from "../../contract/verification.js";
import { MAIN_FILE } from "../../core/candidate.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import { formatContribution, MINIMIZATION_LIMIT_NOTES } from "../../core/minimization-text.js";
import { getResultNode } from "../../core/result-node.js";
import { formatGain, formatValueChange, getVerdictLabel } from "../../core/verdict.js";
import { formatCountWithNoun } from "../format.js";
import { type DiffAnnotation, DiffView } from "../node/code.js";
import { getLazySource } from "../node/panel.js";
import { getDefaultFileName, useCandidate } from "../node/program.js";
import { NodeLink } from "../run/lists.js";
import type { RunViewProps } from "../run/use-run-view.js";
import { Alert, Card, DefinitionList } from "../widgets.js";
import { IntervalPlot, PairPlot } from "./plots.js";

/** The task and, once the run has ended, its verdict and the whole change. */
export function ResultCards(props: RunViewProps): VNode {
  const { run, view, task } = props;
  const hasResult = run.status !== "running" && view.best !== undefined;
  const verification = view.finished?.verification;
  return (
    <div class="result-cards">
      <div class="stack">
        {task && <TaskCard {...task} />}
        {verification ? <VerdictCard {...verification} /> : hasResult && <UnverifiedCard {...props} />}
      </div>
      {hasResult && view.best!.nodeIndex > 0 && <PatchCard {...props} />}
    </div>
  );
}

function TaskCard({ statement, criteria, commands }: RunTask): VNode | null {
  if (!statement && criteria.length === 0) return null;
  const renderCommand = (command: string | undefined): VNode | undefined =>
    command === undefined ? undefined : <code>{command}</code>;
  return (
    <Card title="Task">
      {statement && <p class="statement">{statement.trim()}</p>}
      <DefinitionList
        entries={{
          Goal: criteria.map(({ name, direction }) => `${direction} ${name}`).join(", ") || undefined,
          Build: renderCommand(commands?.build),
          Check: renderCommand(commands?.check),
          Measure: renderCommand(commands?.eval),
        }}
      />
    </Card>
  );
}

export function VerdictBadge(verification: GainVerification): VNode {
  return <span class={`pill ${verification.verdict}`}>{getVerdictLabel(verification)}</span>;
}

function VerdictCard(verification: GainVerification): VNode {
  const { failure, heldOut, objectives = [verification], notes } = verification;
  return (
    <Card title="Verdict" aside={<VerdictBadge {...verification} />}>
      {failure === undefined ? (
        objectives.map((comparison) => <Comparison key={comparison.metric.name} {...comparison} />)
      ) : (
        <Alert message={`The result fails${heldOut ? " on held-out cases" : ""}: ${failure}`} />
      )}
      {notes.map((note) => (
        <p key={note} class="muted prose note">
          {note}
        </p>
      ))}
    </Card>
  );
}

function Comparison(comparison: GainVerification): VNode {
  const { name, direction } = new MetricFormatter(comparison.metric);
  return (
    <div class={`comparison ${comparison.verdict}`}>
      <p class="headline">
        <span class="muted">{name}</span> {formatValueChange(comparison)} <small>{direction}</small>
      </p>
      <p class="gain">
        {formatGain(comparison)}
        {comparison.randomSeedOnly && ", only from a changed random seed"}
      </p>
      <IntervalPlot {...comparison} />
      <PairPlot {...comparison} />
    </div>
  );
}

function UnverifiedCard({ run, view }: RunViewProps): VNode {
  const metric = new MetricFormatter(run.metric);
  return (
    <Card title="Verdict" aside={<span class="pill">not verified</span>}>
      <p class="headline">
        <span class="muted">{metric.name}</span>{" "}
        {metric.formatChange(view.seed?.score, view.best!.score, "no value")}{" "}
        <small>{metric.direction}</small>
      </p>
      <p class="muted">
        {view.best!.nodeIndex === 0
          ? "Nothing beat the seed."
          : "These measurements selected the result, so they may overstate its gain."}
      </p>
    </Card>
  );
}

function PatchCard(props: RunViewProps): VNode {
  const { run, view, task } = props;
  const result = getResultNode(view)!;
  const { minimization, verification } = view.finished ?? {};
  const before = useCandidate(getLazySource(props, view.seed!.codeHash), run);
  const after = useCandidate(getLazySource(props, result.codeHash), run);
  const aside = (
    <span class="muted">
      {minimization && `${describeHunkCount(minimization)}, `}from the seed to{" "}
      <NodeLink run={run} index={result.nodeIndex} />
    </span>
  );
  return (
    <Card title={minimization ? "Minimal patch" : "Patch"} aside={aside}>
      {minimization?.limit && <p class="muted">{MINIMIZATION_LIMIT_NOTES[minimization.limit]}</p>}
      <div class="patch">
        {before.value && after.value ? (
          <DiffView
            before={before.value}
            after={after.value}
            mainFileName={task?.seedName ?? getDefaultFileName(run)}
            annotations={minimization && createAnnotations(minimization)}
          />
        ) : (
          <p class="empty">{before.error ?? after.error}</p>
        )}
      </div>
      {run.taskFiles && verification?.verdict !== "worse" && (
        <p class="muted prose">
          To apply it: <code class="command">evolve apply {run.searchId}</code>
        </p>
      )}
    </Card>
  );
}

function describeHunkCount({ hunks, originalHunkCount }: Minimization): string {
  const count = formatCountWithNoun(hunks.length, "hunk");
  return hunks.length < originalHunkCount ? `${count} of the best node's ${originalHunkCount}` : count;
}

function createAnnotations(minimization: Minimization): DiffAnnotation[] {
  const maxContribution = minimization.hunks.reduce((max, hunk) => Math.max(max, hunk.contribution ?? 0), 0);
  return minimization.hunks.map((hunk) => ({
    path: hunk.path ?? MAIN_FILE,
    line: hunk.line,
    content: (
      <>
        <span title="The effect of this hunk, measured by reverting it alone">
          {formatContribution(hunk, minimization)}
        </span>
        {hunk.contribution! > 0 && (
          <progress value={hunk.contribution} max={maxContribution} aria-label="Relative contribution" />
        )}
      </>
    ),
  }));
}
