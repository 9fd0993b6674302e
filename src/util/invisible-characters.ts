/**
 * Control and format characters (bidirectional controls among them), line separators and all that Unicode renders
 * as nothing. It excludes tabs, line endings, and the selector and the joiner inside an emoji.
 */
const INVISIBLE_CHARACTER =
  /(?![\t\n]|\r\n|(?<=\p{ExtPict})\uFE0F|(?<=[\p{ExtPict}\p{EMod}]\uFE0F?)\u200D\p{ExtPict})[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{DI}]/gu;

/** For display: replaces each invisible character with its code point, as in `<U+202E>`. */
export function escapeInvisibleCharacters(text: string): string {
  return text.replace(INVISIBLE_CHARACTER, (character) => `<U+${formatHex(character.codePointAt(0)!)}>`);
}

/** Replaces each invisible character of `json` with a JSON escape, so the parsed value is unchanged. */
export function escapeInvisibleJson(json: string): string {
  return json.replace(INVISIBLE_CHARACTER, (character) =>
    character.replace(/./gs, (codeUnit) => `\\u${formatHex(codeUnit.charCodeAt(0))}`),
  );
}

function formatHex(code: number): string {
  return code.toString(16).toUpperCase().padStart(4, "0");
}
