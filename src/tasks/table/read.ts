import { createReadStream, createWriteStream, statSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { createGunzip } from "node:zlib";
import { fileTypeFromFile } from "file-type";
import { getErrorCode, getErrorMessage } from "../../util/errors.js";
import { createTempDirectory } from "../../util/files.js";
import { readCsvTable } from "./csv.js";
import { createTable, type Table } from "./table.js";

const SIGNATURE_BYTES = 4096;
const SAVE_AS_TABLE = "save its table as CSV or Parquet";

/** Formats that `file-type` lacks or reports too broadly, by their first bytes as Latin-1 text. */
const SIGNATURES: [name: string, pattern: RegExp][] = [
  ["a JSON file", /^(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*([[{]\s*["\d[\]{}-]|\]\s*$))/],
  ["an HTML file", /^(\xef\xbb\xbf)?\s*<(!doctype html|html|table)[\s>]/i],
  // biome-ignore lint/suspicious/noControlCharactersInRegex: the protocol number is a control character
  ["a Python pickle", /^\x80[\x02-\x05]/],
  ["a NumPy array (npy)", /^\x93NUMPY/],
  ["an HDF5 file", /^\x89HDF/],
  ["a Feather file", /^FEA1/],
  ["an ORC file", /^ORC[^ -~]/],
  ["an R data file", /^(RD[AX]\d\n)?X\n\0/],
  ["a Stata file", /^<stata_dta>/],
  ["an SPSS file", /^\$FL[23]@/],
  ["a DuckDB database", /^.{8}DUCK[^ -~]/s],
  ["an ARFF file", /^(%.*\s+)*@relation /i],
  ["a Git LFS pointer", /^version https:\/\/git-lfs/],
];

/** By the extension that `file-type` reports. */
const FORMAT_NAMES: Record<string, string> = {
  xlsx: "an Excel workbook (xlsx)",
  xlsm: "an Excel workbook (xlsm)",
  cfb: "an Excel 97-2003 workbook (xls), or another legacy Office file",
  ods: "an OpenDocument spreadsheet (ods)",
  zip: "a zip archive",
  tar: "a tar archive",
  arrow: "a Feather (Arrow IPC) file",
  sqlite: "an SQLite database",
  xml: "an XML file",
  bz2: "a bzip2 file",
  zst: "a Zstandard file",
};

/**
 * Reads a CSV or Parquet file, which may be gzipped. The content, not the name, determines the format.
 *
 * @param headerNames The header of a CSV file is the row that contains one of these.
 */
export async function readTable(path: string, headerNames: string[]): Promise<Table> {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats) throw new Error(`There is no file ${path}.`);
  if (!stats.isFile()) throw new Error(`${path} is not a regular file; name one CSV or Parquet file.`);
  await using stack = new AsyncDisposableStack();
  let contentPath = path;
  let format = await fileTypeFromFile(path);
  if (format?.mime === "application/gzip") {
    contentPath = join(stack.use(await createTempDirectory()).path, "content");
    await decompressFile(path, contentPath);
    format = await fileTypeFromFile(contentPath);
  }
  const head = (await buffer(createReadStream(contentPath, { end: SIGNATURE_BYTES }))).toString("latin1");
  // A header such as "BMI,…" starts with the signature of a binary format, and UTF-16's mark with that of audio.
  const isText = !head.includes("\0") || /^(\xff\xfe|\xfe\xff)/.test(head);
  if (format?.ext === "parquet" && !isText)
    return createTable(await (await import("./parquet.js")).readParquetTable(contentPath, path));
  const formatName =
    SIGNATURES.find(([, pattern]) => pattern.test(head))?.[0] ??
    (format && (FORMAT_NAMES[format.ext] ?? (isText ? undefined : `a file of type ${format.ext}`)));
  if (formatName) throw new Error(`${path} is ${formatName}; ${SAVE_AS_TABLE}.`);
  try {
    return createTable(readCsvTable(contentPath, path, headerNames));
  } catch (error) {
    if (getErrorCode(error) !== "ERR_ENCODING_INVALID_ENCODED_DATA") throw error;
    throw new Error(
      isText
        ? `${path} is not UTF-8; save it as UTF-8.`
        : `${path} is a binary file of unknown format; ${SAVE_AS_TABLE}.`,
    );
  }
}

async function decompressFile(path: string, outputPath: string): Promise<void> {
  try {
    await pipeline(createReadStream(path), createGunzip(), createWriteStream(outputPath));
  } catch (error) {
    if (!getErrorCode(error)?.startsWith("Z_")) throw error;
    throw new Error(`${path} is a corrupted gzip file (${getErrorMessage(error)}); write it again.`);
  }
}
