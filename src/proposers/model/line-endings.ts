import { diffArrays } from "diff";

/** The text that a prompt shows and that edits apply to: no byte order mark, and LF line endings. */
export function toPlainText(source: string): string {
  return source.replace(/^\uFEFF/, "").replaceAll("\r\n", "\n");
}

/** Gives `text`, an edited `toPlainText(original)`, the byte order mark and the line endings of `original`. */
export function restoreLineEndings(original: string, text: string): string {
  const byteOrderMark = original.startsWith("\uFEFF") ? "\uFEFF" : "";
  if (!original.includes("\r\n")) return byteOrderMark + text;
  const endings = original.match(/\r?\n/g)!;
  if (!endings.includes("\n")) return byteOrderMark + text.replaceAll("\n", "\r\n");

  // With mixed endings, an unchanged line keeps its own, and a new line takes that of the line before it.
  const lines: string[] = [];
  let index = 0;
  for (const { value, added, removed } of diffArrays(toPlainText(original).split("\n"), text.split("\n"))) {
    for (const line of value) {
      if (!added) index++;
      if (!removed) lines.push(line + (endings[Math.max(index - 1, 0)] ?? endings.at(-1)!));
    }
  }
  return byteOrderMark + lines.join("").replace(/\r?\n$/, "");
}
