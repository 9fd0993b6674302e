/**
 * The inputs that define a run's scores. The values are identifiers, not prose: journals store them, ledgers
 * hash them, and `terms` and `changed` expose them, so they never change. To reword a message, edit `LABELS`.
 */
export const FINGERPRINT_KEYS = {
  engine: "engine",
  language: "language",
  scorecard: "scorecard",
  evaluator: "evaluator (script)",
  rubric: "rubric",
  sourceMaterial: "source_material",
  baselineCode: "seed program (baseline_code)",
  baselineScore: "baseline_score",
  randomSeed: "random seed (options.seed)",
  packages: "packages",
  grid: "grid (options.islands, feature_bins or migration_interval)",
  featureDimensions: "options.feature_dimensions",
  cascade: "options.cascade",
  fileSuffix: "options.file_suffix",
  requirements: "options.requirements",
  editableKeys: "scorecard.direction.editable",
  workspace: "workspace",
  dataset: "data",
  entrypoint: "seed program (entrypoint)",
  frozenFiles: "frozen files",
} as const;

type KeyName = keyof typeof FINGERPRINT_KEYS;

/** A hash, or a short literal value, for each key that applies to a run. */
export type Fingerprint = Record<string, string>;

/** How messages name each key. */
const LABELS: Record<KeyName, string> = {
  engine: "engine",
  language: "language",
  scorecard: "scorecard",
  evaluator: "evaluator (script)",
  rubric: "rubric",
  sourceMaterial: "source_material",
  baselineCode: "seed program (baseline_code)",
  baselineScore: "baseline_score",
  randomSeed: "random seed (options.seed)",
  packages: "packages",
  grid: "grid (options.islands, feature_bins or migration_interval)",
  featureDimensions: "options.feature_dimensions",
  cascade: "options.cascade",
  fileSuffix: "options.file_suffix",
  requirements: "options.requirements",
  editableKeys: "scorecard.direction.editable",
  workspace: "workspace",
  dataset: "data",
  entrypoint: "seed program (entrypoint)",
  frozenFiles: "frozen files",
};

/** Known only once the domain has read its files. */
const FILE_KEYS: KeyName[] = ["workspace", "dataset", "entrypoint", "frozenFiles"];
/** These affect the search, but not the score of a given program. */
const SEARCH_KEYS: KeyName[] = [
  "engine",
  "baselineCode",
  "baselineScore",
  "entrypoint",
  "grid",
  "featureDimensions",
  "cascade",
  "editableKeys",
];

/** Maps each name to its stored key. */
export function createFingerprint(parts: Partial<Record<KeyName, string>>): Fingerprint {
  return Object.fromEntries(
    Object.entries(parts).map(([name, value]) => [FINGERPRINT_KEYS[name as KeyName], value]),
  );
}

/**
 * The keys whose values differ, including any key that only one side has. A new key therefore needs a
 * migration that gives stored journals and ledgers its value. `editableKeys` is exempt: format 1 did not record it.
 */
export function findChangedKeys(stored: Fingerprint, current: Fingerprint): string[] {
  return Object.keys({ ...current, ...stored }).filter(
    (key) => stored[key] !== current[key] && (key in stored || key !== FINGERPRINT_KEYS.editableKeys),
  );
}

export function omitFileKeys(fingerprint: Fingerprint): Fingerprint {
  return omitKeys(fingerprint, FILE_KEYS);
}

export function omitSearchKeys(fingerprint: Fingerprint): Fingerprint {
  return omitKeys(fingerprint, SEARCH_KEYS);
}

/** An unknown key is its own label. */
export function getKeyLabel(key: string): string {
  const name = Object.entries(FINGERPRINT_KEYS).find(([, each]) => each === key)?.[0];
  return name ? LABELS[name as KeyName] : key;
}

function omitKeys(fingerprint: Fingerprint, names: KeyName[]): Fingerprint {
  return Object.fromEntries(
    Object.entries(fingerprint).filter(([key]) => !names.some((name) => FINGERPRINT_KEYS[name] === key)),
  );
}
