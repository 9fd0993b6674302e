import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { PACKAGE_ROOT } from "../../src/util/paths.js";

const CODE_BLOCK = /^ *```(\w*)\n(.*?)^ *```$/gms;

export const listPages = () => ["README.md", ...globSync("docs/*.md", { cwd: PACKAGE_ROOT }).sort()];

export const readPage = (path) => readFileSync(join(PACKAGE_ROOT, path), "utf8");

export const removeCodeBlocks = (text) => text.replace(CODE_BLOCK, "");

export function listCodeBlocks(text, languages) {
  return [...text.matchAll(CODE_BLOCK)]
    .filter(([, language]) => languages.includes(language))
    .map(([, language, code]) => ({ language, code }));
}

/** The commands of a page's `sh` and `console` blocks. In the latter, the lines after a command are its expected output. */
export function listCommands(text) {
  return listCodeBlocks(text, ["sh", "console"]).flatMap(({ language, code }) => {
    const joined = code.replaceAll(/\\\n\s*/g, "");
    return joined
      .split(language === "sh" ? "\n" : /^\$ /m)
      .filter((step) => /^\s*[^\s#]/.test(step))
      .map((step) => {
        const [line, ...expectedLines] = step.trim().split("\n");
        return { command: line.replace(/\s+# .*/, ""), expectedLines };
      });
  });
}
