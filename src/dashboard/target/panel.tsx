import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { ScoreMetric } from "../../contract/request.js";
import type {
  CapabilityFinding,
  Generation,
  HeldOutResult,
  PromotionEvidence,
  Target,
} from "../../contract/targets.js";
import { formatGainOverOriginal, formatHeldOutValue } from "../../core/held-out-result.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import type { EvolveService } from "../../core/service.js";
import { formatVerdict, listApprovalReasons } from "../../core/verdict.js";
import { formatCount, formatCountWithNoun, formatPercent, formatTime } from "../format.js";
import { type LazySource, ProgramViewer } from "../node/program.js";
import { getRunHref } from "../route.js";
import { DefinitionList, StatusBadge, Table, usePagination } from "../widgets.js";
import { RollbackButton, type RollbackRange } from "./rollback.js";

/** A generation, or the promotion that is pending approval. */
export interface TargetVersion
  extends Pick<Generation, "codeHash" | "createdAt" | "origin">,
    Partial<Omit<Generation, "generation" | "status" | "codeHash" | "createdAt" | "origin">> {
  generation: number | "held";
  status: Generation["status"] | "held";
}

/** Sorted newest first. */
export function listVersions({ hold, generations }: Target): TargetVersion[] {
  const held: TargetVersion[] = hold
    ? [{ ...hold, generation: "held", status: "held", createdAt: hold.at }]
    : [];
  return held.concat(generations.toReversed());
}

export function GenerationPanel(props: {
  service: EvolveService;
  target: Target;
  selected: TargetVersion["generation"];
  onRollback(range: RollbackRange): void;
}): VNode {
  const { service, target, selected, onRollback } = props;
  const [selectedTab, setSelectedTab] = useState("Diff");
  const version = listVersions(target).find(({ generation }) => generation === selected);
  if (!version)
    return (
      <p class="empty">
        {selected === "held" ? "No promotion is held." : `This target has no generation ${selected}.`}
      </p>
    );

  const { evidence, result, rolledBack } = version;
  const bases = getDiffBases(version, target);
  const tabNames = [...bases.keys(), "Source"];
  const tab = tabNames.includes(selectedTab) ? selectedTab : tabNames[0]!;
  const base = target.generations[bases.get(tab) ?? -1];
  const getLazySource = ({ codeHash, generation }: TargetVersion): LazySource => ({
    codeHash,
    load: () => service.getGenerationSource(target.name, generation),
  });
  return (
    <>
      <header aria-live="polite">
        <h2>{selected === "held" ? "Promotion" : `Generation ${selected}`}</h2>
        <StatusBadge status={version.status} />
        <span class="push">
          {selected !== "held" && <RollbackButton target={target} to={selected} onRollback={onRollback} />}
        </span>
      </header>
      {rolledBack && (
        <section aria-label="Rollback">
          <h3>
            Rolled back {rolledBack.automatic ? "automatically" : "by request"}, {formatTime(rolledBack.at)}
          </h3>
          <pre class="error">{rolledBack.reason}</pre>
        </section>
      )}
      <GenerationDetails {...version} />
      {result && <MeasuredValues result={result} />}
      {evidence && result && <PromotionChecks key={selected} evidence={evidence} result={result} />}
      <ProgramViewer
        name={`${target.name}-${selected}`}
        kind={target}
        source={getLazySource(version)}
        base={base && getLazySource(base)}
        tabs={{ names: tabNames, current: tab, onChange: setSelectedTab }}
      />
    </>
  );
}

/** Maps each tab to its base generation. The base of "Diff" is the generation that the promotion was compared with. */
function getDiffBases({ generation, evidence }: TargetVersion, { current }: Target): Map<string, number> {
  const bases = new Map<string, number>();
  if (evidence) bases.set("Diff", evidence.against);
  if (generation !== current) bases.set("From live", current);
  if (generation !== 0) bases.set("From original", 0);
  return bases;
}

