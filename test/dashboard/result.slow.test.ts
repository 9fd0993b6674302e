import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, it } from "vitest";
import { Client } from "../../src/client/index.js";
import { assignCaseIds } from "../../src/domains/splits.js";
import { renderMarkdownReport } from "../../src/service/markdown-report.js";
import { renderReport } from "../../src/service/report.js";
import { createScriptScorecard, createSplit } from "../support/requests.js";
import { createTempDirectory, startMockModel } from "../support/service.js";
import { expectText, measureMinContrast } from "./browser.js";
import { useRunPages } from "./dashboard-shared.js";
import { createFailingProgram, createRunRequest, formatResponse, program } from "./runs.js";

const { openPage, openRunPage, service } = useRunPages();

const openRun = (id, options?) => openPage(`${service.url}/#/runs/${id}`, options);
const createClient = () => new Client({ url: service.url });

function createRawScorecard(directionsById, fields = {}) {
  const measure = { kind: "custom_script", split: createSplit(0, 2, 4) };
  const criteria = Object.entries(directionsById).map(([id, direction]) => ({
    id,
    direction,
    normalize: { kind: "raw" },
    measure,
  }));
  return { criteria, ...fields };
}

/** The cost is the sum of `$A` and `$B`. The reply lowers both, and adds a needless file. */
async function runRepositorySearch(search_id) {
  const workspace_dir = createTempDirectory();
  writeFileSync(join(workspace_dir, "a.sh"), "A=50\n");
  writeFileSync(join(workspace_dir, "b.sh"), "# The second term.\nB=40\n");
  const formatFile = (path, text) => `${path}\n\`\`\`sh\n${text}\n\`\`\``;
  const files = [
    formatFile("a.sh", "A=20"),
    formatFile("b.sh", "# The second term.\nB=35"),
    formatFile("c.sh", "C=1"),
  ];
  const { llm } = await startMockModel([["Lower @team's <b>costs</b>", ...files].join("\n\n")]);
  const measure = {
    ...{ kind: "repository", sources: ["*.sh"], metric: "cost", split: createSplit(0, 1, 3) },
    buildCommand: "echo compiled all",
    checkCommand: "echo checked all",
    evalCommand: ". ./a.sh; . ./b.sh; echo cost: $((A + B))",
  };
  await service.run({
    ...{ search_id, workspace_dir, expansions: 1, statement: "Lower the cost.\n```\n# Fixes #1" },
    llm: { ...llm, model: "scripted", price: { input: 1000, output: 2000 } },
    scorecard: { criteria: [{ id: "cost", direction: "minimize", normalize: { kind: "raw" }, measure }] },
    options: { minimal_patch: true },
  });
}

