"""Helpers that a Python evaluator may import."""

from __future__ import annotations

import contextlib
import copy
import enum
import importlib
import importlib.util
import inspect
import io
import os
import pickle
import random
import re
import select
import signal
import sys
import time
import traceback
from collections import namedtuple
from functools import reduce
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, Callable, NoReturn, TypeVar

__all__ = ["CallFailed", "DeadlineExceeded", "call_with_deadline", "candidate_copy", "pristine"]

Value = TypeVar("Value")

# The constructors that a result may use. Unpickling calls them, so none may run the caller's code.
_SAFE_NAMES = {
    "builtins": "bytearray complex frozenset range set slice dict list tuple int float str bool bytes",
    "array": "array _array_reconstructor",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "types": "SimpleNamespace",
    __name__: "_create_named_tuple _return_value",
}
_LIBRARIES = ("numpy", "pandas", "scipy", "sklearn")
_SAFE_PATTERN = re.compile(r"reconstruct|unpickle|^_new_|_ctor$|^(scalar|_frombuffer|newObj)$")
# Imported now: once a candidate has run, an import could find a file that it created.
for _name in _SAFE_NAMES:
    importlib.import_module(_name)

# The evaluator is not on disk, so the harness stores its code here.
_main_code: CodeType | None = None


class DeadlineExceeded(TimeoutError):
    def __init__(self, target: str, timeout: float) -> None:
        super().__init__(f"{target} did not return within {timeout:g} s")
        self.target = target
        self.timeout = timeout


class CallFailed(RuntimeError):
    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__(message)
        self.traceback = traceback


def pristine(value: Value) -> Value:
    """Returns a deep copy of `value`, to keep private from the candidate or to pass to it."""
    return copy.deepcopy(value)


candidate_copy = pristine


def call_with_deadline(func: Callable[..., Any], /, *args: Any, timeout: float, **kwargs: Any) -> Any:
    """Calls a module-level function in a child process that re-imports its module.

    An instance of one of the candidate's own classes is returned as its data, without its methods.
    """
    target = f"{func.__module__}.{func.__qualname__}"
    if "<" in func.__qualname__:
        raise TypeError(f"call_with_deadline needs a module-level function, not {target}")
    path = _get_source_path(func)
    trusted = {"__main__", "__mp_main__", *_list_workspace_modules()}
    trusted.update([] if path.endswith("candidate.py") else [func.__module__])
    arguments, random_state = pickle.dumps((args, kwargs)), random.getstate()
    reader, writer = os.pipe()
    sys.stdout.flush()
    pid = os.fork()
    if pid == 0:
        # A fork reseeds `random` from the system, which would make the score nondeterministic.
        random.setstate(random_state)
        _run_child(func, path, arguments, trusted, writer)
    os.close(writer)
    try:
        payload = _receive_payload(reader, pid, time.monotonic() + timeout)
    finally:
        os.close(reader)
        os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        status = os.waitpid(pid, 0)[1]
    if payload is None:
        raise DeadlineExceeded(target, timeout)
    if not payload:
        raise CallFailed(f"{target} ended its process with status {os.waitstatus_to_exitcode(status)}")
    try:
        value, error, trace = _DataUnpickler(payload, trusted).load()
    except Exception as load_error:
        raise CallFailed(f"{target} must return plain data: {load_error}") from None
    if error:
        raise CallFailed(f"{target} raised {error}", str(trace))
    return value


def _get_source_path(func: Callable[..., Any]) -> str:
    """A module that was loaded by its path need not be in `sys.modules`."""
    scope = getattr(inspect.unwrap(func), "__globals__", {})
    return getattr(sys.modules.get(func.__module__), "__file__", None) or str(scope.get("__file__", ""))


def _run_child(
    func: Callable[..., Any], path: str, arguments: bytes, trusted: set[str], pipe: int
) -> NoReturn:
    try:
        os.setpgid(0, 0)
        try:
            module = _reimport_module(func.__module__, path)
            function: Any = reduce(getattr, func.__qualname__.split("."), module)
            args, kwargs = pickle.loads(arguments)
            buffer = io.BytesIO()
            _DataPickler(buffer, trusted).dump((function(*args, **kwargs), None, None))
            payload = buffer.getvalue()
        except BaseException as error:
            payload = pickle.dumps((None, f"{type(error).__name__}: {error}", traceback.format_exc()))
        sys.stdout.flush()
        with open(pipe, "wb") as file:
            file.writelines((len(payload).to_bytes(8, "little"), payload))
    finally:
        os._exit(0)


