import { createRequire } from "node:module";
import type { Identifier, Literal, Pattern, Token } from "acorn";
import { replaceRanges } from "../../util/text.js";

const require = createRequire(import.meta.url);
const PARSER_OPTIONS = { ecmaVersion: "latest", sourceType: "module" } as const;
const DEFAULT_VARIABLE = "$defaultExport$";

/**
 * Rewrites the ES module `source` as the body of a strict function that returns its exports, with the same line
 * numbers. Imports are dropped, since linking the module rejects them.
 */
export function toFunctionBody(source: string): string {
  // Loaded on first use, since only stateless jobs need it.
  const { parse, tokenizer } = require("acorn") as typeof import("acorn");
  const tokens: Token[] = [];
  // Collecting tokens makes parsing much slower, and only `import.meta` needs them.
  const { body } = parse(source, {
    ...PARSER_OPTIONS,
    onToken: source.includes("import") ? tokens : undefined,
  });
  const edits: [start: number, end: number, text: string][] = [];
  const variableByExport = new Map<string, string>();

  for (const node of body) {
    if (node.type === "ExportDefaultDeclaration") {
      const { declaration } = node;
      const name =
        /^(Function|Class)Declaration$/.test(declaration.type) && "id" in declaration && declaration.id?.name;
      const [, defaultKeyword] = tokenizer(source.slice(node.start), PARSER_OPTIONS);
      edits.push(
        [node.start, node.start + defaultKeyword!.end, name ? ";" : `;const ${DEFAULT_VARIABLE} =`],
        [node.end, node.end, ";"],
      );
      variableByExport.set("default", name || DEFAULT_VARIABLE);
    } else if (node.type === "ExportNamedDeclaration") {
      const { declaration, specifiers } = node;
      edits.push([node.start, declaration?.start ?? node.end, ";"]);
      const declarators =
        declaration?.type === "VariableDeclaration" ? declaration.declarations : [declaration];
      for (const name of declarators.flatMap((declarator) => listBoundNames(declarator?.id)))
        variableByExport.set(name, name);
      for (const { exported, local } of specifiers) variableByExport.set(getName(exported), getName(local));
    } else if (node.type === "ImportDeclaration" || node.type === "ExportAllDeclaration") {
      edits.push([node.start, node.end, ";"]);
    }
  }
  for (const [index, { type, start }] of tokens.entries()) {
    const isImportMeta = type.keyword === "import" && tokens[index + 1]?.type.label === ".";
    if (isImportMeta) edits.push([start, tokens[index + 2]!.end, "Object()"]);
  }

  const replacements = edits.map(([start, end, text]) => ({
    start,
    end,
    text: text + source.slice(start, end).replace(/[^\n]+/g, ""),
  }));
  const code = replaceRanges(source, replacements).replace(/^#!/, "//");
  const fields = [...variableByExport].map(([name, variable]) => `[${JSON.stringify(name)}]: ${variable}`);
  return `"use strict";${code}\n;return { ${fields.join(", ")} };`;
}

function listBoundNames(pattern: Pattern | null | undefined): string[] {
  switch (pattern?.type) {
    case "Identifier":
      return [pattern.name];
    case "ObjectPattern":
      return pattern.properties.flatMap((item) =>
        listBoundNames(item.type === "Property" ? item.value : item),
      );
    case "ArrayPattern":
      return pattern.elements.flatMap(listBoundNames);
    case "RestElement":
      return listBoundNames(pattern.argument);
    case "AssignmentPattern":
      return listBoundNames(pattern.left);
    default:
      return [];
  }
}

function getName(node: Identifier | Literal): string {
  return node.type === "Identifier" ? node.name : String(node.value);
}
