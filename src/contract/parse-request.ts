import { DEFAULTS } from "../config/defaults.js";
import { findCatalogEntry } from "../models/catalog.js";
import { getProvider } from "../models/providers/registry.js";
import { Refusal } from "../util/errors.js";
import { truncateMiddle } from "../util/text.js";
import { findIgnoredScorecardFields } from "./ignored-fields.js";
import { inferScoreMetric, toScoreMetric } from "./metrics.js";
import { ALGORITHMS, ENGINES, type Endpoint, RunRequest } from "./request.js";
import type { ScoringMode } from "./scorecard.js";
import { checkScorecard } from "./scorecard.js";
import { findSimilarKey, InvalidFieldError, validateInput } from "./validate.js";

const MAX_UNKNOWN_FIELDS = 100;

export interface ParsedRequest {
  request: RunRequest;
  /** Log messages about ignored fields, recorded when the run starts. */
  notices: { level: "info" | "warn"; message: string }[];
}

export function getScoringMode(request: RunRequest): ScoringMode {
  return request.scorecard.criteria[0]!.measure.kind;
}

/** The endpoints of the proposers, the planner and the judge. */
export function listEndpoints({
  llm,
  planner,
  judge,
}: Pick<RunRequest, "llm" | "planner" | "judge">): Endpoint[] {
  return [llm ?? [], planner ?? [], judge ?? []].flat();
}

/** Throws a `Refusal` that names the field. A probe needs no proposer. */
export function parseRequest(body: unknown, purpose: "run" | "probe"): ParsedRequest {
  if (typeof body !== "object" || body === null || Array.isArray(body)) {
    throw new InvalidFieldError([], "must be a JSON object.");
  }
  const fields = body as Record<string, unknown>;
  rejectUnknownEngines(fields);
  const unknown = findUnknownFields(fields);
  const isStub = fields.engine === "stub";
  if (!isStub) rejectNpuJobs(fields);
  // A dry run has its own scorecard, so the request's may be an incomplete draft.
  const request = validateInput(RunRequest, isStub ? { ...fields, scorecard: undefined } : fields);
  if (!isStub) {
    checkScorecard(request.scorecard);
    const hasSeed = request.baseline_code || request.baseline_target || hasSeedInWorkspace(request);
    if (purpose === "probe" && !hasSeed) {
      throw new Refusal("probe_failed", "The seed is blank: give a program in baseline_code.");
    }
    requireTask(request);
    if (getScoringMode(request) === "repository") completeRepositoryRequest(request, fields);
    const metric = inferScoreMetric(request);
    if (metric) request.score_metric = metric;
    addCatalogFields(request);
    if (purpose === "run") requireProposer(request);
    requireModelNames(request);
  }

  const notices: ParsedRequest["notices"] = [];
  if (unknown.length > 0) {
    notices.push({ level: "warn", message: `Unknown request fields were ignored: ${unknown.join(", ")}.` });
  }
  const ignoredFields = findIgnoredScorecardFields(request);
  if (ignoredFields.length > 0) {
    const message = `These scorecard fields are ignored: ${truncateMiddle(ignoredFields.join(", "), 2000)}.`;
    notices.push({ level: "warn", message });
  }
  if (request.options.staleness !== undefined || request.options.async_ratio !== undefined) {
    const message =
      "options.staleness and options.async_ratio have no effect, because this service never drops a proposal.";
    notices.push({ level: "info", message });
  }
  const provider = listEndpoints(request)
    .map(({ api }) => getProvider(api))
    .find(({ supportsTemperature }) => !supportsTemperature);
  if (provider && request.options.temperature !== undefined) {
    const message = `options.temperature is not sent to ${provider.displayName}'s API, which does not support it.`;
    notices.push({ level: "info", message });
  }
  return { request, notices };
}

function rejectUnknownEngines({ algorithm, engine }: Record<string, unknown>): void {
  const isUnknownName = (value: unknown, names: readonly string[]): value is string =>
    typeof value === "string" && value !== "" && !names.includes(value);
  if (isUnknownName(algorithm, ALGORITHMS)) {
    const message = `algorithm "${truncateMiddle(algorithm, 80)}" is not one of ${ALGORITHMS.join(", ")}.`;
    throw new Refusal("unknown_algorithm", message);
  }
  if (isUnknownName(engine, ENGINES)) {
    throw new Refusal(
      "unknown_engine",
      `engine "${truncateMiddle(engine, 80)}" is not one of ${ENGINES.join(", ")}.`,
    );
  }
}

function rejectNpuJobs({ scorecard }: Record<string, unknown>): void {
  const criteria = (scorecard as { criteria?: unknown } | null | undefined)?.criteria;
  const index = Array.isArray(criteria)
    ? criteria.findIndex((criterion) => criterion?.measure?.kind === "npu_job")
    : -1;
  if (index < 0) return;
  const path = ["scorecard", "criteria", String(index), "measure", "kind"];
  throw new InvalidFieldError(path, "is npu_job, which this service does not run.");
}

