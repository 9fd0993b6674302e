"""Exceptions as plain data, in both directions."""

from __future__ import annotations

import sys
import traceback
from typing import Any

from .plain_data import SCALAR_TYPES

Lineage = list[tuple[str, str]]
_classes: dict[tuple[str, type], type[BaseException]] = {}


def describe_class(cls: type) -> Lineage:
    """The module and the name of each exception class that `cls` inherits from, the most general first."""
    return [
        (base.__module__, base.__name__) for base in reversed(cls.__mro__) if issubclass(base, BaseException)
    ]


def describe_error(error: BaseException) -> tuple[Lineage, tuple[Any, ...], str]:
    arguments = error.args
    if isinstance(error, OSError) and error.filename:
        arguments = (*arguments, str(error.filename))
    is_plain = SCALAR_TYPES.issuperset(map(type, arguments))
    return describe_class(type(error)), arguments if is_plain else (str(error),), str(error)


def list_frames(error: BaseException) -> list[tuple[str, int, str]]:
    """Without the frames of the harness and of the import system."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return [
        (code.co_filename, line, code.co_name)
        for code, line in frames
        if not code.co_filename.startswith(("/harness/", "<frozen "))
    ]


def build_class(lineage: Lineage) -> type[BaseException]:
    """Uses the classes that this process has loaded, and creates empty ones for the rest."""
    cls = BaseException
    for module, name in lineage:
        known = getattr(sys.modules.get(module), "__dict__", {}).get(name) if module != "__main__" else None
        if isinstance(known, type) and issubclass(known, BaseException):
            cls = known
        else:
            cls = _classes.setdefault((name, cls), type(name, (cls,), {"__module__": module}))
    return cls


def build_error(lineage: Lineage, arguments: tuple[Any, ...], message: str) -> BaseException:
    cls, text = build_class(lineage), str(message)
    if cls.__module__ != "builtins":
        # Its constructor may need other arguments, and its `__str__` their attributes.
        namespace = {
            "__module__": cls.__module__,
            "__init__": BaseException.__init__,
            "__str__": lambda _: text,
        }
        cls = type(cls.__name__, (cls,), namespace)
    try:
        return cls(*arguments)
    except TypeError:
        return Exception(f"{cls.__name__}: {text}")
