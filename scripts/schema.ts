/** Writes schema/ and docs/reference.md. With --check it only fails if one of those files is stale. */
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { EventRecord } from "../src/contract/events.js";
import { toWireSchema } from "../src/contract/primitives.js";
import { RunRequest } from "../src/contract/request.js";
import { TaskFile } from "../src/tasks/task-file.js";
import { PACKAGE_ROOT } from "../src/util/paths.js";
import { buildOpenApiDocument } from "./openapi.js";
import { formatReference, type RouteDescriptions } from "./reference.js";

const addTitle = (title: string, schema: object): object => ({
  $schema: "https://json-schema.org/draft/2020-12/schema",
  title,
  ...toWireSchema(schema),
});

const formatJson = (value: unknown): string => `${JSON.stringify(value, null, 2)}\n`;

const openApiDocument = await buildOpenApiDocument();
const FILES = {
  "schema/run-request.json": formatJson(addTitle("Run request", RunRequest)),
  "schema/event-record.json": formatJson(addTitle("Event record", EventRecord)),
  "schema/task-file.json": formatJson(addTitle("evolve.yaml", TaskFile)),
  "schema/openapi.json": formatJson(openApiDocument),
  "docs/reference.md": formatReference(openApiDocument as RouteDescriptions),
};

for (const [name, text] of Object.entries(FILES)) {
  const path = join(PACKAGE_ROOT, name);
  if (!process.argv.includes("--check")) writeFileSync(path, text);
  else if (!existsSync(path) || readFileSync(path, "utf8") !== text) {
    console.error(`${name} is stale: run npm run schema`);
    process.exitCode = 1;
  }
}
