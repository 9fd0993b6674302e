import { Counter, exponentialBuckets, Gauge, Histogram, Registry } from "prom-client";
import type { Usage } from "../core/model.js";
import type { SearchNode } from "../core/node.js";
import { type ModelCallTiming, modelCallChannel } from "../models/timing.js";
import { getFailureCategory } from "../search/events.js";
import type { RunManager } from "../service/run-manager.js";
import type { RefusalCode } from "../util/errors.js";

export interface ServiceMetrics {
  registry: Registry;
  countRejection(code: RefusalCode): void;
  close(): void;
}

/** Every label takes its values from a fixed set, so no request can add a series. */
export function collectMetrics(runs: RunManager): ServiceMetrics {
  const registry = new Registry();
  registerLoadGauges(registry, runs);
  registerRecordCounters(registry, runs);
  registerJobMetrics(registry, runs);
  const rejections = createCounter(registry, "refusals", "Rejected requests", "code");
  return {
    registry,
    countRejection: (code) => rejections.inc({ code }),
    close: registerModelCallMetrics(registry),
  };
}

function registerLoadGauges(registry: Registry, runs: RunManager): void {
  const createGauge = (name: string, help: string, readValue: () => number): Gauge =>
    new Gauge({
      ...createMetricConfig(registry, name, help),
      collect() {
        this.set(readValue());
      },
    });
  createGauge("runs_active", "Active runs", () => runs.activeRunCount);
  createGauge("queue_depth", "Evaluations waiting for a slot", () => runs.sandboxes.load.waiting);
  createGauge("slots_busy", "Evaluation slots in use", () => runs.sandboxes.load.busy);
  createGauge("slots", "Evaluation slots", () => runs.sandboxes.load.slots);
  const { workers } = runs.sandboxes;
  if (workers) createGauge("workers", "Workers that accept jobs", () => workers.workerCount);
  createGauge(
    "resident_memory_bytes",
    "The service's memory, without its sandboxes",
    process.memoryUsage.rss,
  );
}

function registerRecordCounters(registry: Registry, { activity }: RunManager): void {
  const started = createCounter(registry, "runs_started", "Runs started or resumed");
  const ended = createCounter(registry, "runs_ended", "Runs ended", "status");
  const candidates = createCounter(registry, "candidates", "Expansions that have ended");
  const failures = createCounter(
    registry,
    "candidate_failures",
    "Expansions that ended with no score",
    "cause",
  );
  const tokens = createCounter(registry, "model_tokens", "Tokens used by proposers and judges");
  const cents = createCounter(registry, "model_cents", "The cost of those tokens, at the endpoints' prices");
  const recordUsage = (usage: Usage | undefined): void => {
    if (!usage) return;
    tokens.inc(usage.tokens);
    cents.inc(usage.cents);
  };
  activity.on("record", (_runId, record) => {
    if (record.type === "started" || record.type === "resumed") started.inc();
    else if (record.type === "finished") ended.inc({ status: record.result.status });
    else if (record.type === "proposed") recordUsage(record.proposal.usage);
    else if (record.type === "spent" || record.type === "planned") recordUsage(record.usage);
    else if (record.type === "evaluated") recordUsage(record.result.usage);
    else if (record.type === "committed") {
      candidates.inc();
      if (record.node.failure) failures.inc({ cause: getFailureCause(record.node) });
    }
  });
}

function getFailureCause({ failure, codeHash }: SearchNode): string {
  const category = getFailureCategory(failure!.kind);
  return category === "candidate-failed" && !codeHash ? "no-proposal" : category;
}

function registerJobMetrics(registry: Registry, { activity }: RunManager): void {
  const latency = new Histogram({
    ...createMetricConfig(
      registry,
      "evaluation_duration_seconds",
      "A sandboxed evaluation, without its wait for a slot",
    ),
    labelNames: ["runtime"],
    buckets: exponentialBuckets(0.001, 4, 11),
  });
  const failures = createCounter(registry, "evaluation_failures", "Evaluations that did not finish", "cause");
  activity.on("job", (runtime, { seconds, failure }) => {
    latency.observe({ runtime }, seconds);
    if (failure) failures.inc({ cause: failure.kind });
  });
}

/** Returns a function that unsubscribes. */
function registerModelCallMetrics(registry: Registry): () => void {
  const latency = new Histogram({
    ...createMetricConfig(registry, "model_call_duration_seconds", "One attempt of a model call"),
    buckets: exponentialBuckets(0.125, 2, 14),
  });
  const failures = createCounter(registry, "model_call_failures", "Attempts with no 2xx response", "cause");
  const observe = (message: unknown): void => {
    const { seconds, status } = message as ModelCallTiming;
    latency.observe(seconds);
    if (status === undefined) failures.inc({ cause: "no-answer" });
    else if (status === 429) failures.inc({ cause: "rate-limited" });
    else if (status >= 300) failures.inc({ cause: status >= 500 ? "server-error" : "rejected" });
  };
  modelCallChannel.subscribe(observe);
  return () => modelCallChannel.unsubscribe(observe);
}

function createCounter(registry: Registry, name: string, help: string, ...labelNames: string[]): Counter {
  return new Counter({ ...createMetricConfig(registry, `${name}_total`, help), labelNames });
}

function createMetricConfig(
  registry: Registry,
  name: string,
  help: string,
): { name: string; help: string; registers: Registry[] } {
  return { name: `evolve_${name}`, help, registers: [registry] };
}
