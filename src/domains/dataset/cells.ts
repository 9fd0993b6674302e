const PAGE_BITS = 10;
const PAGE_SIZE = 1 << PAGE_BITS;

/** A read-only column of strings. Stored cells take two bytes more than their text; an array takes about 30 more. */
export class Cells {
  /** @param get Defined for 0 ≤ row < length. */
  constructor(
    readonly length: number,
    readonly get: (row: number) => string,
  ) {}

  /** A view of `parts`, one after another. */
  static concat(parts: Cells[]): Cells {
    return parts.reduce(
      (first, second) =>
        new Cells(first.length + second.length, (row) =>
          row < first.length ? first.get(row) : second.get(row - first.length),
        ),
    );
  }

  /** A view that calls `convert` on each access. */
  map(convert: (cell: string, row: number) => string): Cells {
    return new Cells(this.length, (row) => convert(this.get(row), row));
  }

  /** A view of the cells at `rows`. */
  select(rows: ArrayLike<number>): Cells {
    return new Cells(rows.length, (index) => this.get(rows[index]!));
  }

  /** A stored copy of a view. */
  materialize(): Cells {
    const builder = new CellsBuilder();
    for (const cell of this) builder.push(cell);
    return builder.build();
  }

  take(count: number): string[] {
    return this[Symbol.iterator]().take(count).toArray();
  }

  findIndex(predicate: (cell: string, row: number) => unknown): number {
    for (let row = 0; row < this.length; row++) if (predicate(this.get(row), row)) return row;
    return -1;
  }

  findRows(predicate: (cell: string, row: number) => unknown): Int32Array {
    const rows = new Int32Array(this.length);
    let count = 0;
    for (let row = 0; row < this.length; row++) if (predicate(this.get(row), row)) rows[count++] = row;
    return rows.subarray(0, count);
  }

  some(predicate: (cell: string, row: number) => unknown): boolean {
    return this.findIndex(predicate) >= 0;
  }

  every(predicate: (cell: string, row: number) => unknown): boolean {
    return !this.some((cell, row) => !predicate(cell, row));
  }

  toNumbers(parse: (cell: string) => number = Number): Float64Array {
    const values = new Float64Array(this.length);
    for (let row = 0; row < this.length; row++) values[row] = parse(this.get(row));
    return values;
  }

  *[Symbol.iterator](): Generator<string> {
    for (let row = 0; row < this.length; row++) yield this.get(row);
  }
}

/** Stores each page of cells as one string, with the offsets of its cells. */
export class CellsBuilder {
  readonly #texts: string[] = [];
  readonly #offsets: (Uint16Array | Uint32Array)[] = [];
  #pending: string[] = [];
  #length = 0;

  push(cell: string): void {
    this.#length++;
    if (this.#pending.push(cell) === PAGE_SIZE) this.#flushPage();
  }

  /** Call it once, after the last `push`. */
  build(): Cells {
    this.#flushPage();
    const [texts, offsets] = [this.#texts, this.#offsets];
    return new Cells(this.#length, (row) => {
      const page = row >> PAGE_BITS;
      const index = row & (PAGE_SIZE - 1);
      return texts[page]!.slice(offsets[page]![index], offsets[page]![index + 1]);
    });
  }

  #flushPage(): void {
    const cells = this.#pending;
    const text = cells.join("");
    const offsets = new (text.length < 2 ** 16 ? Uint16Array : Uint32Array)(cells.length + 1);
    for (let index = 0; index < cells.length; index++)
      offsets[index + 1] = offsets[index]! + cells[index]!.length;
    this.#texts.push(text);
    this.#offsets.push(offsets);
    this.#pending = [];
  }
}
