"""Detects replaced functions in the modules that an evaluator relies on."""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

MONITORED_MODULES = ("builtins", "json", "json.encoder", "json.decoder", "time", "math", "random", "os", "io")
# Ordinary programs replace functions in these modules.
EXCLUDED_MODULES = ("sys", "warnings", "threading")

HEAP_TYPE = 1 << 9
_WatchCallback = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, *[ctypes.c_void_p] * 3)


class Snapshot:
    """Taken once, in the fork server."""

    def __init__(self, modules: list[str]) -> None:
        names = {*MONITORED_MODULES, *modules}.intersection(sys.modules).difference(EXCLUDED_MODULES)
        self.namespaces = {
            id(current): (label, current, dict(current), owner)
            for name in sorted(names)
            for label, current, owner in list_namespaces(sys.modules[name])
        }
        # Comparing a dict copies every page that its entries lie on, so only these are compared.
        self.dirty_ids = set(self.namespaces)
        if sys.version_info >= (3, 12):
            self.watch_dicts()

    def watch_dicts(self) -> None:
        """Marks a module's or class's dict as dirty only once the interpreter reports a change to it."""
        api, dirty_ids = ctypes.pythonapi, self.dirty_ids

        def on_change(_event: int, dict_id: int, _key: int, _value: int) -> int:
            dirty_ids.add(dict_id)
            return 0

        self.callback = _WatchCallback(on_change)
        watcher_id = api.PyDict_AddWatcher(self.callback)
        for dict_id, (_, current, _, owner) in self.namespaces.items():
            # An instance's attributes can be stored without a notification.
            if isinstance(owner, (ModuleType, type)):
                api.PyDict_Watch(watcher_id, ctypes.py_object(current))
                dirty_ids.remove(dict_id)

    def find_replacements(self) -> list[str]:
        return [
            f"{label}.{name}"
            for label, current, saved, owner in map(self.namespaces.__getitem__, sorted(self.dirty_ids))
            for name in find_replaced_names(current, saved, owner)
        ]


def find_replaced_names(current: dict[str, Any], saved: dict[str, Any], owner: object) -> Iterator[str]:
    for name, value in saved.items():
        if current.get(name) is not value and is_executable(value):
            yield name
    if not isinstance(owner, ModuleType):
        inherited = owner.__mro__[1:] if isinstance(owner, type) else type(owner).__mro__
        for name in current.keys() - saved.keys():
            if not name.startswith("__") and any(is_executable(vars(base).get(name)) for base in inherited):
                yield name


def is_executable(value: object) -> bool:
    return callable(value) or isinstance(value, (property, classmethod, staticmethod, ModuleType))


def list_namespaces(module: ModuleType) -> Iterator[tuple[str, dict[str, Any], object]]:
    name = module.__name__
    yield name, vars(module), module
    package = name.partition(".")[0]
    for key, value in list(vars(module).items()):
        if isinstance(value, type):
            if value.__flags__ & HEAP_TYPE and str(value.__module__).partition(".")[0] == package:
                yield f"{name}.{key}", gc.get_referents(vars(value))[0], value
        elif key in ("_default_encoder", "_default_decoder"):
            yield f"{name}.{key}", vars(value), value
