import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { LeaseStore } from "../../src/storage/leases.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { createTempDirectory } from "../support/service.js";

test("a lease acquired after a remover has checked for leases still prevents the removal", async () => {
  const store = new LeaseStore(createTempDirectory({ "entry/a": "" }));
  let lease: Disposable | undefined;
  const acquireConcurrently = () => {
    lease = store.acquireLease("entry");
    return true;
  };
  expect(await store.remove("entry", "entry", acquireConcurrently)).toBe(false);
  expect(await store.remove("entry", "entry", () => true)).toBe(false);
  expect(existsSync(join(store.directory, "entry/a"))).toBe(true);
  lease[Symbol.dispose]();
  expect(await store.remove("entry", "entry", () => true)).toBe(true);
  expect(readdirSync(store.directory, { recursive: true })).toEqual([".holds-1"]);
});

test("a lease from another container expires after a day without a heartbeat", () => {
  const leaseFile = `.holds-1/hold@entry@999999999-1+elsewhere@${randomUUID()}`;
  const store = new LeaseStore(createTempDirectory({ [leaseFile]: "" }));
  expect([store.isLeased("entry"), store.listOrphans()]).toEqual([true, []]);
  const expiredAt = new Date(Date.now() - 25 * 3_600_000);
  utimesSync(join(store.directory, leaseFile), expiredAt, expiredAt);
  expect([store.isLeased("entry"), store.listOrphans().length]).toEqual([false, 1]);
});

test("of several processes that find a lock's owner dead, only one at a time acquires it", async () => {
  const directory = createTempDirectory();
  const script = join(directory, "contend.mjs");
  // Each leaves the lock as a crash would, and fails if another is in the critical section.
  writeFileSync(
    script,
    `import { mkdirSync, renameSync, rmdirSync, symlinkSync } from "node:fs";
import { tryAcquireLock } from "${pathToFileURL(join(PACKAGE_ROOT, "dist/storage/lock.js"))}";
for (let turn = 0; turn < 400; ) {
  if (!tryAcquireLock("lock")) continue;
  mkdirSync("inside");
  symlinkSync(process.pid + "-dead" + turn++, "inside/next");
  renameSync("inside/next", "next");
  rmdirSync("inside");
  renameSync("next", "lock");
}`,
  );
  const contend = () => promisify(execFile)(process.execPath, [script], { cwd: directory, timeout: 50_000 });
  expect((await Promise.all([contend(), contend(), contend()])).map(({ stderr }) => stderr)).toEqual([
    "",
    "",
    "",
  ]);
});
