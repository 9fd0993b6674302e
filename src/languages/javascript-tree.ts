import { type AnyNode, type Function as FunctionNode, type Program, parse } from "acorn";
import { replaceRanges, type TextReplacement } from "../util/text.js";
import { compileToJavaScript } from "./compile.js";
import type { SourceLanguage } from "./registry.js";

/** `code` is `source` compiled to JavaScript. Throws a `SyntaxError`, or on deep nesting a `RangeError`. */
export function parseJavaScript(
  source: string,
  language: SourceLanguage,
): { code: string; program: Program } {
  const code = compileToJavaScript(source, language);
  const options = { ecmaVersion: "latest", locations: true } as const;
  try {
    return { code, program: parse(code, { ...options, sourceType: "module" }) };
  } catch {
    return { code, program: parse(code, { ...options, sourceType: "commonjs" }) };
  }
}

export function getChildNodes(node: AnyNode): AnyNode[] {
  return Object.values(node)
    .flat()
    .filter((child) => typeof child?.type === "string");
}

export function isFunctionNode(node: AnyNode): node is AnyNode & FunctionNode {
  return node.type.includes("Function");
}

/** Empties every outermost function. Returns undefined if `source` does not parse or has no function. */
export function stubFunctionBodies(
  source: string,
  language: SourceLanguage,
  returnValue?: number,
): string | undefined {
  try {
    const { code, program } = parseJavaScript(source, language);
    const replacements = collectReplacements(program, returnValue);
    return replacements.length > 0 ? replaceRanges(code, replacements) : undefined;
  } catch (error) {
    // A RangeError is a stack overflow from deep nesting.
    if (error instanceof SyntaxError || error instanceof RangeError) return undefined;
    throw error;
  }
}

function collectReplacements(node: AnyNode, returnValue: number | undefined): TextReplacement[] {
  const collect = (child: AnyNode): TextReplacement[] => collectReplacements(child, returnValue);
  // An immediately invoked function only wraps top-level code, as in a TypeScript enum.
  if (node.type === "CallExpression" && isFunctionNode(node.callee)) {
    return [node.callee.body, ...node.arguments].flatMap(collect);
  }
  // A constructor has no return value, and that of a subclass must call super().
  if (node.type === "MethodDefinition" && node.kind === "constructor") return [];
  if (isFunctionNode(node)) {
    const { start, end, type } = node.body;
    const block = returnValue === undefined ? "{}" : `{ return ${returnValue}; }`;
    return [{ start, end, text: type === "BlockStatement" ? block : String(returnValue ?? "void 0") }];
  }
  return getChildNodes(node).flatMap(collect);
}
