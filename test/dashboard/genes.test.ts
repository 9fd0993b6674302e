import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, it } from "vitest";
import { LocalService } from "../../src/service/local.js";
import { renderReport } from "../../src/service/report.js";
import { createTempDirectory, useService } from "../support/service.js";
import { expectText, useBrowser } from "./browser.js";
import { createFailingProgram, createRunRequest, formatResponse, program } from "./runs.js";

const openPage = useBrowser();
const service = useService({ token: undefined });

const MARKUP = '</script><img/src=x/onerror="alert(1)">';
const SCORES = [0.4, 0.3, null, 0.35, 0.6, 0.6, 0.05, 0.2, null, 0.8, 0.5, 0.7];
const REPLIES = SCORES.map((score, index) =>
  formatResponse("Try", `// ${index}\n${score === null ? createFailingProgram("No.") : program(score)}`),
);

describe("the genes of a run", () => {
  it("are counted against each child's parent, with escaped ids, in the page and in the report", async () => {
    const genes = [
      { id: MARKUP, category: "optimize", signals_match: ["improving"], strategy: ["Raise it."] },
    ];
    const options = { genes, strategy: "balanced", repair_attempts: 0 };
    const { nodes } = await service.run(await createRunRequest("genes", REPLIES, { options }));
    const getScore = (index) => (index === 0 ? 0.1 : (nodes[index - 1].score ?? 0));
    const expected = {};
    for (const id of new Set(nodes.flatMap(({ geneId }) => geneId ?? []))) {
      const uses = nodes.filter(({ geneId }) => geneId === id);
      const successes = uses.filter((node) => getScore(node.nodeIndex) > getScore(node.parentIndex));
      expected[id] = `${successes.length} of ${uses.length}`;
    }
    const marked = nodes.find(({ geneId }) => geneId === MARKUP);
    const file = join(createTempDirectory(), "report.html");
    writeFileSync(file, await renderReport(new LocalService(service.settings), "genes"));

    for (const baseUrl of [`${service.url}/`, pathToFileURL(file).href]) {
      const { page, region, panel, waitForNode } = await openPage(
        `${baseUrl}#/runs/genes/nodes/${marked.nodeIndex}`,
      );
      await expectText(region("Expansions"), "12 / 12");
      await expectText(panel, `Gene ${MARKUP} Signals ${marked.signals.join(", ")}`);
      const rows = await region("Genes")
        .locator("tbody tr")
        .evaluateAll((rows) => rows.map(({ cells }) => [...cells].map((cell) => cell.textContent)));
      expect(Object.fromEntries(rows)).toEqual(expected);
      const gains = rows.map((row) => Number(row[2]) || 0);
      expect(gains.reduce((sum, gain) => sum + gain)).toBeCloseTo(0.8 - 0.1);
      expect(gains).toEqual(gains.toSorted((a, b) => b - a));
      await region("Genes").getByRole("link", { name: "#10" }).click();
      await waitForNode(10);
      expect(await page.locator("#app img, #app script").count()).toBe(0);
    }
  });

  it("are not shown for a run that uses none", async () => {
    await service.run(await createRunRequest("plain", REPLIES.slice(0, 1), { options: { strategy: "off" } }));
    const { page, waitForNode } = await openPage(`${service.url}/#/runs/plain`);
    await waitForNode(1);
    expect(await page.getByRole("main").innerText()).not.toMatch(/gene|signal/i);
  });
});
