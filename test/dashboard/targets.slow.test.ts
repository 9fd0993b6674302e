import { describe, expect, it } from "vitest";
import { useService } from "../support/service.js";
import { expectText } from "./browser.js";
import { HTML_INJECTION_TEXT } from "./runs.js";
import { createTargetWithGenerations } from "./targets.js";
import { useTargetPages } from "./targets-shared.js";

const { getCurrentGeneration, openPage, openTarget, post, promote, promoteExpressions, search, service } =
  useTargetPages();

describe("a target's page", () => {
  it("follows a pending approval, a pause, an approval, an incident and a rejection, and escapes user input", async () => {
    await promoteExpressions("watched", "0.4", 'id < 0 ? fetch("/") : 0.7');
    const { page, panel, region, heading } = await openTarget("watched");
    const { hold } = await service.get("/targets/watched");
    await expectText(
      page.getByRole("status"),
      `it needs approval for network. Read it, then approve it with evolve release approve watched --hold ${hold.id}`,
    );
    await page.getByRole("link", { name: "A promotion is held" }).click();
    await expectText(page.getByRole("table", { name: "Scan" }), "network fetch 2");
    await expectText(panel.locator(".added"), "fetch");
    await post("watched", "pause", { reason: HTML_INJECTION_TEXT });
    await expectText(heading, "probation paused held");
    await post("watched", "resume");
    await post("watched", "approve", { hold: hold.id, by: HTML_INJECTION_TEXT });
    await expectText(panel, "No promotion is held.");

    await post("watched", "reports", { generation: 2, incident: HTML_INJECTION_TEXT });
    await page.getByRole("link", { name: `2 rolled back Incident: ${HTML_INJECTION_TEXT}` }).click();
    await expectText(region("Rollback"), "Rolled back automatically");
    await expectText(region("Rollback"), HTML_INJECTION_TEXT);
    await expectText(panel, `network, by ${HTML_INJECTION_TEXT}`);
    await promote("watched", await search("0.2"));
    await expectText(region("Decisions"), "Rejected by the improvement check");
    expect(await page.locator("#app img, #app script").count()).toBe(0);

    await page.setViewportSize({ width: 375, height: 700 });
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(375);
  });

  it("can't roll back from a stale view, whether or not the page has polled the change", async () => {
    await createTargetWithGenerations(service, "stale", 5);
    const { page, button, dialog } = await openTarget("stale");
    await button("Roll back to 3…").click();
    await post("stale", "rollback", { to_generation: 2 });
    await expectText(dialog, "Generation 2 has gone live in the meantime.");
    expect(await button("Roll back").isDisabled()).toBe(true);
    await page.keyboard.press("Escape");

    await button("Roll back to 1…").click();
    // The other rollback commits while the click's request is in flight.
    await page.route("**/rollback", async (route) => {
      await post("stale", "rollback", { to_generation: 4 });
      await route.continue();
    });
    const [response] = await Promise.all([page.waitForResponse("**/rollback"), button("Roll back").click()]);
    expect(response.status()).toBe(409);
    await expectText(dialog, "Generation 4 has gone live in the meantime.");
    expect(await getCurrentGeneration("stale")).toBe(4);
  });

  it("pages a long list, always lists the current generation, and fetches it again only after a change", async () => {
    await createTargetWithGenerations(service, "long", 100);
    await post("long", "rollback", { to_generation: 0 });
    const { page, region, requests } = await openTarget("long");
    await expectText(region("Generations"), "0 live The original");
    await expectText(region("Generations"), "Show more (88 left)");
    for (let polls = 0; polls < 2; polls++) await page.waitForResponse("**/targets");
    expect(requests.filter((url) => url === `${service.url}/targets/long`)).toHaveLength(1);
    expect(await page.getByRole("button", { name: "Roll" }).count()).toBe(0);

    await page.goto(`${service.url}/#/targets/long/generations/100`);
    await expectText(page.getByRole("complementary"), "This target has no generation 100.");
    await page.goto(`${service.url}/#/targets/absent`);
    await expectText(page.getByRole("alert"), "There is no target absent.");
  });
});

describe("a target behind a token", () => {
  const guarded = useService();

  it("asks for the token, and rolls back with it", async () => {
    await createTargetWithGenerations(guarded, "guarded", 2);
    const { page, region, button } = await openPage(`${guarded.url}/#/targets/guarded`);
    await page.getByLabel("Token").fill(guarded.settings.token);
    await page.keyboard.press("Enter");
    await button("Roll back to 0…").click();
    await button("Roll back").click();
    await expectText(region("Live generation"), "0 the original");
  });
});
