import { readFileSync } from "node:fs";
import { join } from "node:path";
import { request } from "undici";
import { parseEventStream } from "../../search.js";
import { withService } from "../../service.js";
import { scoreFiles } from "../baseline-scoring.js";
import { assertContains, type CaseContext, type CostComparison, measureCost, RUN_ID } from "../case.js";
import { withPlainServer } from "../plain-server.js";
import { withPreparedSearch } from "../search.js";
import { createCartTask } from "../tasks.js";

const READ_COUNT = 1000;

export async function* measureRelease({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  // With fewer shards the verdict is inconclusive, and the promotion waits for approval.
  const [shards, reports] = [Math.max(10, scaleCount(20)), scaleCount(50)];
  const task = createCartTask(directory, "python", { test: shards });
  const search = { task, count: 60, tuner: true, options: { mode: "serial" } };
  yield* await withPreparedSearch(search, (prepared) =>
    withService(async (service) => {
      parseEventStream(await service.post("/runs", prepared.request), "succeeded");
      const promotion = await measureCost(
        () => service.post("/targets/bins/promote", { search_id: RUN_ID }),
        service.pid,
      );
      const current = join(service.dataDir, "evolve-targets/bins/current");
      const heldOut = { ...task, file: { ...task.file, split: { gate: shards } } };
      const scoring = await scoreFiles({ task: heldOut }, [
        [join(task.directory, task.file.seed), "source"],
        [current, "source"],
      ]);

      for (let report = 0; report < reports; report++)
        await service.post("/targets/bins/reports", { generation: 1, uses: 1 });
      const program = readFileSync(current, "utf8");
      if (program === prepared.request.baseline_code)
        throw new Error("the target's current program is still the seed");
      const read = async (url: string): Promise<void> => {
        const headers = { authorization: `Bearer ${service.token}` };
        for (let count = 0; count < READ_COUNT; count++)
          assertContains(await (await request(url, { headers })).body.text(), program);
      };
      const product = await measureCost(() => read(`${service.origin}/targets/bins/current`), service.pid);
      const floor = await withPlainServer(
        () => readFileSync(current),
        (url) => measureCost(() => read(url)),
      );
      return [
        { work: "A first promotion", size: `${shards} shards`, product: promotion, floor: scoring },
        { work: "1,000 reads of `current`", size: `${reports} reports`, product, floor },
      ];
    }),
  );
}
