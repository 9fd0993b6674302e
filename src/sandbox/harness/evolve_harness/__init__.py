"""The part of the Python sandbox that runs inside bubblewrap. `docs/security.md` explains its layers."""

import builtins
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

_original_exec_module = SourceFileLoader.exec_module
_builtins = dict(vars(builtins))


def _exec_module(self: SourceFileLoader, module: ModuleType) -> None:
    if self.name.startswith(__name__):
        # Harness modules use a private copy of the built-ins, which a candidate's patches do not affect.
        vars(module)["__builtins__"] = _builtins
    # Dataclasses and pickle look a module up by name, which scripts that load it by path forget to set.
    sys.modules.setdefault(self.name, module)
    _original_exec_module(self, module)
    if self.name == "multiprocessing.context":
        # Python 3.14 defaults to forkserver, whose workers inherit neither the random state, the guard nor
        # modules loaded by path. Unlike `set_start_method`, this leaves a script free to select a method.
        module._default_context._default_context = module._default_context.get_context("fork")


SourceFileLoader.exec_module = _exec_module  # type: ignore[method-assign, assignment]
