import { describe, expect, it } from "vitest";
import { expectText } from "./browser.js";
import { createTargetWithGenerations } from "./targets.js";
import { useTargetPages } from "./targets-shared.js";

const { getCurrentGeneration, openPage, openTarget, post, promoteExpressions, service } = useTargetPages();

describe("a target's page", () => {
  it("is listed once there is a target, and shows its probation, evidence and diffs", async () => {
    const { page, region, button } = await openPage(service.url);
    await expectText(page.getByRole("main"), "No runs yet");
    expect(await page.locator("#app").innerText()).not.toMatch(/target/i);

    await promoteExpressions("cart", "0.4", "0.7");
    await post("cart", "reports", { generation: 2, uses: 3, failures: 1 });
    await expectText(region("Targets"), "cart probation 2 3 2");
    await page.getByRole("link", { name: "cart" }).click();
    await expectText(region("Probation"), "3 / 5 uses until");
    await expectText(region("Failures"), "1 in 3 uses");
    await expectText(region("Generations"), "1 superseded");
    await expectText(region("Gates"), "Generation 1 had 0.4 Held-out use 2");
    await expectText(region("Held-out values"), "score, higher is better 0.7 Over the original 0.6 higher");
    await expectText(region("Gates"), "Verdict improved: score 0.4 → 0.7, gain 0.3, 10 pairs on held-out");
    await expectText(page.locator(".removed"), "return 0.4;");
    await expectText(page.locator(".added"), "return 0.7;");
    await button("From original").click();
    await expectText(page.locator(".removed"), "return 0.1;");

    await page.getByRole("link", { name: "The original" }).click();
    await expectText(region("Held-out values"), "score, higher is better 0.1");
    await expectText(region("From live").locator(".removed"), "return 0.7;");
    const [download] = await Promise.all([page.waitForEvent("download"), button("Download").click()]);
    expect(download.suggestedFilename()).toBe("cart-0.js");
    await page.getByRole("complementary").getByRole("link").click();
    await page.getByRole("heading", { name: "Node #0" }).waitFor();
  });

  it("rolls back only once that is confirmed, records the reason, and can roll forward", async () => {
    await createTargetWithGenerations(service, "undo", 3);
    const { page, panel, region, button, dialog } = await openTarget("undo");
    await button("Roll back to 1…").click();
    await expectText(dialog, "Generation 1 replaces generation 2");
    await page.keyboard.press("Enter");
    await dialog.waitFor({ state: "detached" });
    expect(await getCurrentGeneration("undo")).toBe(2);

    await button("Roll back to 1…").click();
    await page.getByLabel("Reason").fill("Too slow");
    await button("Roll back").dblclick();
    await expectText(region("Decisions"), "Rolled back from generation 2 to 1. Too slow");
    await expectText(panel, "Generation 1 probation");
    expect(await getCurrentGeneration("undo")).toBe(1);

    await page.getByRole("link", { name: "Too slow" }).click();
    await button("Roll forward to 2…").click();
    await expectText(dialog, "Generation 2 was rolled back before. Too slow");
    await button("Roll forward").click();
    await expectText(region("Live generation"), "generation 2");
    await expectText(region("Decisions"), "roll forward Rolled forward from generation 1 to 2.");
  });
});
