import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "../../../src/client/index.js";
import { packFolder } from "../../../src/tasks/pack.js";
import { createRandom } from "../../../src/util/random.js";
import { formatDecimal } from "../../report.js";
import { assertCount } from "../../scenario.js";
import { withService } from "../../service.js";
import { type CaseContext, type CostComparison, measureCost, measureProcess } from "../case.js";

/** The hash is computed before the upload, and verified by the receiver, which must sync the files to disk. */
const BASELINE_COMMAND =
  'tar -cC "$0" . | openssl sha256 && tar -cC "$0" . | tee >(openssl sha256 >&2) | tar -xC "$1" && sync -f "$1"';

export async function* measureUpload({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  const shapes = {
    "source files": [scaleCount(1000), 4000],
    "data files": [4, scaleCount(5_000_000)],
  } as const;
  for (const [name, [files, bytes]] of Object.entries(shapes)) {
    const [sourceDirectory, copy] = [join(directory, name), join(directory, `copy of ${name}`)];
    mkdirSync(copy);
    for (let index = 0; index < files; index++) {
      mkdirSync(join(sourceDirectory, `${index % 50}`), { recursive: true });
      writeFileSync(
        join(sourceDirectory, `${index % 50}/${index}.dat`),
        Buffer.alloc(bytes, `${createRandom(index)()}\n`),
      );
    }
    await measureProcess("sync", ["-f", sourceDirectory]);
    const product = await withService(async ({ origin: url, token, pid, dataDir }) => {
      const timed = await measureCost(async () => {
        const { hash, stream } = await packFolder(sourceDirectory);
        await new Client({ url, token }).putBundle(hash, stream());
      }, pid);
      const stored = readdirSync(dataDir, { recursive: true, encoding: "utf8" });
      assertCount("stored files", stored.filter((path) => path.endsWith(".dat")).length, files);
      return timed;
    });
    const floor = await measureProcess("bash", ["-c", BASELINE_COMMAND, sourceDirectory, copy]);
    yield {
      work: `Upload of ${name}`,
      size: `${formatDecimal(files)}, ${formatDecimal((files * bytes) / 1e6)} MB`,
      product,
      floor,
    };
  }
}
