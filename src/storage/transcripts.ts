import { hash } from "node:crypto";
import { appendFileSync, closeSync, existsSync, fstatSync, openSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import type { TranscriptEntry } from "../contract/summary.js";
import { createWriteError } from "../util/errors.js";
import { parseJson } from "../util/text.js";
import { LineReader } from "./line-reader.js";

/** A text, or the position of the line that holds it as a JSON string. */
type Segment = string | [offset: number, byteLength: number];

type StoredEntry = Omit<TranscriptEntry, "messages"> & {
  iteration: number;
  messages: (Omit<TranscriptEntry["messages"][number], "content"> & { content: Segment[] })[];
};

/** After each closing fence, so that a source file is a segment of its own. */
const SEGMENT_BOUNDARY = "\n```\n";
const MIN_SHARED_LENGTH = 200;
const READ_CHUNK_BYTES = 2 ** 20;
const MAX_REMEMBERED_SEGMENTS = 10_000;

/**
 * A run's prompts and responses, in one append-only NDJSON file. A long part of a prompt, such as the system message
 * or a source file, is written once per execution, on a line of its own, to which entries refer.
 */
export class TranscriptStore implements Disposable {
  /** Set by the first `append`. `positions` is keyed by the hash of the text. */
  #file: { descriptor: number; size: number; positions: LRUCache<string, Segment> } | undefined;

  constructor(private readonly path: string) {}

  append(iteration: number, entry: TranscriptEntry): void {
    try {
      this.#appendEntry(iteration, entry);
    } catch (error) {
      // The file's size is unknown after a partial write.
      this[Symbol.dispose]();
      throw createWriteError(this.path, error);
    }
  }

  #appendEntry(iteration: number, entry: TranscriptEntry): void {
    let text = "";
    if (!this.#file) {
      const descriptor = openSync(this.path, "a", 0o600);
      const positions = new LRUCache<string, Segment>({ max: MAX_REMEMBERED_SEGMENTS });
      this.#file = { descriptor, size: fstatSync(descriptor).size, positions };
      // A killed process may have left an incomplete line.
      if (this.#file.size > 0) text = "\n";
    }
    const { positions } = this.#file;
    let offset = this.#file.size + text.length;
    const toSegment = (part: string): Segment => {
      if (part.length < MIN_SHARED_LENGTH) return part;
      const key = hash("sha256", part, "base64");
      let position = positions.get(key);
      if (!position) {
        const line = JSON.stringify(part);
        position = [offset, Buffer.byteLength(line)];
        positions.set(key, position);
        text += `${line}\n`;
        offset += position[1] + 1;
      }
      return position;
    };
    const messages = entry.messages.map((message) => ({
      ...message,
      content:
        message.role === "assistant" ? [message.content] : splitSegments(message.content).map(toSegment),
    }));
    const line = JSON.stringify({ iteration, ...entry, messages } satisfies StoredEntry);
    const bytes = Buffer.from(`${text}${line}\n`);
    appendFileSync(this.#file.descriptor, bytes);
    this.#file.size += bytes.length;
  }

  /** Returns the entries of `iterations`, in the order written. It scans the file, and skips damaged entries. */
  async readEntries(iterations: number[]): Promise<TranscriptEntry[]> {
    if (!existsSync(this.path)) return [];
    using reader = new LineReader(this.path);
    const readSegment = (segment: Segment): string => {
      const text = typeof segment === "string" ? segment : parseJson(reader.readBytes(...segment).toString());
      return typeof text === "string" ? text : "[This part of the transcript is damaged.]\n";
    };
    const prefixes = iterations.map((iteration) => `{"iteration":${iteration},`);
    const entries: TranscriptEntry[] = [];
    for (let [offset, size] = [0, reader.findLastLineEnd()]; offset < size; await setImmediate()) {
      const { lines, end } = reader.readLines(offset, size, READ_CHUNK_BYTES);
      if (lines.length === 0) break;
      offset = end;
      for (const line of lines.filter((each) => prefixes.some((prefix) => each.startsWith(prefix)))) {
        const { iteration: _iteration, messages, ...entry }: StoredEntry = parseJson(line) ?? {};
        const restored = messages?.map((message) => ({
          ...message,
          content: message.content.map(readSegment).join(""),
        }));
        if (restored) entries.push({ ...entry, messages: restored });
      }
    }
    return entries;
  }

  [Symbol.dispose](): void {
    if (this.#file) closeSync(this.#file.descriptor);
    this.#file = undefined;
  }
}

/** Splits `text` after each `SEGMENT_BOUNDARY`. A lookbehind would be tested at every character. */
function splitSegments(text: string): string[] {
  const segments: string[] = [];
  for (let start = 0; start < text.length; start += segments.at(-1)!.length) {
    const index = text.indexOf(SEGMENT_BOUNDARY, start);
    segments.push(text.slice(start, index < 0 ? undefined : index + SEGMENT_BOUNDARY.length));
  }
  return segments;
}
