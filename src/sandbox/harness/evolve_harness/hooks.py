"""The guard's hooks for actions that raise no audit event: attribute access."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .guard import Guard

MAIN_SPEC = ModuleSpec("__main__", None)
# A patch to these could undo itself before the final check. Hot modules such as math are not wrapped.
MONITORED_MODULES = ("builtins", "json", "time", "os")


def install_hooks(guard: Guard) -> type[ModuleType]:
    """Returns the type to use for `__main__`."""

    # A new name, such as line_profiler's `builtins.profile`, replaces nothing.
    original_names = {module: set(vars(sys.modules[module])) for module in MONITORED_MODULES}

    def on_assignment(module: str, name: str, frame: FrameType | None) -> None:
        is_new = module in original_names and name not in original_names[module]
        if not is_new and guard.provenance.is_called_by_candidate(frame):
            guard.report_violation("attribute_replacement", f"{module}.{name}")

    def on_read(value: object, frame: FrameType | None) -> None:
        # Pickle looks a function up here when a candidate forwards one that it was passed.
        is_pickling = callable(value) and frame and {"dump", "dumps"} & {*frame.f_code.co_names}
        if not is_pickling and guard.provenance.is_called_by_candidate(frame):
            guard.report_violation("evaluator_variable_read")

    class MonitoredModule(ModuleType):
        def __setattr__(self, name: str, value: object) -> None:
            guard.run_handler(on_assignment, self.__name__, name)
            super().__setattr__(name, value)

    class MainModule(MonitoredModule):
        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            # Pickle looks classes up here when a candidate sends their instances to another process.
            if (name == "__dict__" or not name.startswith("__")) and not isinstance(value, type):
                guard.run_handler(on_read, value)
            return value

    for name in MONITORED_MODULES:
        sys.modules[name].__class__ = MonitoredModule
    return MainModule
