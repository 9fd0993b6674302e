import { existsSync, globSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { listPages, readPage, removeCodeBlocks } from "./pages.js";

const SOURCE_GLOBS = [
  "{src,scripts,bench,docker,examples,skills,test,.github}/**/*.{ts,tsx,mjs,cjs,py,sh,md,yaml,yml}",
  "{Dockerfile,docker-compose.yml}",
];

/** The anchors that GitHub generates for the headings of a page. */
function listAnchors(path) {
  return [...removeCodeBlocks(readPage(path)).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, "")
      .replaceAll(" ", "-"),
  );
}

function hasTarget(path, anchor) {
  return existsSync(join(PACKAGE_ROOT, path)) && (!anchor || listAnchors(path).includes(anchor));
}

test("every relative link in the manual has its file and heading", () => {
  const pages = [...listPages(), "CHANGELOG.md", ...globSync("vendor/**/README.md", { cwd: PACKAGE_ROOT })];
  const links = pages.flatMap((page) =>
    [...removeCodeBlocks(readPage(page)).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].map(
      ([, path, anchor]) => ({ page, path: path ? join(dirname(page), path) : page, anchor }),
    ),
  );
  expect(links.length).toBeGreaterThan(100);
  expect(links.filter(({ path, anchor }) => !hasTarget(path, anchor))).toEqual([]);
});

test("every page and heading that a message or a comment names exists", () => {
  const files = globSync(SOURCE_GLOBS, { cwd: PACKAGE_ROOT, exclude: ["test/vectors/**"] });
  const links = files.flatMap((file) =>
    [...readPage(file).matchAll(/(?<![\w/])(docs\/[\w-]+\.md)(?:#([\w-]+))?/g)].map(([, path, anchor]) => ({
      file,
      path,
      anchor,
    })),
  );
  expect(links.length).toBeGreaterThan(10);
  expect(links.filter(({ path, anchor }) => !hasTarget(path, anchor))).toEqual([]);
});

test("the README links to every page", () => {
  const readme = readPage("README.md");
  expect(listPages().filter((page) => page !== "README.md" && !readme.includes(`(${page})`))).toEqual([]);
});
