import { rmSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { startServiceProcess } from "../support/process.js";
import { createTempDirectory, useService } from "../support/service.js";
import { checkResumeAfterKills, createTunerRequest } from "./resume-support.js";

const service = useService();

test("a full disk fails the run in its stream, and it resumes once space is freed", async () => {
  const dataDir = createTempDirectory();
  const mount = `mount -t tmpfs -o size=2m tmpfs "$SCIENCE_AGENT_DATA_DIR" && exec "$@"`;
  for (const candidates of [{}, { SCIENCE_AGENT_EVOLVE_CANDIDATE_DIR: createTempDirectory() }]) {
    const server = await startServiceProcess({
      dataDir,
      env: candidates,
      wrapper: ["unshare", "-Urm", "sh", "-c", mount, "sh"],
    });
    const fillerPath = `/proc/${server.child.pid}/root${dataDir}/filler`;
    writeFileSync(fillerPath, Buffer.alloc(2 * 2 ** 20 - 64 * 2 ** 10));
    const body = createTunerRequest({ search_id: "full", expansions: 150 });
    const first = await server.run(body);
    expect([first.finished.status, first.log]).toEqual(["failed", expect.stringContaining("no space left")]);

    rmSync(fillerPath);
    const rest = await server.run({ ...body, resume_from_sequence: first.records.length });
    expect(rest.records[0].sequence).toBe(first.records.length + 1);
    expect([...first.nodes, ...rest.nodes]).toEqual((await server.run(body)).nodes);
    expect(rest.finished).toMatchObject({ status: "succeeded", candidates: 151 });
  }
});

test.each([
  ["puct", 1, 13],
  ["openevolve", 1, 13],
  ["puct", 4, 12],
  ["openevolve", 4, 12],
])(
  "kill -9 loses and repeats nothing: %s, %i workers, %i kills",
  (algorithm, workers, killCount) =>
    checkResumeAfterKills(service, { algorithm, workers, killCount, expansions: 120 }),
  180_000,
);