def _reimport_module(name: str, path: str) -> ModuleType:
    if name == "__main__":
        main = sys.modules["__mp_main__"] = sys.modules[name]
        # A script with no main guard can't be run again, so its existing function is called.
        if _main_code and "__main__" in _main_code.co_consts:
            sys.modules.pop("candidate", None)
            vars(main)["__name__"] = "__mp_main__"
            exec(_main_code, vars(main))
        return main
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or path.startswith((sys.prefix, sys.base_prefix)):
        return importlib.import_module(name)
    sys.modules.pop("candidate", None)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _receive_payload(reader: int, pid: int, deadline: float) -> bytes | None:
    """Returns the child's payload: empty if it exited without one, and None at `deadline`."""
    received = bytearray()
    while len(received) < 8 + int.from_bytes(received[:8], "little"):
        remaining_seconds = deadline - time.monotonic()
        if remaining_seconds <= 0:
            return None
        # The pipe alone does not show that the child has exited, since its children may keep it open.
        has_exited = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if select.select([reader], [], [], min(remaining_seconds, 0.05))[0]:
            received += (chunk := os.read(reader, 2**16))
            if not chunk:
                return b""
        elif has_exited:
            return b""
    return bytes(memoryview(received)[8:])


def _list_workspace_modules() -> list[str]:
    """The loaded ones. Their files are read-only, so their classes belong to the evaluator."""
    files = {name: vars(module).get("__file__") for name, module in list(sys.modules.items()) if module}
    local = {name: file for name, file in files.items() if str(file).startswith(("/tmp/work/", "/inputs/"))}
    return [name for name, file in local.items() if os.path.realpath(str(file)).startswith("/inputs/")]


def _is_safe(module: str, name: str, target: object, trusted: set[str]) -> bool:
    in_library = module.partition(".")[0] in _LIBRARIES
    if isinstance(target, type) and (
        target.__module__ in trusted or in_library and target.__module__ == module
    ):
        return True
    return name in _SAFE_NAMES.get(module, "").split() or (in_library and bool(_SAFE_PATTERN.search(name)))


def _return_value(value: Value) -> Value:
    return value


def _create_named_tuple(fields: list[str], values: list[Any]) -> Any:
    return namedtuple("Result", fields, rename=True)(*values)


class _DataPickler(pickle.Pickler):
    """In the child: converts the candidate's objects to types that `_DataUnpickler` accepts."""

    def __init__(self, file: io.BytesIO, trusted: set[str]) -> None:
        super().__init__(file)
        self.trusted = trusted

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if callable(value) or _is_safe(cls.__module__, cls.__name__, cls, self.trusted):
            return NotImplemented
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return _create_named_tuple, (list(value._fields), list(value))
        if isinstance(value, enum.Enum):
            return _return_value, (value.value,)
        for base in (list, tuple, dict, set, frozenset, str, int, float):
            if isinstance(value, base) and cls.__module__ != "builtins":
                return base, (base(value),)  # type: ignore[arg-type]
        if hasattr(value, "__dataclass_fields__"):
            return SimpleNamespace, (), {name: getattr(value, name) for name in value.__dataclass_fields__}
        if cls.__bases__ == (object,) and hasattr(value, "__dict__"):
            return SimpleNamespace, (), vars(value)
        return NotImplemented


class _DataUnpickler(pickle.Unpickler):
    """In the evaluator's process: builds data, and imports nothing."""

    def __init__(self, payload: bytes, trusted: set[str]) -> None:
        super().__init__(io.BytesIO(payload))
        self.trusted = trusted

    def find_class(self, module: str, name: str) -> Any:
        loaded = sys.modules.get("__main__" if module == "__mp_main__" else module)
        target = vars(loaded).get(name) if loaded else None
        if target is None or not _is_safe(module, name, target, self.trusted):
            raise pickle.UnpicklingError(f"its result refers to {module}.{name}")
        return target
