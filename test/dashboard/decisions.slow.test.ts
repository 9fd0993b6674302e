import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { TargetStore } from "../../src/releases/targets/target-store.js";
import { createCaseProgram, SPLIT } from "../releases/support.js";
import { createCriterion, createScorecard } from "../support/requests.js";
import { expectText, measureMinContrast } from "./browser.js";
import { createTargetWithGenerations } from "./targets.js";
import { useTargetPages } from "./targets-shared.js";

const { openPage, openTarget, post, promote, promoteExpressions, search, service } = useTargetPages();

test("a minimized metric appears by name and in its own sign, with each gain over the original", async () => {
  const criterion = createCriterion(
    { kind: "custom_script", split: SPLIT },
    { direction: "minimize", normalize: { kind: "raw" } },
  );
  const fields = {
    scorecard: createScorecard([criterion]),
    baseline_code: createCaseProgram(19.5),
    score_metric: { name: "error", unit: "mm", direction: "minimize" },
  };
  for (const value of [5.75, 3.75]) await promote("minimized", await search(value, fields));
  const { page, region } = await openPage(service.url);
  await expectText(page.getByRole("main"), "19.5 mm → 3.75 mm error, lower is better improved");
  await page.getByRole("link", { name: "minimized" }).click();
  await expectText(region("Held-out error"), "3.75 mm original 19.5 mm, lower is better");
  await expectText(region("Generations"), "5.75 mm (13.8 mm lower)");
  await expectText(region("Generations"), "3.75 mm (15.8 mm lower)");
  await page.getByRole("link", { name: "The original" }).click();
  await expectText(region("Held-out values"), "error, lower is better 19.5 mm");
  expect(await page.getByRole("main").innerText()).not.toMatch(/-\d+\.\d/);
});

test("a rejected first promotion is listed, and its page gives the reason", async () => {
  await promote("first", await search("count === 2 ? 0.9 : 0"));
  const { page, region } = await openPage(service.url);
  await expectText(region("Targets"), "first rejected");
  await page.getByRole("link", { name: "first", exact: true }).click();
  await expectText(region("Decisions"), "Rejected by the improvement check");
  await promoteExpressions("first", "0.5");
  await expectText(region("Generations"), "1 probation");
});

test("every kind of decision is named, however many incidents follow", async () => {
  const id = await search("0.5");
  await promote("busy", id);
  await promote("busy", id);
  await promote("busy", await search("0.9", { options: { seed: 5 } }));
  await promoteExpressions("busy", 'id < 0 ? fetch("/") : 0.7');
  await post("busy", "pause");
  await promote("busy", id);
  await post("busy", "resume");
  for (let count = 0; count < 52; count++)
    await post("busy", "reports", { generation: 1, incident: "Crash" });
  await promote("busy", id);

  const { page, region } = await openTarget("busy");
  await expectText(page.getByRole("status").first(), "Automatic rollback");
  await expectText(page.getByRole("status").last(), "expired, since generation 0 went live");
  await region("Decisions").getByRole("button", { name: "Show more" }).click();
  for (const text of [
    "is generation 1, unchanged",
    "differs from that of the target busy in: random seed (options.seed)",
    "Promotions to busy are paused",
    "generation 1, which was rolled back",
    "automatic rollback Rolled back from generation 1 to 0. Incident: Crash",
    "The verdict is improved: score 0.1 → 0.5",
  ])
    await expectText(region("Decisions"), text);
  await expectText(region("Latest incidents"), "Generation 1 had an incident: Crash");
  await post("busy", "rollback", { to_generation: 1 });
  await expect.poll(() => page.getByRole("status").count()).toBe(0);
});

test.each([
  ["generation", (text) => text.replace('"hours":24', '"hours":99'), false],
  ["report", (text) => text.replace('"uses":7', '"uses":8'), true],
  ["tail", (text) => `${text}garbage\n`, false],
])("a ledger with a corrupted %s is named, and can be rolled back", async (name, corrupt, removesHead) => {
  await createTargetWithGenerations(service, name, 3);
  await post(name, "reports", { generation: 2, uses: 7 });
  const store = new TargetStore(service.settings);
  const directory = store.getDirectory(name);
  const path = directory.getPath("ledger.ndjson");
  writeFileSync(path, corrupt(readFileSync(path, "utf8")));
  if (removesHead) rmSync(directory.getPath("head.json"));

  const { page, button } = await openPage(service.url);
  await page.getByRole("link", { name, exact: true }).click();
  await expectText(page.getByRole("alert"), `The target ${name} is corrupted: line`);
  await button("Roll back to 1…").click();
  await button("Roll back").click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await expectText(page.locator(".heading"), "damaged probation generation 1");
  expect(readFileSync(directory.getPath("current"), "utf8")).toBe("export const number = 1;\n");
  expect((await store.verify(name)).ok).toBe(false);
});

test.each(["light", "dark"])(
  "at 390 px a hold scrolls into view, with %s colors of enough contrast",
  async (colorScheme) => {
    await promoteExpressions(colorScheme, "0.4", 'id < 0 ? fetch("/") : 0.7');
    await promote(colorScheme, await search("0.2"));
    const viewport = { width: 390, height: 700 };
    const { page, panel } = await openTarget(colorScheme, { viewport, colorScheme });
    await page.getByRole("link", { name: "A promotion is held" }).click();
    await expect.poll(async () => (await panel.boundingBox()).y).toBeLessThan(100);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(390);
    expect(await measureMinContrast(page.locator(".pill, .muted, .change, .notice a"))).toBeGreaterThan(4.5);
  },
);