describe("a finished run", () => {
  it("opens on its task, verdict and minimal patch, as a page and in both reports", async () => {
    await runRepositorySearch("repository");
    const reportPath = join(createTempDirectory(), "report.html");
    writeFileSync(reportPath, await renderReport(createClient(), "repository"));
    for (const url of [`${service.url}/#/runs/repository`, pathToFileURL(reportPath).href]) {
      const { page, panel, region, button } = await openPage(url);
      await expectText(region("Task"), "Lower the cost.");
      await expectText(region("Verdict"), "improved cost 90 → 55 lower is better gain 35");
      await region("Verdict").locator(".pair-line.good").first().waitFor({ state: "attached" });
      await expectText(region("Minimal patch"), "2 hunks of the best node's 3");
      await expectText(region("Minimal patch"), "a.sh +1 −1 cost 30 better A=50 A=20");
      await expectText(region("Minimal patch"), "b.sh +1 −1 # The second term. cost 5 better B=40 B=35");
      expect((await region("Minimal patch").boundingBox()).y).toBeLessThan(200);
      expect(await page.locator("main").innerText()).not.toMatch(/-(90|55)\b/);
      await expectText(region("Cost by model"), "scripted proposals 15 $0.02");

      await expectText(region("Diff"), "c.sh new +1 −0 C=1");
      await button("Source").click();
      await page.getByLabel("File", { exact: true }).selectOption("b.sh");
      await expectText(region("Source"), "B=35");
      await button("Logs").click();
      await expectText(region("Logs"), "Build compiled all Check checked all");
      await button("Transcript").click();
      await expectText(region("Transcript"), "Reply Lower @team's <b>costs</b>");
      await region("Transcript").getByText("Prompt", { exact: true }).press("Enter");
      await expectText(region("Transcript"), "A=50");
      await page.keyboard.press("s");
      await expectText(panel.getByRole("table"), "cost lower is better 90");
    }

    const markdown = await renderMarkdownReport(createClient(), "repository");
    expect(markdown).toContain("**improved**: cost 90 → 55, gain 35");
    expect(markdown).toContain("````text\nLower the cost.\n```\n# Fixes #1\n````");
    expect(markdown).toContain("- `a.sh:1`: cost 30 better\n- `b.sh:2`: cost 5 better");
    expect(markdown).toContain("- Lower `@team's` `<b>costs</b>`");
    expect(markdown).toMatch(/```diff\n.*-A=50\n\+A=20.*\+B=35\n```/s);
  });

  it("shows the failure beside the score if the winner throws on the held-out cases", async () => {
    const [gateCase] = assignCaseIds(createSplit(0, 2, 2)).gate.ids;
    const code = program(`cases.includes(${gateCase}) ? 0.8 : null.missing`);
    await service.run(await createRunRequest("throws", [formatResponse("Overfit", code)]));
    const { page, region } = await openRun("throws");
    await expectText(page.locator(".heading"), "worse");
    await expectText(region("Verdict"), "The result fails on held-out cases: TypeError");
    await expectText(region("Held-out score"), "fails TypeError");
    expect(await page.locator(".stats .good").count()).toBe(0);
  });

  it.each([
    ["large", "1234566", "1234560"],
    ["tiny", "2.5e-14", "1.46e-14"],
    ["close", "1", "0.9999999"],
  ])("tells %s values of a minimized metric apart", async (id, seed, best) => {
    const fields = { baseline_code: program(seed), scorecard: createRawScorecard({ score: "minimize" }) };
    await service.run(await createRunRequest(id, [formatResponse("Lower it", program(best))], fields));
    const { region } = await openRun(id);
    await expectText(region("Improvements"), `#1 Lower it ${best} #0 The seed ${seed}`);
    await expectText(region("Verdict"), `${seed} → ${best} lower is better`);
  });

  it("lists failures by their HTTP status and their message", async () => {
    const replies = [
      { status: 413 },
      { status: 422 },
      ...["x is not a function", "x is not iterable"].map((text) =>
        formatResponse("Fail", createFailingProgram(text)),
      ),
      formatResponse("Raise it", program(0.4)),
    ];
    await service.run(await createRunRequest("causes", replies));
    const { region } = await openRun("causes");
    await expectText(region("Failed"), "4 causes");
    for (const cause of ["HTTP 413", "HTTP 422", "Error: x is not a function", "Error: x is not iterable"])
      await expectText(region("Failures by cause"), cause);
  });

  it("lists the planner's ideas with their outcomes and cost", async () => {
    const respond = ({ prompt, index }) =>
      formatResponse("Try", program(prompt.includes("Keep results") ? 0.6 : `0.05 + 0 * ${index}`));
    const { llm: planner } = await startMockModel(["1. Unroll: Repeat the body.\n2. Cache: Keep results."]);
    const fields = { expansions: 16, planner: { ...planner, model: "thinker" }, options: { ideas: 2 } };
    await service.run(await createRunRequest("ideas", respond, fields));
    const { region, panel } = await openRun("ideas");
    await expectText(region("Ideas"), "Unroll no gain Cache improved");
    await expectText(region("Cost by model"), "thinker planning");
    await region("Ideas").getByText("Unroll").click();
    await region("Ideas").getByRole("link").nth(1).click();
    await expectText(panel, "Idea Unroll");
  });

  it("plots the Pareto front, whose points open by mouse and by keyboard", async () => {
    const replies = ["[12, 9]", "[20, 15]", "[8, 4]", "[5, 12]"].map((values) =>
      formatResponse("Move", program(values)),
    );
    const fields = {
      baseline_code: program("[10, 10]"),
      script:
        "export default ({ value }) => ({ valid: true, metrics: { quality: value()[0], size: value()[1] } });",
      scorecard: createRawScorecard({ quality: "maximize", size: "minimize" }, { aggregate: "pareto" }),
    };
    await service.run(await createRunRequest("front", replies, fields));
    const { region, panel, waitForNode } = await openRun("front");
    await expectText(region("Verdict"), "quality 10 → 12 higher is better");
    await expectText(region("Verdict"), "size 10 → 9 lower is better");
    await expectText(region("Pareto front"), "#2 20 15 trade-off #1 default 12 9 improved #3 8 4 trade-off");
    await region("Pareto front").getByRole("link", { name: "#2: quality 20, size 15" }).click();
    await waitForNode(2);
    await region("Pareto front").getByRole("link", { name: "#3: quality 8, size 4" }).press("Enter");
    await expectText(panel.getByRole("table"), "quality higher is better 8");
    expect(await renderMarkdownReport(createClient(), "front")).toContain(
      "- Node 3: trade-off: quality 10 → 8",
    );
  });

  it.each(["light", "dark"])("has a contrast of 4.5 in a diff, in the %s theme", async (colorScheme) => {
    const { page, region } = await openRunPage(`contrast-${colorScheme}`, "", { colorScheme });
    await region("Patch").locator("mark").first().waitFor();
    expect(await measureMinContrast(page.locator(".code :is(code, span, mark)"))).toBeGreaterThanOrEqual(4.5);
  });

  it("shows a tapped node in a sheet at 390 px, and a linked one at full width", async () => {
    const viewport = { width: 390, height: 800 };
    const { page, panel, region, button } = await openRunPage("narrow", "", { viewport, hasTouch: true });
    const isInViewport = async (locator) =>
      (await locator.boundingBox()).y < page.viewportSize().height * 0.8;
    await region("Improvements").getByText("Raise it", { exact: true }).tap();
    await expectText(panel, "Node #1");
    expect(await isInViewport(panel)).toBe(true);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(viewport.width);
    await button("Close").tap();
    await expect.poll(() => isInViewport(panel)).toBe(false);

    const wide = await openPage(`${service.url}/#/runs/narrow/nodes/1`, {
      viewport: { width: 1200, height: 500 },
    });
    await expect.poll(async () => (await wide.panel.boundingBox()).y).toBeLessThan(400);
  });

  it("loads a node that was opened during an outage", async () => {
    const { page, panel, waitForNode } = await openRunPage("offline");
    await waitForNode(4);
    await page.context().setOffline(true);
    await page.keyboard.press("s");
    await expectText(panel, "The connection to the service failed.");
    await page.context().setOffline(false);
    await expectText(panel, "It gave 0.1.");
    await expectText(panel, "return 0.1;");
    expect(await panel.getByRole("alert").count()).toBe(0);
  });
});

it("a live run shows a provider's pause until the provider answers", async () => {
  let isAvailable = false;
  const respond = () =>
    isAvailable ? formatResponse("Raise it", program(0.4)) : { status: 529, headers: { "retry-after": "1" } };
  const request = await createRunRequest("paused", respond, {
    expansions: 1,
    scorecard: createScriptScorecard(createSplit(0, 1, 0)),
  });
  const stream = service.run(request);
  const { page, region } = await openRun("paused");
  await expectText(page.locator(".pause"), "HTTP 529");
  isAvailable = true;
  await stream;
  await expectText(region("Verdict"), "improved");
  await expectText(region("Cost by model"), "proposals 15");
  await expect.poll(() => page.locator(".pause").count()).toBe(0);
});
