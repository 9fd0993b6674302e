import { parseJson } from "../util/text.js";
import { type Candidate, findPathError } from "./candidate.js";

/** A JSON object of each file's source by its path. Equal candidates give equal text. */
export function serializeFileSet({ files }: Candidate): string {
  return `${JSON.stringify(files, Object.keys(files).sort(), 2)}\n`;
}

/** The inverse of `serializeFileSet`. Returns undefined for any other text. */
export function parseFileSet(text: string): Candidate | undefined {
  const files = parseJson(text);
  const isFileSet =
    files?.constructor === Object && Object.values(files).every((each) => typeof each === "string");
  return isFileSet && !findPathError({ files }) ? { files } : undefined;
}
