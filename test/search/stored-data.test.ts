import { cpSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { readStream, useService } from "../support/service.js";

const service = useService();

// Written by the release of each format. Never regenerate these: they represent users' data.
test.each([1])(
  "a run that was stored in format %i replays completely, and can be extended",
  async (format) => {
    const stored = new URL(`../vectors/format-${format}/`, import.meta.url);
    const readVector = (name) => readFileSync(new URL(name, stored), "utf8");
    cpSync(new URL("data", stored), service.settings.dataDir, { recursive: true });
    const request = JSON.parse(readVector("request.json"));
    const expected = readVector("events.ndjson").trim().split("\n").map(JSON.parse);

    expect(
      (await readStream(await service.call("GET", `/runs/${request.search_id}/events`))).records,
    ).toEqual(expected);
    const { finished } = await service.run({ ...request, expansions: request.expansions + 2 });
    expect(finished).toMatchObject({ status: "succeeded", candidates: request.expansions + 3 });
  },
);
