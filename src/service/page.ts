import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { PACKAGE_ROOT } from "../util/paths.js";

const ICON = encodeURIComponent(
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><path d="M2 13h4V8h4V3h4" fill="none" stroke="#12a37f" stroke-width="2.5" stroke-linecap="round" stroke-linejoin="round"/></svg>',
);

/** Renders the dashboard's HTML document, for the server and for reports. */
export function renderPage(head: string, body: string): string {
  return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>evolve</title>
<link rel="icon" href="data:image/svg+xml,${ICON}">
${head}
</head>
<body>
<noscript>The dashboard needs JavaScript.</noscript>
<div id="app"></div>
${body}
</body>
</html>
`;
}

/** With Trusted Types and no policy, the browser parses no string as HTML. */
export function buildContentSecurityPolicy(script: string, style: string): string {
  return [
    "default-src 'none'",
    `script-src ${script}`,
    `style-src ${style}`,
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ].join("; ");
}

export function readDashboardAsset(extension: "js" | "css"): Promise<string> {
  return readFile(join(PACKAGE_ROOT, `dist/dashboard/dashboard.${extension}`), "utf8");
}