function GenerationDetails({
  origin,
  createdAt,
  uses,
  failures,
  incidents,
  probation,
  status,
  approval,
  evidence,
}: TargetVersion): VNode {
  const formatOptionalCount = (value: number | undefined): string | undefined =>
    value === undefined ? undefined : formatCount(value);
  const details = {
    Origin: (
      <a href={getRunHref(origin.searchId, origin.nodeIndex)}>
        {origin.searchId} #{origin.nodeIndex}
      </a>
    ),
    Added: formatTime(createdAt),
    Uses: formatOptionalCount(uses),
    Failures: formatOptionalCount(failures),
    Incidents: formatOptionalCount(incidents),
    "Failure limit": status === "probation" ? formatPercent(probation!.maxFailureRate) : undefined,
    Approved: approval && `${listApprovalReasons(approval.capabilities, evidence!)}, by ${approval.by}`,
  };
  return <DefinitionList entries={details} />;
}

/** Formats the values that a program measured on the held-out shards. */
function MeasuredValues({ result }: { result: HeldOutResult }): VNode {
  const { metric, otherValues } = result;
  const formatter = new MetricFormatter(undefined);
  const entries = {
    [new MetricFormatter(metric).description]: formatHeldOutValue(result),
    "Over the original": formatGainOverOriginal(result),
    ...Object.fromEntries(
      Object.entries(otherValues).map(([name, value]) => [name, formatter.formatValue(value)]),
    ),
  };
  return (
    <section class="gates" aria-label="Held-out values">
      <DefinitionList entries={entries} />
    </section>
  );
}

/** The results of the promotion checks, for a generation or a pending approval. */
function PromotionChecks({
  evidence,
  result,
}: {
  evidence: PromotionEvidence;
  result: HeldOutResult;
}): VNode {
  const { against, heldOutUse, verification, replay, findings, originalViolates } = evidence;
  const { metric, value, previousValue } = result;
  const details = {
    [`Generation ${against} had`]: formatHeldOutValue({
      ...result,
      value: previousValue,
      previousValue: value,
    }),
    "The original violates": originalViolates,
    "Held-out use": formatCount(heldOutUse),
  };
  return (
    <section class="gates" aria-label="Gates">
      {verification && (
        <div>
          <h3>Verdict</h3>
          {[formatVerdict(verification), ...verification.notes].map((line) => (
            <p key={line}>{line}</p>
          ))}
        </div>
      )}
      <DefinitionList entries={details} />
      {replay && <ReplayResults {...replay} against={against} metric={metric} />}
      {findings && <ScanResults findings={findings} />}
    </section>
  );
}

function ReplayResults({
  noWorse,
  needed,
  shards,
  against,
  metric,
}: NonNullable<PromotionEvidence["replay"]> & { against: number; metric: ScoreMetric }): VNode {
  const formatter = new MetricFormatter(
    metric,
    shards.flatMap(({ current, candidate }) => [current, candidate]),
  );
  const [visibleItems, moreButton] = usePagination(shards, 20);
  return (
    <details>
      <summary>
        Replay: no worse on {formatCount(noWorse)} of {formatCountWithNoun(shards.length, "shard")}{" "}
        <span class="muted">({formatCount(needed)} needed)</span>
      </summary>
      <Table label="Replay" columns={["Shard", `Generation ${against}`, "This one"]}>
        {visibleItems.map((scores, shard) => (
          <tr key={shard}>
            <td>{shard + 1}</td>
            <td>{formatter.formatScore(scores.current, "failed")}</td>
            <td>{formatter.formatScore(scores.candidate, "failed")}</td>
          </tr>
        ))}
      </Table>
      {moreButton}
    </details>
  );
}

function ScanResults({ findings }: { findings: CapabilityFinding[] }): VNode {
  const [visibleItems, moreButton] = usePagination(findings, 10);
  if (findings.length === 0) return <p>Scan: no capability found</p>;
  return (
    <details open>
      <summary>Scan: {formatCountWithNoun(findings.length, "finding")}</summary>
      <Table label="Scan" columns={["Capability", "Through", "Line"]}>
        {visibleItems.map(({ capability, what, path, line }, index) => (
          <tr key={index}>
            <td>{capability}</td>
            <td class="prose">{what}</td>
            <td class="prose">{[path, line].filter(Boolean).join(":")}</td>
          </tr>
        ))}
      </Table>
      {moreButton}
    </details>
  );
}
