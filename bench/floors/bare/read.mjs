// Parses a file of JSON lines. If `directory` is given, also gzips the records with that directory's files.
import { readdirSync, readFileSync } from "node:fs";

const [path, directory] = process.argv.slice(2);
const lines = readFileSync(path, "utf8").trimEnd().split("\n");
const records = lines.map((line) => JSON.parse(line));
if (directory) {
  const sources = readdirSync(directory).map((name) => readFileSync(`${directory}/${name}`, "utf8"));
  (await import("node:zlib")).gzipSync(JSON.stringify([records, sources])).toString("base64");
}
