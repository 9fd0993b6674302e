"""Replaces the candidate's source with a stub wherever the evaluator compiles it. The file keeps its text."""

# No `__future__` import: `compile` would apply it to the evaluator's sources.
import ast
import builtins
import functools
import json
import os
import re
import sys
import traceback
from types import FunctionType
from typing import Any, Callable, NoReturn

from . import clock
from .proxy import CallableHandle, Handle, Program
from .settings import INPUTS_DIR, SCRIPT_PATH, SETTINGS_PATH, WORK_DIR, Settings, log_observation

STUB_SOURCE = f"__import__('sys').modules['{__name__}'].load_candidate(globals(), locals())"
TOP_LEVEL_DEFINITION = re.compile(r"^(?:async )?(def \w+\(|class \w+[(:])", re.MULTILINE)

_compile, _exec, _eval = compile, exec, eval
load_candidate: Callable[[dict[str, Any], dict[str, Any]], None]


class Loader:
    def __init__(self, settings: Settings, on_exit: Callable[[int], NoReturn], is_subprocess: bool) -> None:
        self.settings, self.on_exit, self.is_subprocess = settings, on_exit, is_subprocess
        self.text = normalize_source(settings["source"])
        self.definitions = set(TOP_LEVEL_DEFINITION.findall(self.text))
        # The `id` of each namespace in which the evaluator's own code has called `exec`.
        self.evaluator_scopes = {id(vars(sys.modules["__main__"]))}

    def install_hooks(self) -> None:
        def compile_source(
            source: Any, filename: Any, mode: str, flags: int = 0, *args: Any, **kwargs: Any
        ) -> Any:
            result = _compile(source, filename, mode, flags, *args, **kwargs)
            if flags & ast.PyCF_ONLY_AST or not self.is_candidate(source, os.fsdecode(filename), mode):
                return result
            return _compile(STUB_SOURCE, "<frozen candidate>", "exec")

        def wrap_runner(run: Callable[..., Any], mode: str) -> Callable[..., Any]:
            def run_source(source: Any, /, globals: Any = None, locals: Any = None, **kwargs: Any) -> Any:
                caller = sys._getframe(1)
                if globals is None:
                    globals, locals = caller.f_globals, caller.f_locals if locals is None else locals
                if globals is caller.f_globals:
                    self.evaluator_scopes.add(id(globals))
                if isinstance(source, (str, bytes, bytearray)):
                    text = source.lstrip() if mode == "eval" else source
                    source = compile_source(text, "<string>", mode, 0, True)
                return run(source, globals, locals, **kwargs)

            return run_source

        globals()["load_candidate"] = self.load_candidate
        vars(builtins).update(
            compile=compile_source, exec=wrap_runner(_exec, "exec"), eval=wrap_runner(_eval, "eval")
        )
        clock.install_clocks()

    def is_candidate(self, source: Any, filename: str, mode: str) -> bool:
        """Raises ImportError if `source` is a changed copy of the candidate, which no stub can replace."""
        is_tree = isinstance(source, ast.AST)
        text = normalize_source(ast.unparse(source) if is_tree else source)
        contains_candidate = self.text in text or any(definition in text for definition in self.definitions)
        if not contains_candidate or is_evaluator_file(filename, text):
            return False
        if mode == "exec" and text == (ast.unparse(ast.parse(self.text)).strip() if is_tree else self.text):
            return True
        log_observation("shared_execution")
        raise ImportError("the evaluator compiles the candidate's source in a changed form")

    def load_candidate(self, global_scope: dict[str, Any], scope: dict[str, Any]) -> None:
        """Fills `scope` as running the candidate's source would."""
        is_main = global_scope.get("__name__") == "__main__"
        program = Program(self.settings, global_scope, self.on_exit, has_stdio=is_main and self.is_subprocess)
        is_own_scope = id(global_scope) not in self.evaluator_scopes
        program.members = {} if is_own_scope else None
        program.predefined = program.list_assignments()
        program.workers[None], names = program.start_worker()
        module = Handle(program, (), "module")
        # A name of the candidate must not hide one that the evaluator uses.
        reserved = {*vars(builtins), *(() if is_own_scope else scope)}
        is_module = global_scope.get("__spec__") is not None and is_own_scope
        members = {}
        for name, handle in names.items():
            if name[:2] == "__" or (name in reserved and not is_own_scope):
                continue
            if isinstance(handle, CallableHandle) and f"def {name}(" in self.definitions:
                members[name] = self.create_function(program, name, handle)
            elif handle is not None or not is_module:
                members[name] = getattr(module, name) if handle is None else handle
        scope.update(members)
        if is_own_scope:
            program.members = {**program.predefined, **members}
        if is_module:
            # A variable is read on each access, since a call may change it.
            scope["__getattr__"] = lambda name: (
                getattr(module, name) if name[:2] != "__" else raise_missing(name)
            )
            reserved.update(name for name in vars(sys.modules["__main__"]))
            scope["__all__"] = [name for name in names if name[0] != "_" and name not in reserved]
            scope["__dir__"] = lambda: list({*scope, *names})

    def create_function(self, program: Program, name: str, handle: CallableHandle) -> FunctionType:
        """A real function, for which `inspect` gives the signature and the source of the candidate's."""

        def create_forwarder() -> Any:
            def call_candidate(*args: Any, **kwargs: Any) -> Any:
                return handle(*args, **kwargs)

            call_candidate.__name__ = call_candidate.__qualname__ = name
            call_candidate.__module__ = program.module_name
            return call_candidate

        function: Any = create_forwarder()
        program.handles_by_function[id(function)] = handle
        node = parse_functions(self.settings["source"]).get(name)
        if node:
            function.__doc__ = ast.get_docstring(node, clean=False)
            function.__wrapped__ = wrapped = create_forwarder()
            location = {"co_filename": self.settings["candidatePath"], "co_firstlineno": node.lineno}
            wrapped.__code__ = wrapped.__code__.replace(**location)
            if "inspect" in sys.modules:
                function.__signature__ = build_signature(node.args)
        return function  # type: ignore[no-any-return]


