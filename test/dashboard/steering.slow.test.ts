import { expect, test } from "vitest";
import { createCliFixture } from "../cli/support.js";
import { startServiceProcess } from "../support/process.js";
import { readStream, useService } from "../support/service.js";
import { expectText, useBrowser } from "./browser.js";
import { createGatedRequest } from "./runs.js";

const openPage = useBrowser();
const service = useService({ token: undefined });

async function waitForMatch(started, pattern) {
  await expect.poll(() => started.output, { timeout: 60_000 }).toMatch(pattern);
  return pattern.exec(started.output)[1];
}

test("a hint, a prune and a stop work by keyboard, and the stopped run says how to resume", async () => {
  const { request, allowCalls } = await createGatedRequest("steered");
  const response = await service.post("/runs", request);
  const { page, panel, button, waitForNode } = await openPage(`${service.url}/#/runs/steered`);
  allowCalls(3);
  await waitForNode(3);
  // The text has the letters of the page's shortcuts.
  await page.getByLabel("Hint", { exact: true }).pressSequentially("skip");
  await page.keyboard.press("Enter");
  await expectText(page.getByRole("list", { name: "Hints" }), "skip");
  await waitForNode(3);
  await page.getByLabel("Hint", { exact: true }).fill(" ");
  await page.keyboard.press("Enter");
  await expectText(page.getByRole("alert"), "not all blank");

  await button("Prune this branch…").press("Enter");
  await expectText(page.getByRole("dialog"), "Prune node #3?");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await waitForNode(2);
  await page.goto(`${service.url}/#/runs/steered/nodes/3`);
  await expectText(panel, "This branch is pruned.");

  await button("Stop steered").press("Enter");
  const { records, finished } = await readStream(response);
  expect(finished).toMatchObject({ status: "stopped", bestNodeIndex: 2 });
  await expectText(page.getByRole("status", { name: "Resume" }), `"resume_from_sequence": ${records.length}`);
});

test("two clicks on Stop in the list stop one run, even after its status has changed", async () => {
  const streams = [];
  const startRun = async (id) =>
    streams.push(readStream(await service.post("/runs", (await createGatedRequest(id)).request)));
  for (const id of ["first", "second", "third"]) await startRun(id);
  const { page, button } = await openPage(service.url);
  // A seed's score changes the size of its row.
  for (const id of ["first", "second", "third"])
    await expectText(page.getByRole("row", { name: id }), "0.1 → 0.1");
  const { x, y, width, height } = await button("Stop third").boundingBox();
  const clickButton = () => page.mouse.click(x + width / 2, y + height / 2);
  await clickButton();
  await startRun("fourth");
  await button("Stop fourth").waitFor();
  await expectText(page.locator("tbody tr").first(), "third stopped");
  await clickButton();
  for (let pollCount = 0; pollCount < 2; pollCount++) await page.waitForResponse("**/runs");
  const { runs } = await service.get("/runs");
  expect(runs.filter(({ status }) => status === "running")).toHaveLength(3);

  await page.setViewportSize({ width: 390, height: 800 });
  const rightEdges = await page
    .locator("td, td button")
    .evaluateAll((elements) => elements.map((element) => element.getBoundingClientRect().right));
  expect(Math.max(...rightEdges)).toBeLessThan(390);
  for (const id of ["first", "second", "fourth"]) await service.post(`/runs/${id}/stop`, {});
  await Promise.all(streams);
});

test("seven tabs follow a live run, and the first of them stops it", async () => {
  const { request, allowCalls } = await createGatedRequest("tabs");
  const response = await service.post("/runs", request);
  const { page, button } = await openPage(`${service.url}/#/runs/tabs`);
  await button("Stop tabs").waitFor();
  for (let tabCount = 1; tabCount < 7; tabCount++) {
    const tab = await page.context().newPage();
    await tab.goto(page.url());
    await tab.getByRole("button", { name: "Stop tabs" }).waitFor();
  }
  allowCalls(2);
  for (const tab of page.context().pages()) await tab.getByRole("heading", { name: "Node #2" }).waitFor();
  await button("Stop tabs").click();
  expect((await readStream(response)).finished.status).toBe("stopped");
});

test("a page of run --ui continues after Stop and the command that it shows", async () => {
  const { run, start } = createCliFixture();
  await run("init task");
  // The command exits after the stop, so the page must not lag behind the run's events.
  const started = start(["run", "task", "--ui", "--no-probe", "--manual"]);
  const url = await waitForMatch(started, /Dashboard: (\S+)/);
  const { page } = await openPage(url);
  await page.getByRole("button", { name: /^Stop task/ }).click();
  await started.exited;
  const command = await page.getByRole("status", { name: "Resume" }).locator("code").first().innerText();
  const resumed = start(command.split(" ").slice(1));
  expect(await waitForMatch(resumed, /Dashboard: (\S+)/)).toBe(url);
  await expectText(page.locator(".heading"), "running");

  resumed.child.kill("SIGKILL");
  await expectText(page.getByRole("alert").first(), `resume it with: ${command}`);
});

test("a run of another process takes a hint and a stop from the page of serve", async () => {
  const { run, start, dataDir } = createCliFixture();
  await run("init task");
  const started = start(["run", "task", "--manual", "--no-probe"]);
  const id = await waitForMatch(started, /Run: (\S+)/);
  const { url } = await startServiceProcess({ dataDir });
  const { page, button } = await openPage(`${url}/#/runs/${id}`);
  await page.getByLabel("Hint", { exact: true }).fill("Try a table");
  await button("Add hint").click();
  await expectText(page.getByRole("list", { name: "Hints" }), "Try a table");
  await button(`Stop ${id}`).click();
  await started.exited;
  await button(`Stop ${id}`).waitFor({ state: "detached" });
});
