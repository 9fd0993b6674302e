import { parseMarker } from "./regions.js";

const TOKEN = /"""|'''|["'`]|\\.|\/\*|\*\/|\/\/|--|[#!]/g;
const MULTILINE_DELIMITERS = ['"""', "'''", "`", "*/"];

/**
 * Returns `lines` without their comments; a comment line becomes empty. String literals and EVOLVE-BLOCK markers are
 * kept. `comment` is the line comment prefix, and "//" implies block comments too.
 */
export function stripComments(lines: string[], comment: string | undefined): string[] {
  if (!comment) return lines;
  /** The token that ends the current string or block comment. */
  let closer: string | undefined;
  return lines.map((line) => {
    if (!MULTILINE_DELIMITERS.includes(closer!)) closer = undefined;
    if (parseMarker(line)) return line;
    let [code, offset] = ["", 0];
    for (const { 0: token, index } of line.matchAll(TOKEN)) {
      if (closer) {
        if (token !== closer) continue;
        if (closer === "*/") offset = index + token.length;
        closer = undefined;
      } else if (token === comment && !/\S/.test(line[index - 1] ?? "")) {
        return (code + line.slice(offset, index)).trimEnd();
      } else if (token === "/*" && comment === "//") {
        code += line.slice(offset, index);
        closer = "*/";
      } else if (/^["'`]/.test(token)) {
        closer = token;
      }
    }
    return closer === "*/" ? code.trimEnd() : code + line.slice(offset);
  });
}
