import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished, vi } from "vitest";
import { openLibraryGeneStore } from "../../src/genes/library/store.js";
import { createTempDirectory } from "../support/service.js";
import { createGene, createLibraryFixture } from "./support.js";

const createUse = (node) => ({
  library: "mine",
  category: "optimize",
  rival: 0,
  node,
  signals: ["steady"],
  geneId: "a",
  success: true,
});

function createStoreFixture() {
  const dataDir = createTempDirectory();
  const fixture = createLibraryFixture([createGene("a")], join(dataDir, "evolve-genes/mine"));
  const openStore = () =>
    openLibraryGeneStore("mine", {}, { runKey: "buffered", settings: { dataDir }, warn: expect.unreachable });
  const readLoggedNodes = () =>
    Array.from(readFileSync(fixture.logPath, "utf8").matchAll(/"node":(\d+)/g), ([, node]) => Number(node));
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  return { ...fixture, openStore, readLoggedNodes };
}

it("buffers uses, and on a timer writes them and reads the entries of other writers", async () => {
  const { openStore, readLoggedNodes, recordUses } = createStoreFixture();
  const store = await openStore();
  for (const node of [1, 2, 3]) store.recordUses([createUse(node)]);
  expect(readLoggedNodes()).toEqual([]);
  recordUses(undefined, "+++", { kind: "use caching" });
  expect(store.hasGene("learned-use-caching")).toBe(false);
  vi.advanceTimersByTime(50);
  expect(readLoggedNodes()).toEqual([1, 2, 3, 1, 2, 3]);
  expect([store.hasGene("learned-use-caching"), vi.getTimerCount()]).toEqual([true, 0]);
});

it("logs each use once when a run is resumed after a crash lost its buffer", async () => {
  const { openStore, readLoggedNodes } = createStoreFixture();
  const crashedStore = await openStore();
  crashedStore.recordUses([createUse(1)]);
  crashedStore.flushUses();
  crashedStore.recordUses([createUse(2)]);
  vi.clearAllTimers();

  const resumedStore = await openStore();
  resumedStore.recordUses([1, 2, 3].map(createUse));
  resumedStore.flushUses();
  expect([readLoggedNodes(), vi.getTimerCount()]).toEqual([[1, 2, 3], 0]);
});
