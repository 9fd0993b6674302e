import type { AnyNode, Program } from "acorn";
import { getChildNodes, isFunctionNode } from "../../languages/javascript-tree.js";
import type { ExternalReference } from "./rules.js";

/** Lists the external references of `program` by qualified name, with aliases resolved. */
export function findReferences(program: Program): ExternalReference[] {
  const references: ExternalReference[] = [];
  const addReference = (
    node: AnyNode,
    name: string | undefined,
    use: ExternalReference["use"],
    details?: object,
  ): void => {
    if (name) references.push({ name, line: node.loc!.start.line, use, ...details });
  };

  /** Records a member chain as one reference, and visits its subexpressions. */
  const visitChain = (
    node: AnyNode,
    scope: LexicalScope,
    use: ExternalReference["use"],
    details?: object,
  ): void => {
    let [base, path] = [node, ""];
    while (base.type === "MemberExpression" || base.type === "ChainExpression") {
      if (base.type === "MemberExpression") path = `.${getPropertyKey(base.property, base.computed)}${path}`;
      if (base.type === "MemberExpression" && base.computed) visit(base.property, scope);
      base = base.type === "MemberExpression" ? base.object : base.expression;
    }
    const name = resolveName(node, scope);
    const isOwnClass = base.type === "ThisExpression" && /^\.constructor(?!.*\.constructor)/.test(path);
    addReference(node, name ?? (path && !isOwnClass ? `?${path}` : undefined), use, details);
    if (base.type === "Identifier") return;
    for (const child of name ? getChildNodes(base).filter((child) => !resolveName(child, scope)) : [base])
      visit(child, scope);
  };

  /** Visits a pattern's defaults and keys, and records the members that it destructures from `source`. */
  const visitPattern = (node: AnyNode, scope: LexicalScope, source = "?"): void => {
    if (node.type === "Identifier") addReference(node, source, "alias");
    else if (node.type === "MemberExpression") visit(node, scope);
    else if (node.type === "AssignmentPattern") {
      visitPattern(node.left, scope, source);
      visit(node.right, scope);
    } else if (node.type === "Property") {
      if (node.computed) visit(node.key, scope);
      visitPattern(node.value, scope, `${source}.${getPropertyKey(node.key, node.computed)}`);
    } else {
      if (node.type !== "ObjectPattern") addReference(node, source, "value");
      for (const child of getChildNodes(node))
        visitPattern(child, scope, node.type === "ObjectPattern" ? source : "?");
    }
  };

  const visit = (node: AnyNode, outer: LexicalScope): void => {
    const scope = resolveScope(node, outer);
    if (isFunctionNode(node)) {
      for (const parameter of node.params) visitPattern(parameter, scope);
      visit(node.body, scope);
    } else if (resolveName(node, scope) || node.type === "MemberExpression") visitChain(node, scope, "value");
    else if (node.type === "CallExpression" || node.type === "NewExpression") {
      const hasSpread = node.arguments.some(({ type }) => type === "SpreadElement");
      visitChain(node.callee, scope, hasSpread ? "value" : "call", {
        args: node.arguments.map(evaluateStringLiteral),
      });
      for (const argument of node.arguments) visit(argument, scope);
    } else if (node.type === "VariableDeclaration") {
      for (const { id, init } of node.declarations) {
        // A `var` may be used outside its block, where the alias is not tracked.
        if (init) visitChain(init, scope, node.kind !== "var" || scope.isVarScope ? "alias" : "value");
        visitPattern(id, scope, (init && resolveName(init, scope)) || "?");
      }
    } else if (node.type === "ObjectPattern" || node.type === "ArrayPattern") visitPattern(node, scope);
    else if ("source" in node && node.source) {
      const module = `module:${evaluateStringLiteral(node.source)}`;
      addReference(node, module, node.type === "ImportDeclaration" ? "import" : "value");
    } else for (const child of getEvaluatedChildren(node)) visit(child, scope);
  };

  visit(program, { bindings: new Map() });
  return references;
}

/** The children of `node`, excluding labels, property keys and names that are only compared. */
function getEvaluatedChildren(node: AnyNode): AnyNode[] {
  const fields = node as {
    key?: AnyNode;
    label?: AnyNode;
    computed?: boolean;
    operator?: string;
    exported?: AnyNode;
  };
  const isComparison = /^(typeof|instanceof|[=!]==?)$/.test(fields.operator ?? "");
  return getChildNodes(node).filter((child) => {
    if (isComparison && isDottedName(child)) return false;
    const isShorthand = "value" in node && node.value === child;
    return (
      isShorthand ||
      (child !== fields.label && child !== fields.exported && (fields.computed || child !== fields.key))
    );
  });
}

function isDottedName(node: AnyNode): boolean {
  return (
    node.type === "Identifier" ||
    (node.type === "MemberExpression" && !node.computed && isDottedName(node.object))
  );
}

/** Returns the qualified name of a variable's value, or undefined if the value is not external. */
type NameResolver = () => string | undefined;

interface LexicalScope {
  bindings: Map<string, NameResolver>;
  parent?: LexicalScope;
  /** True for a program or a function body. */
  isVarScope?: boolean;
  isFunction?: boolean;
}

