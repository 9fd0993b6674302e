import { describe, expect, it } from "vitest";
import { captureCanvases, expectText } from "./browser.js";
import { useRunPages } from "./dashboard-shared.js";
import { createStubRequest } from "./runs.js";

const { openPage, openRunPage, service } = useRunPages();

describe("a run's page", () => {
  it("shows a message when a run, a node or a program doesn't exist", async () => {
    const { page, panel } = await openRunPage("gaps", "/nodes/5");
    await expectText(panel, "The proposal contained no program.");
    await page.goto(`${service.url}/#/runs/gaps/nodes/99`);
    await expectText(panel, "This run has no node 99.");
    await page.goto(`${service.url}/#/runs/absent`);
    await expectText(page.getByRole("alert"), "There is no run absent.");
  });

  it("works by keyboard alone, and keeps the node across a reload", async () => {
    const { page, nodes, waitForNode, waitForResultCards } = await openRunPage("keys");
    await waitForNode(4);
    await waitForResultCards();
    const press = async (key, index) => {
      await page.keyboard.press(key);
      await waitForNode(index);
    };
    for (const [key, index] of [
      ["s", 0],
      ["j", 1],
      ["j", 2],
      ["k", 1],
      ["b", 4],
      ["p", nodes[3].parentIndex],
      ["s", 0],
    ])
      await press(key, index);
    const focusedTree = page.locator(".tree canvas:focus");
    for (let tabs = 0; tabs < 12 && (await focusedTree.count()) === 0; tabs++)
      await page.keyboard.press("Tab");
    await press("ArrowRight", 1);
    await press("ArrowLeft", 0);
    await page.waitForURL(/\/nodes\/0$/);
    await page.reload();
    await waitForNode(0);
  });

  it("follows the system's theme until one is chosen, in the canvases too", async () => {
    const { page, region, button, waitForNode } = await openRunPage("theme", "", { colorScheme: "dark" });
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    await waitForNode(4);
    await expectText(page.locator(".panel .added"), "return");
    const [dark, darkTree] = [await background(), await captureCanvases(region("Tree"))];
    await button("Light theme").click();
    await expect.poll(background).not.toBe(dark);
    await expect.poll(() => captureCanvases(region("Tree"))).not.toEqual(darkTree);
    await page.reload();
    await button("Dark theme").waitFor();
  });

  it("draws the selection on a separate canvas, without redrawing the tree", async () => {
    const { page, region, waitForNode } = await openRunPage("layers");
    await expectText(page.locator(".panel .added"), "return");
    const [tree, selection] = await captureCanvases(region("Tree"));
    await page.keyboard.press("k");
    await waitForNode(3);
    await expect.poll(async () => (await captureCanvases(region("Tree")))[1]).not.toBe(selection);
    expect((await captureCanvases(region("Tree")))[0]).toBe(tree);
  });

  it("draws, zooms and selects in a tree of depth 10,000", async () => {
    await service.run(createStubRequest("deep", 10_000, { c_puct: 1000 }));
    const { page, region, button, waitForNode, waitForResultCards, panel } = await openPage(
      `${service.url}/#/runs/deep/nodes/5000`,
    );
    await expectText(region("Tree"), "10,001 nodes, 10,000 deep");
    await waitForResultCards();
    await button("Lineage").click();
    await expectText(panel, "Show more (4,951 left)");
    const canvas = region("Tree").getByLabel("The search tree");
    for (let times = 0; times < 12; times++) await canvas.press("+");
    const { x, y, width, height } = await canvas.boundingBox();
    // Fully zoomed, nodes are about 56 pixels apart.
    await page.mouse.move(x + width / 2, y + height / 2);
    await page.mouse.down();
    await page.mouse.move(x + width / 2 - 112, y + height / 2, { steps: 4 });
    await page.mouse.up();
    await waitForNode(5000);
    await canvas.click();
    await waitForNode(5002);
  });
});
