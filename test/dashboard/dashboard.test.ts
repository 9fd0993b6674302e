import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { createCriterion, createScorecard, createSplit } from "../support/requests.js";
import { expectText } from "./browser.js";
import { useRunPages } from "./dashboard-shared.js";
import {
  createFailingProgram,
  createRunRequest,
  formatResponse,
  HTML_INJECTION_TEXT,
  program,
} from "./runs.js";

const { openPage, openRunPage, service } = useRunPages();

describe("a run's page", () => {
  it("shows the scores, the held-out comparison, the cost, both charts and failures by cause", async () => {
    const { region, finished, nodes, getEvents, waitForNode, waitForResultCards, page } =
      await openRunPage("overview");
    await expectText(region("Best score"), `${nodes[3].score} +`);
    await expectText(region("Held-out score"), `${finished.bestTestScore} +`);
    await expectText(region("Held-out score"), "seed 0.1");
    await expectText(region("Expansions"), "5 / 5");
    const { tokens, cents } = getEvents("cost").at(-1);
    await expectText(region("Cost"), `${tokens} tokens $${(cents / 100).toFixed(2)}`);
    await expectText(region("Failed"), "3 60% 2 causes");
    await expectText(region("Tree"), "6 nodes");
    await waitForNode(4);
    await waitForResultCards();

    for (const [against, end] of [
      ["expansions", 5],
      ["tokens", tokens],
    ]) {
      const plot = region(`Best score by ${against}`).locator(".u-over");
      await plot.hover({ position: { x: (await plot.boundingBox()).width - 2, y: 20 } });
      await expectText(region(`Best score by ${against}`), `(#4) at ${end}`);
    }
    await page
      .locator(".u-over")
      .first()
      .click({ position: { x: 2, y: 20 } });
    await waitForNode(0);

    const largestGroup = region("Failures by cause").locator("details").first();
    await largestGroup.locator("summary").click();
    expect(await largestGroup.getByRole("link").allInnerTexts()).toEqual(["#2", "#3"]);
    await largestGroup.getByRole("link", { name: "#3" }).click();
    await expectText(region("Diagnostics"), "index 12 is out of range");
  });

  it("shows a minimized metric by name and in its own sign", async () => {
    const measure = { kind: "custom_script", split: createSplit(0, 2, 2) };
    const fields = {
      baseline_code: program(8),
      scorecard: createScorecard([
        createCriterion(measure, { direction: "minimize", normalize: { kind: "raw" } }),
      ]),
      score_metric: { name: "latency", direction: "minimize" },
    };
    await service.run(await createRunRequest("minimized", [formatResponse("Speed up", program(5))], fields));
    const { page, panel, region } = await openPage(`${service.url}/#/runs/minimized`);
    await expectText(page.locator(".heading"), "latency, lower is better");
    await expectText(region("Best latency"), "latency 5 -3 seed 8");
    await expectText(region("Best latency").locator(".good"), "-3");
    await expectText(region("Held-out latency"), "latency 5 -3 seed 8");
    await expectText(region("Improvements"), "#1 Speed up 5 #0 The seed 8");
    await expectText(panel, "best 5 -3");
    await region("Best latency by expansions").waitFor();
    await page.getByRole("link", { name: "All runs" }).click();
    const row = page.getByRole("row", { name: "minimized" });
    await expectText(row, "1 / 1 8 → 5 latency, lower is better");
    await expectText(row, "improved latency 8 → 5 held out");
  });

  it("opens a node from its link, with its diff, source, criteria, diagnostics, lineage and download", async () => {
    const { page, panel, region, button } = await openRunPage("node", "/nodes/1");
    await expectText(panel.locator(".removed"), "return 0.1;");
    await expectText(panel.locator(".added"), "return 0.4;");
    expect(await panel.locator("mark").allInnerTexts()).toEqual(["0.1", "0.4"]);
    await expectText(panel.getByRole("table", { name: "Criteria" }), "Score higher is better 0.4 +0.3");
    await expectText(region("Diagnostics"), "It gave 0.4.");

    await button("Source").click();
    await expectText(region("Source"), "export function value(cases) { return 0.4; }");
    expect(await panel.locator(".hljs-keyword").allInnerTexts()).toEqual(["export", "function", "return"]);
    await button("Lineage").click();
    await expectText(region("Lineage"), "#1 Raise it 0.4 #0 The seed 0.1");

    const [download] = await Promise.all([page.waitForEvent("download"), button("Download").click()]);
    expect(download.suggestedFilename()).toBe("node-1.js");
    expect(readFileSync(await download.path(), "utf8").trim()).toBe(program(0.4).trim());
  });

  it("draws each island's elites and the migrations between them", async () => {
    const replies = Array.from({ length: 18 }, (_, index) =>
      formatResponse(
        `Step ${index}`,
        `${"// padding\n".repeat((index * 7) % 20)}${program((20 + index) / 100)}`,
      ),
    );
    const options = { islands: 2, migration_interval: 3 };
    const { getEvents } = await service.run(
      await createRunRequest("islands", replies, { algorithm: "openevolve", options }),
    );
    const { page, region, button, waitForNode } = await openPage(`${service.url}/#/runs/islands`);
    expect(getEvents("migrated").length).toBeGreaterThan(1);
    await expectText(region("Islands"), `${getEvents("migrated").length} migrations`);
    const { nodeIndex, fromIsland, toIsland } = getEvents("migrated").at(-1);
    await expectText(
      page.getByRole("list", { name: "Migrations" }),
      `#${nodeIndex} island ${fromIsland} → ${toIsland}`,
    );

    for (const island of [0, 1]) {
      const insertions = getEvents("inserted").filter((event) => event.island === island);
      const elites = new Map(
        insertions.map((event) => [`${event.complexityBin},${event.diversityBin}`, event]),
      );
      const cells = page.getByRole("figure", { name: `Island ${island}` }).getByRole("link");
      const readCells = () =>
        cells.evaluateAll((links) =>
          links.map((link) => [link.title.split(":")[0], link.title.includes("migrant")]),
        );
      await expect
        .poll(readCells)
        .toEqual([...elites.values()].map(({ nodeIndex, via }) => [`#${nodeIndex}`, via === "migration"]));
    }
    const cells = await page.getByRole("figure", { name: "Island 0" }).getByRole("link").all();
    const xPositions = await Promise.all(cells.map(async (cell) => (await cell.boundingBox()).x));
    await cells[xPositions.indexOf(Math.min(...xPositions))].press("ArrowRight");
    const focused = page.locator(".cell:focus");
    expect((await focused.boundingBox()).x).toBeGreaterThan(Math.min(...xPositions));
    await waitForNode(/\d+/.exec(await focused.getAttribute("title"))[0]);
    await button("Tree").click();
    await expectText(region("Tree"), "19 nodes");
  });

  it("shows markup in a candidate, a summary, feedback and an error as text", async () => {
    const code = `export const note = ${JSON.stringify(HTML_INJECTION_TEXT)};\n${program(0.5)}`;
    await service.run(
      await createRunRequest("hostile", [
        formatResponse(HTML_INJECTION_TEXT, code),
        formatResponse("Fail", createFailingProgram(HTML_INJECTION_TEXT)),
      ]),
    );
    const { page, panel, region } = await openPage(`${service.url}/#/runs/hostile`);
    await expectText(panel.locator(".added").first(), JSON.stringify(HTML_INJECTION_TEXT));
    await expectText(region("Improvements"), HTML_INJECTION_TEXT);
    await expectText(region("Diagnostics"), HTML_INJECTION_TEXT);
    await page.keyboard.press("j");
    await expectText(panel.locator("pre").last(), `candidate.js:2 ${HTML_INJECTION_TEXT}`);
    expect(await page.locator("#app img, #app script").count()).toBe(0);
  });

  it("has a policy that blocks markup from strings and inline scripts", async () => {
    const { page, pageErrors } = await openPage(service.url);
    await expect(page.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<b>"))).rejects.toThrow(
      "TrustedHTML",
    );
    await expect.poll(() => pageErrors.splice(0).join()).toContain("TrustedHTML");
    const policy = (await fetch(service.url)).headers.get("content-security-policy");
    expect(policy).toMatch(
      /^default-src 'none'; script-src 'self'; style-src 'self';.*frame-ancestors 'none'/,
    );
  });
});
