import type { VNode } from "preact";
import type { IdeaView } from "../../client/run-view.js";
import type { ModelCost } from "../../contract/summary.js";
import { formatCost, formatCount, formatScore } from "../format.js";
import { Card, Table, usePagination } from "../widgets.js";
import { NodeLink } from "./lists.js";
import type { RunViewProps } from "./use-run-view.js";

const OUTCOME_LABELS: Record<IdeaView["outcome"], string> = {
  untried: "untried",
  failed: "failed",
  no_gain: "no gain",
  improved: "improved",
};
const PURPOSE_LABELS: Record<ModelCost["purpose"], string> = {
  propose: "proposals",
  plan: "planning",
  judge: "judging",
  other: "retried and other calls",
};

/** Lists the planner's ideas, the newest plan first. */
export function Ideas({ run, view }: RunViewProps): VNode | null {
  const ideas = view.plans.toReversed().flatMap((plan) => plan.ideas.map(({ id }) => view.ideas.get(id)!));
  const [visibleItems, moreButton] = usePagination(ideas, 8);
  return ideas.length === 0 ? null : (
    <Card title="Ideas">
      {visibleItems.map(({ id, title, description, outcome, nodeIndexes, plan }) => (
        <details key={id} class="disclosure">
          <summary>
            <span class="summary">{title}</span>
            <span class={`pill ${outcome}`}>{OUTCOME_LABELS[outcome]}</span>
          </summary>
          <p class="prose">{description}</p>
          <p class="links">
            <span class="muted">
              Planned from <NodeLink run={run} index={plan.baseIndex} />
              {plan.model && ` by ${plan.model}`}
            </span>
            {nodeIndexes.map((index) => (
              <span key={index}>
                <NodeLink run={run} index={index} />{" "}
                {view.nodes[index]!.valid ? formatScore(view.nodes[index]!.score, run.metric) : "failed"}
              </span>
            ))}
          </p>
        </details>
      ))}
      {moreButton}
    </Card>
  );
}

export function CostByModel({ run: { costByModel, cost } }: RunViewProps): VNode | null {
  return costByModel ? (
    <Card title="Cost by model">
      <div class="figures">
        <Table columns={["Model", "Tokens", "Cost"]}>
          {costByModel.map(({ purpose, model, tokens, cents, estimatedTokens }) => (
            <tr key={`${purpose} ${model}`}>
              <td class="prose">
                {model} <span class="muted">{PURPOSE_LABELS[purpose]}</span>
              </td>
              <td>
                {formatCount(tokens)} {estimatedTokens && <span class="muted">partly estimated</span>}
                <progress value={tokens} max={cost.tokens} aria-label="Share of tokens" />
              </td>
              <td>{cents > 0 ? formatCost(cents) : "–"}</td>
            </tr>
          ))}
        </Table>
      </div>
    </Card>
  ) : null;
}

export function ProviderPauses({ run }: RunViewProps): VNode {
  const outages = run.status === "running" ? run.modelActivity?.outages : undefined;
  return (
    <>
      {outages?.map(({ model, reason, seconds }) => (
        <p key={model} class="pause prose" role="status">
          <b>{model} is paused</b> <span aria-hidden="true">({formatCount(seconds)} s so far)</span>: {reason}
          <span class="muted"> The run continues when it answers.</span>
        </p>
      ))}
    </>
  );
}
