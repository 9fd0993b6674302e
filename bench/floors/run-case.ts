// The child process of one case: `run-case.ts NAME SCALE`. It sends each comparison to its parent.
import { withTempDirectory } from "../processes.js";
import { CASES, type CaseMessage, SIZE_MULTIPLIERS } from "./main.js";

const [name, scale] = process.argv.slice(2);
// `timeout` has put this process, and all that it starts, in a process group of their own.
process.on("disconnect", () => process.kill(0));
process.channel!.unref();
for (const [sizeIndex, multiplier] of SIZE_MULTIPLIERS.entries()) {
  const scaleCount = (baseCount: number): number =>
    multiplier * Math.max(1, Math.round(baseCount * Number(scale)));
  await withTempDirectory(async (directory) => {
    for await (const { work, size, product, floor } of CASES[name!]!({ directory, scaleCount })) {
      const costs = { product: { ms: product.ms, mib: product.mib }, floor: { ms: floor.ms } };
      process.send!({ sizeIndex, work, size, ...costs } satisfies CaseMessage);
    }
  }).catch((error) => {
    console.error(`${name} failed:`, error);
    process.exitCode = 1;
  });
}
