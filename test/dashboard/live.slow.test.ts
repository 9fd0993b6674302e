import { describe, expect, it, onTestFinished } from "vitest";
import { readSettings } from "../../src/config/settings.js";
import { startServer } from "../../src/http/server.js";
import { getFreePort } from "../support/redis.js";
import { createHttpClient, createTempDirectory, readStream, useService } from "../support/service.js";
import { expectText, useBrowser } from "./browser.js";
import { createGatedRequest, createStubRequest } from "./runs.js";

const openPage = useBrowser();

describe("a live run", () => {
  const service = useService({ token: undefined });

  it("appears in the list, is followed through a reload, and stops from its page", async () => {
    const { page, region, button, waitForNode } = await openPage(service.url);
    await expectText(page.getByRole("main"), "No runs yet");
    const { request, allowCalls } = await createGatedRequest("live");
    const stream = service.run(request);
    await page.getByRole("link", { name: "live" }).click();
    await waitForNode(0);
    allowCalls(2);
    await expectText(region("Expansions"), "2 / 9");
    await waitForNode(2);
    await page.reload();
    await expectText(region("Expansions"), "2 / 9");
    allowCalls(3);
    await expectText(region("Tree"), "4 nodes");
    await expectText(region("Held-out score"), "measured when the run ends");

    await button("Stop live").click();
    expect((await stream).finished.status).toBe("stopped");
    await expectText(page.locator(".heading"), "stopped");
    await expectText(region("Held-out score"), "not measured");
  });

  it("stops from the list, where it is sorted above finished runs", async () => {
    const { request } = await createGatedRequest("listed");
    const response = await service.post("/runs", request);
    await service.run(createStubRequest("past", 6));
    const { page, button } = await openPage(service.url);
    const rows = page.locator("tbody tr");
    await expectText(rows.first(), "listed running PUCT 0 / 9");
    await expectText(rows.nth(1), "past succeeded Dry run 6 / 6");
    await button("Stop listed").click();
    // The expansion in flight is left for a resume, instead of becoming a failed node.
    expect(await readStream(response)).toMatchObject({ nodes: [], finished: { status: "stopped" } });
    await expectText(rows.filter({ hasText: "listed" }), "stopped");
  });

  it("shows an error while the service is down, and continues when the run is resumed", async () => {
    const settings = {
      ...readSettings({ SCIENCE_AGENT_DATA_DIR: createTempDirectory() }),
      port: await getFreePort(),
      slots: 1,
    };
    let server = await startServer(settings);
    onTestFinished(() => server.close());
    const client = createHttpClient(server.url);
    const { request, allowCalls } = await createGatedRequest("outage");
    const stream = client.run(request);
    const { page, region } = await openPage(`${server.url}/#/runs/outage`);
    allowCalls(2);
    await expectText(region("Expansions"), "2 / 9");
    await server.close();
    await expectText(page.getByRole("alert"), "The connection to the service failed.");

    server = await startServer(settings);
    const resumed = client.run({
      ...request,
      resume_from_sequence: (await stream).records.length,
    });
    await expectText(page.locator(".heading"), "running");
    await page.getByRole("alert").waitFor({ state: "detached" });
    allowCalls(100);
    const { finished } = await resumed;
    await expectText(page.locator(".heading"), "succeeded");
    await expectText(region("Tree"), `${finished.candidates} nodes`);
  });
});

describe("a service with a token", () => {
  const service = useService();

  it("asks for it once, rejects a wrong one, and puts it in no URL", async () => {
    await service.run(createStubRequest("guarded", 6));
    const { page, requests, waitForNode } = await openPage(`${service.url}/#/runs/guarded/nodes/3`);
    const enter = async (token) => {
      await page.getByLabel("Token").fill(token);
      await page.keyboard.press("Enter");
    };
    await enter("wrong-token");
    await expectText(page.getByRole("main"), "The service rejected that token.");
    await enter(service.settings.token);
    await waitForNode(3);
    await page.reload();
    await expectText(page.locator(".panel .added"), "stub candidate 3");
    expect([page.url(), ...requests].join()).not.toContain("-token");
    expect(await page.evaluate(() => JSON.stringify(localStorage) + document.cookie)).toBe("{}");
  });
});
