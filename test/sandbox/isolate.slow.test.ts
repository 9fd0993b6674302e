import { describe, expect, it } from "vitest";
import {
  CALL_EVALUATOR,
  defineIsolateTests,
  readProcFile,
  useInputStore,
  useRuntime,
} from "./isolate-shared.js";

useInputStore();

describe("without bubblewrap", () => defineIsolateTests({ useBubblewrap: false }));

describe.each([true, false])("with useBubblewrap = %s", (useBubblewrap) => {
  const { runJob, getSandboxPid } = useRuntime({ useBubblewrap });

  it("has bounded memory usage over many jobs", async () => {
    const pid = await getSandboxPid();
    const measureResidentMb = async (jobs: number) => {
      for (let index = 0; index < jobs; index++)
        await runJob(CALL_EVALUATOR, `export const f = () => ${index}`);
      return Number(/VmRSS:\s+(\d+)/.exec(readProcFile(pid, "status"))![1]) / 1024;
    };
    const warm = await measureResidentMb(500);
    expect(await measureResidentMb(1500)).toBeLessThan(warm + 100);
  }, 180_000);
});
