import type { CompiledDialect } from "./registry.js";

/** The dialects' string and character literals. In Rust, a quote that starts none of these starts a lifetime. */
const QUOTED: Record<CompiledDialect, RegExp> = {
  c: /(?:u8|[uUL])?R"(?<delimiter>[^\s()\\]{0,16})\([\s\S]*?\)\k<delimiter>"|"(?:[^"\\\n]|\\\r?[\s\S])*"|'(?:[^'\\\n]|\\.)+'/,
  rust: /[bc]?r(?<hashes>#*)"[\s\S]*?"\k<hashes>|"(?:[^"\\]|\\[\s\S])*"|'(?:[^'\\\n]|[\ud800-\udbff].|\\.[^'\n]{0,8})'/,
  go: /`[^`]*`|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)+'/,
  java: /"""(?:[^\\]|\\[\s\S])*?"""|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)+'/,
};
/** Includes any suffix. A C++ digit separator is a quote. */
const NUMBER = /\.?\d(?:[eEpP][+-]\d|'(?=\w)|\.(?!\.)|\w)*/;
/** `1..2`, `1.max(2)` and the second index of `pair.0.1` are not floats. */
const RUST_NUMBER = /(?<=[^.]\.)\d+|\d[\d_]*(?:\.(?![.A-Za-z_])[\d_]*)?(?:[eE][+-]?\d)?\w*/;
/** A directive other than `#define` has no runtime value. */
const DIRECTIVE = /#[ \t]*(?!define\b)[a-z](?:\\\r?\n|.)*/;
const OTHER = /[\w$\u0080-\uffff]+|\+\+|--|\.\.[.=]?|=>|\S/;

const PATTERNS = Object.fromEntries(
  Object.entries(QUOTED).map(([dialect, quoted]) => {
    const parts = [/\/\/.*|\/\*/, quoted, dialect === "rust" ? RUST_NUMBER : NUMBER, OTHER];
    if (dialect === "c") parts.unshift(DIRECTIVE);
    return [dialect, joinPatterns(...parts)];
  }),
);

export function joinPatterns(...patterns: RegExp[]): RegExp {
  return new RegExp(patterns.map(({ source }) => source).join("|"), "g");
}

/** Tokenizes C, C++, Rust, Go or Java, without comments, directives, attributes and Rust's test items. */
export function tokenizeCompiledSource(
  code: string,
  dialect: CompiledDialect,
): { text: string; start: number }[] {
  const tokens: { text: string; start: number }[] = [];
  const pattern = PATTERNS[dialect]!;
  pattern.lastIndex = 0;
  for (let match = pattern.exec(code); match; match = pattern.exec(code)) {
    const [text] = match;
    if (text === "/*") pattern.lastIndex = findCommentEnd(code, pattern.lastIndex, dialect === "rust");
    else if (!/^(?:\/\/|#.)/.test(text)) tokens.push({ text, start: match.index });
  }
  return dialect === "rust" ? dropAttributes(tokens) : tokens;
}

function findCommentEnd(code: string, offset: number, allowsNesting: boolean): number {
  const delimiter = allowsNesting ? /\/\*|\*\//g : /\*\//g;
  delimiter.lastIndex = offset;
  for (let depth = 1; depth > 0;) {
    const match = delimiter.exec(code);
    if (!match) return code.length;
    depth += match[0] === "/*" ? 1 : -1;
  }
  return delimiter.lastIndex;
}

/** Drops each `#[...]`, and the item after `#[test]` or `#[cfg(test)]`. */
function dropAttributes<Token extends { text: string }>(tokens: Token[]): Token[] {
  /** Returns the index after the first of `closers` that is outside all brackets. */
  const findEnd = (start: number, closers: string[]): number => {
    let depth = 0;
    for (let index = start; index < tokens.length; index++) {
      const { text } = tokens[index]!;
      depth += Number("([{".includes(text)) - Number(")]}".includes(text));
      if (depth <= 0 && closers.includes(text)) return index + 1;
    }
    return tokens.length;
  };
  const kept: Token[] = [];
  for (let index = 0; index < tokens.length;) {
    if (tokens[index]!.text !== "#" || !["[", "!"].includes(tokens[index + 1]?.text ?? "")) {
      kept.push(tokens[index++]!);
      continue;
    }
    const end = findEnd(index, ["]"]);
    const attribute = tokens.slice(index, end).map(({ text }) => text);
    index = ["#[test]", "#[cfg(test)]"].includes(attribute.join("")) ? findEnd(end, ["}", ";"]) : end;
  }
  return kept;
}