const BLOCK_TYPE_PATTERN =
  /^(Program|BlockStatement|StaticBlock|For(In|Of)?Statement|CatchClause|ClassExpression|SwitchCase)$/;
const resolveUnknown: NameResolver = () => undefined;

/** A global is `global.name`, and an import `module:specifier.name`. */
function resolveName(node: AnyNode, scope: LexicalScope): string | undefined {
  switch (node.type) {
    case "Identifier":
      // A local `require` is assumed to come from createRequire.
      for (
        let owner: LexicalScope | undefined = scope;
        owner && node.name !== "require";
        owner = owner.parent
      ) {
        if (owner.bindings.has(node.name)) return owner.bindings.get(node.name)!();
      }
      return `global.${node.name}`;
    case "MemberExpression": {
      const object = resolveName(node.object, scope);
      return object && `${object}.${getPropertyKey(node.property, node.computed)}`;
    }
    case "ChainExpression":
      return resolveName(node.expression, scope);
    case "AwaitExpression":
      return node.argument.type === "ImportExpression" ? resolveName(node.argument, scope) : undefined;
    case "ImportExpression":
      return `module:${evaluateStringLiteral(node.source) ?? "*"}`;
    case "CallExpression": {
      const isRequire = node.callee.type === "Identifier" && node.callee.name === "require";
      return isRequire && node.arguments[0]
        ? `module:${evaluateStringLiteral(node.arguments[0]) ?? "*"}`
        : undefined;
    }
    default:
      return undefined;
  }
}

function getPropertyKey(key: AnyNode, computed: boolean): string {
  return !computed && "name" in key ? key.name : (evaluateStringLiteral(key) ?? "*");
}

/** The value of a string literal or a concatenation of literals; null for any other expression. */
function evaluateStringLiteral(node: AnyNode): string | null {
  if (node.type === "Literal") return typeof node.value === "string" ? node.value : null;
  if (node.type === "TemplateLiteral")
    return node.expressions.length > 0 ? null : node.quasis[0]!.value.cooked!;
  if (node.type !== "BinaryExpression" || node.operator !== "+") return null;
  const [left, right] = [evaluateStringLiteral(node.left), evaluateStringLiteral(node.right)];
  return left === null || right === null ? null : left + right;
}

/** Returns the scope that `node` creates, or `outer` if it creates none. */
function resolveScope(node: AnyNode, outer: LexicalScope): LexicalScope {
  if (!isFunctionNode(node) && !BLOCK_TYPE_PATTERN.test(node.type)) return outer;
  const isVarScope = node.type === "Program" || (node.type === "BlockStatement" && outer.isFunction);
  const scope: LexicalScope = {
    bindings: new Map(),
    parent: outer,
    isVarScope,
    isFunction: isFunctionNode(node),
  };
  const declaration = node as { id?: AnyNode | null; param?: AnyNode | null; params?: AnyNode[] };
  for (const pattern of [declaration.id, declaration.param, ...(declaration.params ?? [])])
    if (pattern) bindPattern(pattern, resolveUnknown, scope);
  for (const child of getChildNodes(node)) declareBindings(child, scope);
  return scope;
}

function declareBindings(node: AnyNode, scope: LexicalScope): void {
  if ("declaration" in node && node.declaration) declareBindings(node.declaration, scope);
  else if (node.type === "FunctionDeclaration" || node.type === "ClassDeclaration") {
    if (node.id) bindPattern(node.id, resolveUnknown, scope);
  } else if (node.type === "VariableDeclaration") {
    for (const { id, init } of node.declarations)
      bindPattern(id, init ? memoizeResolver(() => resolveName(init, scope)) : resolveUnknown, scope);
  } else if (node.type === "ImportDeclaration") {
    for (const specifier of node.specifiers) {
      const member =
        specifier.type === "ImportSpecifier" ? `.${getPropertyKey(specifier.imported, false)}` : "";
      bindPattern(specifier.local, () => `module:${node.source.value}${member}`, scope);
    }
  }
}

function bindPattern(pattern: AnyNode, resolver: NameResolver, scope: LexicalScope): void {
  if (pattern.type === "Identifier") {
    // A var may be declared again.
    const previous = scope.bindings.get(pattern.name);
    scope.bindings.set(pattern.name, previous ? () => mergeNames(previous(), resolver()) : resolver);
  } else if (pattern.type === "AssignmentPattern") bindPattern(pattern.left, resolver, scope);
  else if (pattern.type === "Property") {
    bindPattern(
      pattern.value,
      () => resolver()?.concat(".", getPropertyKey(pattern.key, pattern.computed)),
      scope,
    );
  } else
    for (const child of getChildNodes(pattern))
      bindPattern(child, pattern.type === "ObjectPattern" ? resolver : resolveUnknown, scope);
}

function mergeNames(first: string | undefined, second: string | undefined): string | undefined {
  return first && second && first !== second ? "global.*" : (first ?? second);
}

/** A recursive definition, such as `var node = node.next`, resolves to undefined. */
function memoizeResolver(resolver: NameResolver): NameResolver {
  let cached: { name?: string } | undefined;
  return () => {
    if (cached) return cached.name;
    cached = {};
    cached.name = resolver();
    return cached.name;
  };
}
