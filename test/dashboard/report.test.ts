import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";
import { describe, expect, it, onTestFinished } from "vitest";
import { readSettings } from "../../src/config/settings.js";
import { LocalService } from "../../src/service/local.js";
import { renderReport } from "../../src/service/report.js";
import { createTempDirectory } from "../support/service.js";
import { expectText, useBrowser } from "./browser.js";
import { createRunRequest, formatResponse, HTML_INJECTION_TEXT, program } from "./runs.js";

const openPage = useBrowser();

async function createService() {
  const directory = createTempDirectory();
  const service = new LocalService({ ...readSettings({ SCIENCE_AGENT_DATA_DIR: directory }), slots: 1 });
  onTestFinished(() => service[Symbol.asyncDispose]());
  return { service, file: join(directory, "report.html") };
}

async function createReport(request) {
  const { service, file } = await createService();
  const { id, batches } = service.search(request);
  for await (const _ of batches());
  const html = await renderReport(service, id);
  writeFileSync(file, html);
  return { html, url: pathToFileURL(file).href };
}

function decodeReport(html) {
  return JSON.parse(gunzipSync(Buffer.from(/<script id="report"[^>]*>([^<]*)/.exec(html)[1], "base64")));
}

describe("a report", () => {
  it("escapes invisible characters on the page, but not in a download", async () => {
    const code = `${program(0.5)}// a\u202Eb\n`;
    const { url } = await createReport(await createRunRequest("bidi", [formatResponse("Go\u2066up", code)]));
    const { page, panel, button } = await openPage(url);
    await expectText(panel, "// a<U+202E>b");
    await expectText(panel, "Go<U+2066>up");
    expect(await page.locator("#app").innerHTML()).not.toMatch(/[\u202E\u2066]/);
    const [download] = await Promise.all([page.waitForEvent("download"), button("Download").click()]);
    expect(readFileSync(await download.path(), "utf8")).toContain("// a\u202Eb");
  });

  it("is the dashboard in one file, where a closing script tag stays text", async () => {
    const code = `export const note = ${JSON.stringify(HTML_INJECTION_TEXT)};\n${program(0.5)}`;
    const { url, html } = await createReport(
      await createRunRequest("saved", [formatResponse(HTML_INJECTION_TEXT, code)]),
    );
    expect(html).not.toContain("onerror");
    expect(JSON.stringify(decodeReport(html))).not.toContain("model-token");
    const { page, panel, region, button, requests, waitForNode } = await openPage(url);
    await expectText(region("Held-out score"), "0.5 +0.4 seed 0.1");
    await expectText(panel.locator(".added").first(), JSON.stringify(HTML_INJECTION_TEXT));
    await expectText(region("Diagnostics"), HTML_INJECTION_TEXT);
    await panel.getByRole("link", { name: "#0" }).click();
    await waitForNode(0);
    await expectText(region("Source"), "return 0.1;");
    const [download] = await Promise.all([page.waitForEvent("download"), button("Download").click()]);
    expect(download.suggestedFilename()).toBe("saved-0.js");
    expect(requests).toEqual([url]);
  });

  it("includes the best node's lineage, and omits the lowest-scoring sources above the size limit", async () => {
    const padding = `// ${"x".repeat(150_000)}\n`;
    const scores = [0.9, ...Array.from({ length: 32 }, (_, index) => (50 - index) / 100)];
    const { url } = await createReport(
      await createRunRequest(
        "large",
        scores.map((score) => formatResponse("Pad", padding + program(score))),
      ),
    );
    const { page, panel } = await openPage(url);
    await expectText(panel.locator(".added").last(), "return 0.9;");
    await page.goto(`${url}#/runs/large/nodes/33`);
    await expectText(panel, "This source is omitted");
  });

  it("is a snapshot of a running run, and rejects a run that doesn't exist", async () => {
    const { service } = await createService();
    const respond = ({ index }) =>
      index === 0 ? formatResponse("Raise it", program(0.4)) : new Promise(() => {});
    await service.startRun(
      await createRunRequest("running", respond, { expansions: 3 }),
      new AbortController().signal,
    );
    await expect.poll(async () => (await service.get("running")).candidates, { timeout: 30_000 }).toBe(2);
    const { summary, sources } = decodeReport(await renderReport(service, "running"));
    expect([summary.status, Object.keys(sources).length]).toEqual(["running", 2]);
    await expect(renderReport(service, "absent")).rejects.toThrow("There is no run absent.");
  });
});
