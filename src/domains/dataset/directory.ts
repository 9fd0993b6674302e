import { realpathSync, statSync } from "node:fs";
import { resolve } from "node:path";
import { type Static, Type } from "@sinclair/typebox";
import { OneOf, Sha256 } from "../../contract/primitives.js";
import { validateInput } from "../../contract/validate.js";
import type { CaseSet, CasesByRole, ShardRole } from "../../core/domain.js";
import { getErrorCode, getErrorMessage } from "../../util/errors.js";
import { readTextChunks } from "../../util/files.js";
import { hashFileSync, sha256 } from "../../util/hash.js";
import { isWithin } from "../../util/paths.js";
import { truncateMiddle } from "../../util/text.js";
import { listDistinct } from "./classification.js";
import { COLUMN_TYPES } from "./column-names.js";

export const MANIFEST_FILE = "manifest.json";
export const ROLES = ["rollout", "gate", "test"] as const satisfies ShardRole[];
const MAX_FILE_BYTES = 256 * 2 ** 20;
const MAX_DATASET_BYTES = 2 ** 30;

const ShardEntry = Type.Object({
  index: Type.Integer({ minimum: 0 }),
  role: OneOf(ROLES),
  train: Type.String(),
  test: Type.String(),
  truth: Type.String(),
  /** A JSON array with a number for each test row. Rows that share a number are not independent. */
  groups: Type.Optional(Type.String()),
});
export type ShardEntry = Static<typeof ShardEntry>;

const CriterionEntry = Type.Object({
  shards: Type.Array(ShardEntry, { maxItems: 30_000 }),
  /** The class labels, indexed by class number. */
  labels: Type.Optional(Type.Array(Type.String())),
  /** The class whose F1 is computed, if there are two. The default is 1, or else the greater one. */
  positive: Type.Optional(Type.Number()),
  /** Whether the metric is computed over all the rows of a role, even if its default is the mean over shards. */
  pooled: Type.Optional(Type.Boolean()),
});
export type CriterionEntry = Static<typeof CriterionEntry>;

const DatasetManifest = Type.Object({
  schemaVersion: Type.Literal(1, { default: 1 }),
  criteria: Type.Record(Type.String(), CriterionEntry),
  /** The type that JavaScript candidates get, by column. The default is detected from the training rows. */
  types: Type.Optional(Type.Record(Type.String(), OneOf(COLUMN_TYPES))),
  /** Written by the stager of a task's CSV file, which has already checked the split for leaks. */
  staging: Type.Optional(
    Type.Object({
      /** Lines for the log. */
      notes: Type.Array(Type.String(), { default: [] }),
      /** The line after them: how candidates are trained and ranked. */
      summary: Type.Optional(Type.String()),
      /** A sentence for the prompt. */
      description: Type.Optional(Type.String()),
      warnings: Type.Array(Type.String(), { default: [] }),
      /** Replaces the hash of the files, for a split whose test rows are those of runs and targets of 0.1.0. */
      fingerprint: Type.Optional(Sha256),
      /** Whether the truth is a placeholder, since the test rows are only to be predicted. */
      isUnlabeled: Type.Optional(Type.Boolean()),
    }),
  ),
});
export type DatasetManifest = Static<typeof DatasetManifest>;

/** The manifest entries of the criteria `ids`, in that order, and the shard indices of each role. */
export function readDatasetManifest(
  datasetDirectory: DatasetDirectory,
  ids: string[],
): { entries: CriterionEntry[]; cases: CasesByRole } & Pick<DatasetManifest, "types" | "staging"> {
  const { criteria, types, staging } = validateManifest(datasetDirectory.readJson(MANIFEST_FILE).value);
  const entries = ids.map((id) => (Object.hasOwn(criteria, id) ? criteria[id]! : { shards: [] }));
  const getCases = (role: ShardRole): CaseSet => {
    const indices = entries.map(({ shards }) =>
      shards.filter((shard) => shard.role === role).map(({ index }) => index),
    );
    const allIndices = listDistinct(indices.flat());
    const missingCriterionId = ids[indices.findIndex(({ length }) => length === 0)];
    if (missingCriterionId === undefined || (allIndices.length === 0 && role !== "gate"))
      return { role, ids: allIndices };
    throw new Error(
      `${MANIFEST_FILE} has no ${role} shard for the criterion "${missingCriterionId}"; add at least one.`,
    );
  };
  return {
    entries,
    types,
    staging,
    cases: { gate: getCases("gate"), rollout: getCases("rollout"), test: getCases("test") },
  };
}

