"""For the probe: writes candidate.py with every top-level function and method returning a constant.

The source is parsed, never run. The result is empty if it doesn't parse or has no function.
"""

from __future__ import annotations

import ast
import os
from pathlib import Path


class FunctionStubber(ast.NodeTransformer):
    has_function = False

    def __init__(self, value: int | None) -> None:
        self.value = value

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        self.has_function = True
        # A docstring may hold doctests, which should fail rather than vanish.
        docstring = node.body[:1] if ast.get_docstring(node) is not None else []
        node.body = [*docstring, ast.Return(ast.Constant(self.value))]
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self.has_function = True
        node.body = ast.Constant(self.value)
        return node


def stub_function_bodies(source: bytes, value: int | None) -> str:
    stubber = FunctionStubber(value)
    try:
        code = ast.unparse(stubber.visit(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""
    return f"{code}\n" if stubber.has_function else ""


if __name__ == "__main__":
    constant = os.environ.get("RETURN_VALUE")
    stubbed = stub_function_bodies(Path("candidate.py").read_bytes(), int(constant) if constant else None)
    Path(os.environ["RESULT"]).write_bytes(stubbed.encode())