@functools.cache
def parse_functions(source: str) -> dict[str, ast.FunctionDef]:
    """The last top-level definition of each function name."""
    statements = ast.parse(source.encode("utf-8", "replace")).body
    return {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}


def raise_missing(name: str) -> NoReturn:
    raise AttributeError(name)


def build_signature(arguments: ast.arguments) -> Any:
    """Default values become None, since evaluating them would run the candidate's code."""
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    arguments.defaults = [ast.Constant(None) for _ in arguments.defaults]
    arguments.kw_defaults = [default and ast.Constant(None) for default in arguments.kw_defaults]
    return sys.modules["inspect"].signature(_eval(f"lambda {ast.unparse(arguments)}: None", {}))


def normalize_source(source: Any) -> str:
    text = source if isinstance(source, str) else bytes(source).decode("utf-8", "replace")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").strip()


def is_evaluator_file(filename: str, text: str) -> bool:
    """Whether `text` is that of a library or a workspace file, which may resemble the candidate."""
    path = os.path.realpath(filename)
    if filename == "<timeit-src>":
        return True
    if not os.path.isfile(path):
        return False
    if path.startswith("/tmp/") and path != SCRIPT_PATH:
        # An imported task has copies of its files, over which the evaluator may write the candidate.
        copy, path = path, INPUTS_DIR + path.removeprefix(WORK_DIR)
        if not os.path.isfile(path) or os.stat(path).st_mtime_ns != os.stat(copy).st_mtime_ns:
            return False
    with open(path, "rb") as file:
        return normalize_source(file.read()) == text


def exit_like_worker(exit_code: int) -> NoReturn:
    if exit_code < 0:
        os.kill(os.getpid(), -exit_code)
    os._exit(exit_code)


def install_in_subprocess() -> None:
    with open(SETTINGS_PATH, encoding="utf-8") as file:
        loader = Loader(json.load(file), exit_like_worker, is_subprocess=True)
    loader.install_hooks()
    # The interpreter compiles its main script without calling `compile`.
    script = sys.argv[0]
    if not os.path.isfile(script):
        return
    exit_code: object = 0
    try:
        with open(script, "rb") as source:
            if not loader.is_candidate(source.read(), script, "exec"):
                return
        Program(loader.settings, {"__name__": "__main__"}, exit_like_worker, has_stdio=True).start_worker()
    except SystemExit as error:
        exit_code = error.code or 0
    except BaseException:
        traceback.print_exc()
        exit_code = 1
    os._exit(exit_code if isinstance(exit_code, int) else 1)
