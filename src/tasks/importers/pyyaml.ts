import { type Document, LineCounter, parseDocument, type ScalarTag } from "yaml";

/** The YAML 1.1 forms of scalars that PyYAML reads, and YAML 1.2 takes for strings. */
const YAML_1_1_TAGS: ScalarTag[] = [
  {
    tag: "tag:yaml.org,2002:bool",
    default: true,
    test: /^(?:yes|no|on|off)$/i,
    resolve: (word) => /^(?:yes|on)$/i.test(word),
  },
  {
    tag: "tag:yaml.org,2002:int",
    default: true,
    test: /^[-+]?[1-9]\d*(?:_\d+)+$/,
    resolve: (digits) => Number(digits.replaceAll("_", "")),
  },
];
/** The parser's errors for a continuation line of a quoted scalar or a flow collection that is indented too little. */
const INDENTATION_ERROR = /^Missing closing .quote|must be sufficiently indented/;
const CONTINUATION_INDENT = " ".repeat(100);

/** Parses YAML that was written for PyYAML, which ignores the indentation inside quotes and brackets. */
export function parsePyYaml(text: string, path: string): unknown {
  const lineCounter = new LineCounter();
  let document = parseLeniently(text, lineCounter);
  const [originalError] = document.errors;
  for (let source = text; document.errors[0]; document = parseLeniently(source)) {
    const { message, pos } = document.errors[0];
    // The error is at the end of the line before the continuation line, or within the latter's indentation.
    const contentOffset = pos[0] + source.slice(pos[0]).search(/\S|$/);
    const lineOffset = source.lastIndexOf("\n", contentOffset) + 1;
    const isContinuation =
      INDENTATION_ERROR.test(message) &&
      contentOffset < source.length &&
      !source.startsWith(CONTINUATION_INDENT, lineOffset);
    if (!isContinuation)
      throw new Error(
        `${path}:${lineCounter.linePos(originalError!.pos[0]).line}: ${originalError!.message}`,
      );
    source = source.slice(0, lineOffset) + CONTINUATION_INDENT + source.slice(lineOffset);
  }
  return document.toJS();
}

function parseLeniently(text: string, lineCounter?: LineCounter): Document {
  const options = { lineCounter, prettyErrors: false, merge: true, uniqueKeys: false };
  return parseDocument(text, { ...options, customTags: YAML_1_1_TAGS });
}
