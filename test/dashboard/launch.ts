import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const DISABLED_FEATURES = [
  // Each starts a renderer process for every context: together they cost more CPU time than the page.
  "WebUIOmniboxPopup",
  "WebUIOmniboxAimPopup",
  "SpareRendererForSitePerProcess",
  // --disable-features replaces Playwright's list. These keep its control of rendering and background requests.
  "AimEnabled",
  "DestroyProfileOnBrowserClose",
  "HttpsUpgrades",
  "LensOverlay",
  "MediaRouter",
  "NetworkTimeServiceQuerying",
  "OptimizationHints",
  "PaintHolding",
  "PreconnectToSearch",
];

export function launchBrowser() {
  const executablePath =
    process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--disable-quic", `--disable-features=${DISABLED_FEATURES}`],
  });
}
