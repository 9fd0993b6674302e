import { expect, test } from "vitest";
import { listDescendants, readCommandLine } from "../support/process.js";
import { NEVER_ABORTED, openProject } from "./command/support.js";
import { defineIsolationTests } from "./python-host-shared.js";
import { createPythonJob } from "./support.js";

defineIsolationTests({ warm: false });

test("the threads of a warm evaluation do not count against the limit of a cold one", async () => {
  await using warm = await openProject({ file: "" });
  await using cold = await openProject({ file: "" }, { warm: false });
  const startThreads = `import subprocess, threading, time
for _ in range(200): threading.Thread(target=time.sleep, args=(600,), daemon=True).start()`;
  const controller = new AbortController();
  const holder = warm.session
    .run(createPythonJob(`${startThreads}\nsubprocess.run(["sleep", "1618"])`), controller.signal)
    .catch(() => {});
  await expect.poll(() => listDescendants(process.pid).map(readCommandLine)).toContain("sleep\x001618\0");
  const { stdout, failure } = await cold.session.run(
    createPythonJob(`${startThreads}\nprint(1)`),
    NEVER_ABORTED,
  );
  controller.abort();
  await holder;
  expect(stdout, failure?.message).toBe("1\n");
});
