"""For the capability scan: lists what candidate.py refers to, by full name, with aliases resolved.

The source is parsed, never run. `?.name` is an attribute of a value whose origin is unknown, and `*` one
whose name is computed. A call's arguments are given where they are literals, as text, and are otherwise null.
"""

from __future__ import annotations

import ast
import builtins
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BUILTINS = {*dir(builtins), "__builtins__"}
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# `node = node.next` would otherwise produce unboundedly many names.
MAX_ORIGINS = 20


class ReferenceCollector:
    def __init__(self, module: ast.Module) -> None:
        self.references: list[dict[str, Any]] = []
        # What each name may refer to, in any scope.
        self.aliases: dict[str, set[str]] = {}
        self.star_imports: list[str] = []
        # The values of aliases that are followed to their uses.
        self.resolved_values: set[ast.AST] = set()
        nodes = list(ast.walk(module))
        for node in nodes:
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                self.record_import(node)
        self.bound = collect_names(nodes, ast.Store) | {arg.arg for arg in nodes if isinstance(arg, ast.arg)}
        self.record_aliases(nodes)
        deleted = collect_names(nodes, ast.Del)
        shadowed: set[str] = set()
        # At module level, a name shadows a builtin only after a statement that always binds it.
        for statement in module.body:
            if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
                self.visit(statement, shadowed, {statement.name} - deleted)
            else:
                self.visit(statement, shadowed)
            shadowed |= get_bound_names(statement) - deleted

    def record_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                name, top = alias.name, alias.name.split(".")[0]
                self.aliases.setdefault(alias.asname or top, set()).add(name if alias.asname else top)
            else:
                source = f"?.{node.module or ''}".rstrip(".") if node.level else str(node.module)
                name = f"{source}.{alias.name}"
                self.aliases.setdefault(alias.asname or alias.name, set()).add(name)
                if alias.name == "*":
                    self.star_imports.append(source)
            self.references.append({"name": name, "line": node.lineno, "use": "import"})

    def record_aliases(self, nodes: list[ast.AST]) -> None:
        """A plain `a = b.c`, outside a class, whose attributes could be reached by other names."""
        members = {item for node in nodes if isinstance(node, ast.ClassDef) for item in walk_scope(node.body)}
        pairs = [
            (node.targets[0].id, node.value)
            for node in nodes
            if isinstance(node, ast.Assign) and len(node.targets) == 1 and node not in members
            if isinstance(node.targets[0], ast.Name)
        ]
        for _ in range(3):
            for name, value in pairs:
                origins = self.aliases.setdefault(name, set())
                origins.update(sorted(self.resolve_origins(value, self.bound))[: MAX_ORIGINS - len(origins)])
        for name, value in pairs:
            if self.resolve_origins(value, set()) <= self.aliases[name]:
                self.resolved_values.add(value)

    def resolve_origins(self, node: ast.AST, shadowed: set[str]) -> set[str]:
        if isinstance(node, ast.Name):
            builtin = ["builtins"] if node.id in BUILTINS else []
            outer = [] if node.id in shadowed else [*builtin, *self.star_imports]
            return self.aliases.get(node.id, set()) | {f"{module}.{node.id}" for module in outer}
        if not (attribute := parse_attribute(node)):
            return set()
        return {f"{base}.{attribute[1]}" for base in self.resolve_origins(attribute[0], shadowed)}

    def visit(self, node: ast.AST, shadowed: set[str], function_names: set[str] | None = None) -> None:
        """`shadowed` holds the program's names that shadow builtins at `node`."""
        if isinstance(node, FUNCTIONS):
            body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
            scope = list(walk_scope(body))
            outer = {name for item in scope if isinstance(item, ast.Global) for name in item.names}
            local = {arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg)}
            local |= collect_names(scope, ast.Store) | {
                item.name for item in scope if isinstance(item, DEFINITIONS)
            }
            inner = ((shadowed | local) - outer) | (function_names or set())
            for child in ast.iter_child_nodes(node):
                self.visit(child, inner if child in body else shadowed)
        elif isinstance(node, COMPREHENSIONS):
            self.visit(node.generators[0].iter, shadowed)
            targets = [part for item in node.generators for part in ast.walk(item.target)]
            for child in [*ast.iter_child_nodes(node), *ast.iter_child_nodes(node.generators[0])]:
                if child is not node.generators[0] and child is not node.generators[0].iter:
                    self.visit(child, shadowed | collect_names(targets, ast.Store))
        elif isinstance(node, (ast.Name, ast.Attribute)) or parse_attribute(node):
            if not isinstance(node, ast.Name) or isinstance(node.ctx, ast.Load):
                self.record_reference(
                    node, shadowed, {"use": "alias" if node in self.resolved_values else "value"}
                )
        elif isinstance(node, ast.Call):
            has_star_args = any(isinstance(arg, ast.Starred) for arg in node.args)
            keywords = {item.arg or "*": format_literal(item.value) for item in node.keywords}
            call = {"args": [format_literal(arg) for arg in node.args], "keywords": keywords}
            use = {"use": "value"} if has_star_args or "*" in keywords else {"use": "call", **call}
            self.record_reference(node.func, shadowed, use)
            for child in [*node.args, *node.keywords]:
                self.visit(child, shadowed)
        else:
            for child in ast.iter_child_nodes(node):
                self.visit(child, shadowed)

    def record_reference(self, node: Any, shadowed: set[str], use: dict[str, Any]) -> None:
        """Records a whole chain of attributes, and visits what it starts from."""
        base: ast.AST = node
        path: list[str] = []
        while attribute := parse_attribute(base):
            for argument in base.args[1:] if isinstance(base, ast.Call) else []:
                self.visit(argument, shadowed)
            base = attribute[0]
            path.insert(0, attribute[1])
        if not isinstance(base, ast.Name):
            self.visit(base, shadowed)
        names = self.resolve_origins(node, shadowed) or ({".".join(["?", *path])} if path else set())
        self.references += [{"name": name, "line": node.lineno, **use} for name in sorted(names)]


def parse_attribute(node: ast.AST) -> tuple[ast.expr, str] | None:
    """The value and the name in `value.name`, or in `getattr(value, "name")`."""
    if isinstance(node, ast.Attribute):
        return node.value, node.attr
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name) or len(node.args) < 2:
        return None
    if node.func.id != "getattr" or isinstance(node.args[0], ast.Starred):
        return None
    return node.args[0], format_literal(node.args[1]) or "*"


def format_literal(node: ast.AST) -> str | None:
    return str(node.value)[:200] if isinstance(node, ast.Constant) else None


def walk_scope(body: list[Any]) -> Iterator[ast.AST]:
    """These nodes and all below them, without entering another scope."""
    for node in body:
        yield node
        if not isinstance(node, (*FUNCTIONS, *COMPREHENSIONS, ast.ClassDef)):
            yield from walk_scope(list(ast.iter_child_nodes(node)))


def collect_names(nodes: list[ast.AST], context: type[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def get_bound_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return {alias.asname or alias.name.split(".")[0] for alias in statement.names}
    if isinstance(statement, ast.Assign):
        return collect_names(list(walk_scope(statement.targets)), ast.Store)
    return set()


if __name__ == "__main__":
    try:
        result: object = ReferenceCollector(ast.parse(Path("candidate.py").read_bytes())).references
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        result = {"line": getattr(error, "lineno", None), "what": type(error).__name__}
    Path(os.environ["RESULT"]).write_text(json.dumps(result))
