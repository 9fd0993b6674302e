import type { RunRequest } from "../contract/request.js";
import { MEASURE_FIELDS } from "../contract/scorecard.js";
import { createFingerprint, type Fingerprint, omitSearchKeys } from "../core/fingerprint.js";
import type { EngineRequirements } from "../engines/definition.js";
import { sha256 } from "../util/hash.js";

/** Hashes the request fields that determine scores or cell placements. The domain hashes the files. */
export function computeFingerprint(
  request: RunRequest,
  { gridShape, metrics }: EngineRequirements,
): Fingerprint {
  const { options } = request;
  return createFingerprint({
    scorecard: hashValue(extractScoringFields(request)),
    evaluator: hashValue(request.script),
    rubric: hashValue(request.rubric),
    sourceMaterial: hashValue(request.source_material),
    baselineCode: hashValue(request.baseline_code),
    baselineScore: hashValue(request.engine === "stub" && request.baseline_score),
    randomSeed: hashValue(options.seed),
    packages: hashValue(request.packages.toSorted()),
    // Stored fingerprints have false, not null, for an engine without a grid.
    grid: hashValue(gridShape ?? false),
    featureDimensions: hashValue(metrics ?? (gridShape ? null : false)),
    cascade: hashValue(options.cascade),
    editableKeys: hashValue(request.scorecard.direction?.editable?.toSorted()),
    fileSuffix: hashValue(options.file_suffix),
    requirements: hashValue(options.requirements?.toSorted()),
  });
}

/** The keys that a target requires to match, whatever a run's seed program and search options. */
export function computeAcceptanceFingerprint(fingerprint: Fingerprint): { parts: Fingerprint; hash: string } {
  const parts = omitSearchKeys(fingerprint);
  return { parts, hash: hashValue(parts) };
}

export function computeScorecardHash(request: RunRequest): string {
  return `sha256:${hashValue(extractScoringFields(request))}`;
}

/** Omits a scorecard's names, dates and references, which affect no score. */
function extractScoringFields({ scorecard: { aggregate, criteria, constraints } }: RunRequest): unknown {
  return {
    aggregate,
    criteria: criteria.map(({ id, direction, weight, normalize, measure }) => {
      const fields = Object.entries(measure).filter(([key]) => MEASURE_FIELDS.has(key));
      return { id, direction, weight, normalize, measure: Object.fromEntries(fields) };
    }),
    constraints: constraints.map(({ id, criterionId, op, value }) => ({ id, criterionId, op, value })),
  };
}

function hashValue(value: unknown): string {
  return sha256(toCanonicalJson(value ?? null));
}

/** JSON with sorted keys. */
function toCanonicalJson(value: unknown): string {
  return JSON.stringify(value, (_key, item) =>
    item?.constructor === Object
      ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1)))
      : item,
  );
}