function validateManifest(value: unknown): DatasetManifest {
  try {
    return validateInput(DatasetManifest, value?.constructor === Object ? value : {});
  } catch (error) {
    throw new Error(`Correct ${MANIFEST_FILE}: ${getErrorMessage(error)}`);
  }
}

/** The dataset's part of a fingerprint. `hashes` are those of a shard's train, test and truth files. */
export function hashShards(
  shards: { id: string; index: number; role: ShardRole; hashes: string[] }[],
  settings?: object,
): string {
  const parts = shards.map(({ id, index, role, hashes }) => [id, index, role, ...hashes]);
  return sha256(JSON.stringify(settings ? [parts, settings] : parts));
}

export interface DataFile {
  /** The path as written in the manifest. */
  name: string;
  hash: string;
  /** Its real path. The content is valid UTF-8. */
  path: string;
}

/** Reads each file of a dataset once, and rejects paths outside it. Files are deduplicated by hash. */
export class DatasetDirectory {
  readonly #filesByPath = new Map<string, DataFile>();
  readonly #filesByHash = new Map<string, DataFile>();
  #totalBytes = 0;
  /** The names of the files read so far. */
  readonly names = new Set<string>();

  constructor(readonly directory: string) {}

  read(name: string): DataFile {
    try {
      const path = this.#resolvePath(name);
      const file = this.#filesByPath.get(path) ?? this.#loadFile(path, name);
      this.#filesByPath.set(path, file);
      this.names.add(name);
      return file;
    } catch (error) {
      const code = getErrorCode(error);
      const problem =
        code === "ENOENT" || code === "ENOTDIR"
          ? "is missing; stage the dataset there, or correct the path"
          : code === "ERR_ENCODING_INVALID_ENCODED_DATA"
            ? "is not UTF-8; save it as UTF-8"
            : `${code ? "can't be read: " : ""}${getErrorMessage(error)}`;
      throw new Error(`The file ${truncateMiddle(name, 200)} of the dataset ${this.directory} ${problem}.`);
    }
  }

  /** Discards the message of `JSON.parse`, which could quote ground truth or a private file. */
  readJson(name: string): { value: unknown; hash: string } {
    const { path, hash } = this.read(name);
    const text = [...readTextChunks(path)].join("");
    try {
      return { value: JSON.parse(text), hash };
    } catch {
      throw new Error(`${name} is not valid JSON (which has no NaN or Infinity); write it again.`);
    }
  }

  #resolvePath(name: string): string {
    const root = realpathSync(this.directory);
    const path = resolve(root, name);
    // Checked before `realpathSync`, so that the error does not reveal whether an external file exists.
    const real = isWithin(path, root) ? realpathSync(path) : path;
    if (isWithin(real, root)) return real;
    throw new Error("leads outside it; copy the file in, and name it by a relative path");
  }

  #loadFile(path: string, name: string): DataFile {
    const status = statSync(path);
    if (!status.isFile()) throw new Error("is not a regular file; correct the path");
    if (status.size > MAX_FILE_BYTES)
      throw new Error(`is over ${MAX_FILE_BYTES / 2 ** 20} MiB; use fewer rows`);
    const hash = hashFileSync(path);
    const loaded = this.#filesByHash.get(hash);
    if (loaded) return loaded;
    this.#totalBytes += status.size;
    if (this.#totalBytes > MAX_DATASET_BYTES)
      throw new Error(`brings its total size over ${MAX_DATASET_BYTES / 2 ** 30} GiB; use fewer rows`);
    // Throws if the encoding is not UTF-8.
    readTextChunks(path).forEach(() => {});
    this.#filesByHash.set(hash, { name, hash, path });
    return this.#filesByHash.get(hash)!;
  }
}