function findUnknownFields(fields: Record<string, unknown>): string[] {
  const known = Object.keys(RunRequest.properties);
  const unknown = Object.keys(fields).filter((key) => !known.includes(key));
  if (unknown.length > MAX_UNKNOWN_FIELDS) {
    throw new InvalidFieldError([], `has more than ${MAX_UNKNOWN_FIELDS} unknown fields.`);
  }
  for (const key of unknown) {
    const suggestion = findSimilarKey(key, known);
    if (suggestion) throw new InvalidFieldError([key], `is not known; did you mean ${suggestion}?`);
  }
  return unknown.map((key) => truncateMiddle(key, 80));
}

function requireTask(request: RunRequest): void {
  const mode = getScoringMode(request);
  const requireField = (field: keyof RunRequest): void => {
    if (request[field] === undefined)
      throw new InvalidFieldError([field], `is required for ${mode} scoring.`);
  };
  const rejectBoth = (first: keyof RunRequest, second: keyof RunRequest): void => {
    if (request[first] === undefined || request[second] === undefined) return;
    throw new InvalidFieldError([second], `can't be combined with ${first}; set only one of them.`);
  };
  rejectBoth("baseline_code", "baseline_target");
  if (mode === "repository" && request.additional_seeds)
    throw new InvalidFieldError(
      ["additional_seeds"],
      "is not supported for a repository; submit a candidate instead.",
    );
  rejectBoth("dataset_dir", "dataset_bundle");
  rejectBoth("workspace_dir", "workspace_bundle");
  if (!hasSeedInWorkspace(request) && !request.baseline_target) requireField("baseline_code");
  if (mode === "custom_script") requireField("script");
}

function hasSeedInWorkspace(request: RunRequest): boolean {
  return ["test_gate", "repository"].includes(getScoringMode(request));
}

/** Applies the defaults of `repository` scoring. `fields` is the request as it was sent. */
function completeRepositoryRequest(request: RunRequest, fields: Record<string, unknown>): void {
  const { options, scorecard } = request;
  if (request.baseline_code !== undefined && !request.baseline_target)
    throw new InvalidFieldError(
      ["baseline_code"],
      "is not used in repository scoring, whose seed is the workspace's sources; remove it.",
    );
  const sentOptions = fields.options as Partial<RunRequest["options"]> | undefined;
  for (const key of ["max_code_length", "memory_mb"] as const)
    options[key] = sentOptions?.[key] || DEFAULTS.repository[key];
  if (request.packages.length > 0)
    throw new InvalidFieldError(
      ["packages"],
      "is not used in repository scoring; install them with the setup command.",
    );
  if (!fields.candidate_timeout_seconds) {
    request.candidate_timeout_seconds = DEFAULTS.repository.candidate_timeout_seconds;
    options.timeout_factor ??= DEFAULTS.repository.timeout_factor;
  }
  const { measure, direction, normalize } = scorecard.criteria[0]!;
  if (measure.kind === "repository" && normalize.kind === "raw" && scorecard.aggregate !== "pareto")
    request.score_metric ??= toScoreMetric(measure.metric, direction);
}

function requireProposer(request: RunRequest): void {
  const { llm, agents, planner, options } = request;
  if (options.proposer === "model" && !llm && !agents) {
    throw new InvalidFieldError(["llm"], 'is required, unless options.proposer is "tuner" or "none".');
  }
  if (planner && !llm) throw new InvalidFieldError(["planner"], "needs llm, which implements its ideas.");
  const unpriced = listEndpoints(request).find(({ price }) => !price);
  if (options.max_cents !== undefined && unpriced) throw new MissingPriceError(unpriced.model);
}

/** A cost budget cannot be enforced for `model`. */
export class MissingPriceError extends InvalidFieldError {
  constructor(readonly model: string | undefined) {
    const cause = model ? `: the model ${truncateMiddle(model, 80)} has no known one, so set its price` : "";
    super(["options", "max_cents"], `needs a price on every llm and on any judge or planner${cause}.`);
  }
}

/** Gives each endpoint its model's price and output limit, unless it has its own. */
function addCatalogFields(request: RunRequest): void {
  for (const endpoint of listEndpoints(request))
    Object.assign(endpoint, { ...findCatalogEntry(endpoint), ...endpoint });
}

function requireModelNames({ llm, planner, judge }: RunRequest): void {
  const checkEndpoint = (endpoint: Endpoint | undefined, ...path: string[]): void => {
    if (!endpoint || endpoint.model || !getProvider(endpoint.api).requiresModelName) return;
    throw new InvalidFieldError([...path, "model"], `is required when api is "${endpoint.api}".`);
  };
  if (!Array.isArray(llm)) checkEndpoint(llm, "llm");
  else for (const [index, endpoint] of llm.entries()) checkEndpoint(endpoint, "llm", String(index));
  checkEndpoint(planner, "planner");
  checkEndpoint(judge, "judge");
}
