import type { Browser } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished, vi } from "vitest";
import { launchBrowser } from "./launch.js";

/** Chromium logs this for failures that tests cause on purpose: an error response, or a stopped service. */
const FAILED_REQUEST_PATTERN = /^Failed to load resource/;

/** One browser for the file. A page fails its test on any script error, CSP violation or cross-origin request. */
export function useBrowser() {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser.close());

  return async (url, options = {}) => {
    const context = await browser.newContext({ viewport: { width: 1440, height: 1100 }, ...options });
    const page = await context.newPage();
    page.setDefaultTimeout(30_000);
    const [pageErrors, requests] = [[], []];
    page.on("pageerror", (error) => pageErrors.push(error.stack));
    page.on("dialog", (dialog) => pageErrors.push(`dialog: ${dialog.message()}`));
    page.on("console", (message) => {
      if (message.type() === "error" && !FAILED_REQUEST_PATTERN.test(message.text()))
        pageErrors.push(message.text());
    });
    page.on("request", (request) => requests.push(request.url()));
    onTestFinished(async () => {
      await context.close();
      expect(pageErrors).toEqual([]);
      const baseUrl = url.startsWith("file:") ? url.split("#")[0] : `${new URL(url).origin}/`;
      expect(requests.filter((request) => !request.startsWith(baseUrl))).toEqual([]);
    });
    await page.goto(url);
    const region = (name) => page.getByRole("region", { name, exact: true });
    const panel = page.getByRole("complementary", { name: "Node" });
    const button = (name) => page.getByRole("button", { name, exact: true });
    const waitForNode = (index) =>
      panel.getByRole("heading", { name: `Node #${index}`, exact: true }).waitFor();
    /** The cards of a finished run load separately, and each moves the elements below it. */
    const waitForResultCards = async () => {
      for (const locator of [region("Task"), page.locator(".patch .added"), panel.locator(".added")])
        await locator.first().waitFor();
    };
    return { waitForResultCards, page, requests, pageErrors, region, panel, button, waitForNode };
  };
}

/** Waits until the element's text, with its white space collapsed, contains `text`. */
export function expectText(locator, text) {
  const read = async () => (await locator.innerText()).replace(/\s+/g, " ");
  return expect.poll(read, { timeout: 30_000 }).toContain(text);
}

/** Waits until every canvas has been drawn on, which happens some frames after its render. */
export async function captureCanvases(locator) {
  const canvases = locator.locator("canvas");
  const areDrawn = (elements) =>
    elements.length > 0 &&
    elements.every((canvas) => {
      const { width, height } = canvas;
      const blank = Object.assign(document.createElement("canvas"), { width, height });
      return canvas.toDataURL() !== blank.toDataURL();
    });
  await vi.waitUntil(() => canvases.evaluateAll(areDrawn), { timeout: 30_000 });
  return canvases.evaluateAll((elements) => elements.map((canvas) => canvas.toDataURL()));
}

/** The lowest WCAG contrast ratio between the text of the located elements and their backgrounds. */
export function measureMinContrast(locator) {
  return locator.evaluateAll((elements) => {
    const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const computeLuminance = (colors) => {
      for (const color of colors) {
        context.fillStyle = color;
        context.fillRect(0, 0, 1, 1);
      }
      const [red, green, blue] = [...context.getImageData(0, 0, 1, 1).data].map((byte) =>
        byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4,
      );
      return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const ratios = elements.map((element) => {
      const backgrounds = [];
      for (let node = element; node; node = node.parentElement)
        backgrounds.unshift(getComputedStyle(node).backgroundColor);
      const ratio = computeLuminance(backgrounds) / computeLuminance([getComputedStyle(element).color]);
      return Math.max(ratio, 1 / ratio);
    });
    return ratios.length > 0 ? Math.min(...ratios) : 0;
  });
}
