import { appendFileSync, statSync } from "node:fs";
import {
  type Static,
  type TLiteral,
  type TNumber,
  type TObject,
  type TProperties,
  Type,
} from "@sinclair/typebox";
import { TypeCompiler } from "@sinclair/typebox/compiler";
import { CATEGORIES } from "../../contract/genes.js";
import { OneOf } from "../../contract/primitives.js";
import { LineReader } from "../../storage/line-reader.js";
import { parseJson, toNdjson } from "../../util/text.js";
import { GENE_SOURCES } from "../gene.js";

const { Optional } = Type;
const [StringField, StringList, Count] = [
  Type.String(),
  Type.Array(Type.String()),
  Type.Number({ minimum: 0 }),
];
/** Milliseconds since the Unix epoch, up to the maximum of a `Date`. */
const Timestamp = Type.Number({ minimum: 0, maximum: 8.64e15 });

const TimestampedGeneLogEntry = Type.Union([
  defineEntrySchema("used", {
    run: StringField,
    node: Count,
    signals: StringList,
    gene: Optional(StringField),
    /** The kind of change that the model made. */
    kind: Optional(StringField),
    outcome: OneOf(["success", "failure"]),
  }),
  defineEntrySchema("added", {
    gene: Type.Object({
      id: StringField,
      category: OneOf(CATEGORIES),
      signals_match: StringList,
      strategy: StringList,
      preconditions: StringList,
      constraints: StringList,
    }),
    source: OneOf(GENE_SOURCES),
    from: Optional(StringField),
  }),
  defineEntrySchema("linked", { capsule: StringField, gene: StringField, trigger: StringList }),
  // A run requests to refine the gene. The first claim in the log wins.
  defineEntrySchema("claimed", { gene: StringField, run: StringField }),
  defineEntrySchema("released", { gene: StringField, run: StringField }),
  // `strategy` is absent if the model's response was unusable.
  defineEntrySchema("refined", {
    gene: StringField,
    run: StringField,
    strategy: Optional(StringList),
    tokens: Count,
  }),
  defineEntrySchema("woken", { gene: StringField }),
]);
const entryValidator = TypeCompiler.Compile(TimestampedGeneLogEntry);

/** An event in a library's log. The library's state is a fold over these. */
export type TimestampedGeneLogEntry = Static<typeof TimestampedGeneLogEntry>;
export type GeneLogEntryOfType<Name extends TimestampedGeneLogEntry["type"]> = Extract<
  TimestampedGeneLogEntry,
  { type: Name }
>;
/** An entry before the log adds its timestamp. */
export type GeneLogEntry = {
  [Name in TimestampedGeneLogEntry["type"]]: Omit<GeneLogEntryOfType<Name>, "at">;
}[TimestampedGeneLogEntry["type"]];

function isGeneLogEntry(value: unknown): value is TimestampedGeneLogEntry {
  return entryValidator.Check(value);
}

function defineEntrySchema<Name extends string, Fields extends TProperties>(
  name: Name,
  fields: Fields,
): TObject<{ type: TLiteral<Name>; at: TNumber } & Fields> {
  return Type.Object({ type: Type.Literal(name), at: Timestamp, ...fields });
}

/** Entries are stored, so a change to their meaning needs a new number and a migration. */
const LOG_FORMAT = 1;
const CHUNK_BYTES = 2 ** 20;
const LINE_START = '{"format":';

/** An NDJSON file that any number of processes append to. Each append is one write, so no lock is needed. */
export class AuditLog {
  constructor(readonly path: string) {}

  get size(): number {
    return statSync(this.path, { throwIfNoEntry: false })?.size ?? 0;
  }

  append(entries: GeneLogEntry[], at: number): void {
    const lines = toNdjson(entries.map((entry) => ({ format: LOG_FORMAT, at, ...entry })));
    appendFileSync(this.path, lines, { mode: 0o600 });
  }

  /** Returns a chunk of entries from `offset`, and the offset after them. A corrupted line is undefined. */
  read(offset: number, size: number): { entries: (TimestampedGeneLogEntry | undefined)[]; end: number } {
    using reader = new LineReader(this.path);
    const { lines, end } = reader.readLines(offset, size, CHUNK_BYTES);
    return { entries: lines.filter(Boolean).map((line) => this.#parseLine(line)), end };
  }

  readBytes(offset: number, length: number): Buffer {
    using reader = new LineReader(this.path);
    return reader.readBytes(offset, length);
  }

  /** After a crash truncates a line, the next entry is appended to that line, and is parsed from its end. */
  #parseLine(line: string): TimestampedGeneLogEntry | undefined {
    const entry = parseJson(line) ?? parseJson(line.slice(line.lastIndexOf(LINE_START)));
    if (entry?.format > LOG_FORMAT)
      throw new Error(`its log has format ${entry.format}; upgrade the service to open it`);
    return entry?.format === LOG_FORMAT && isGeneLogEntry(entry) ? entry : undefined;
  }
}
