"""Runs pytest in the evaluation's own process, under the guard. See docs/security.md#test-suites."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from evolve_harness.guard import Guard

pytest = importlib.import_module("pytest")
rewrite = importlib.import_module("_pytest.assertion.rewrite")

# The user's arguments follow and override these. Plugins that the tests import load before pytest starts.
DEFAULT_ARGS = ["--tb=short", "-W", "ignore::pytest.PytestAssertRewriteWarning"]
SPAWN_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
LAUNCHER_MODULES = ("/subprocess.py", "/os.py", "<frozen os>")


def run_pytest(
    args: list[str],
    path: str,
    clear_report: Callable[[], None],
    read_report: Callable[[], bytes],
    guard: Guard,
) -> bytes:
    """`clear_report` is called just before pytest writes its report to `path`, `read_report` just after."""
    reports = [b""]

    class Plugin:
        @pytest.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_configure(self, config: Any) -> None:
            # A score needs the outcome of every test.
            vars(config.option).update(xmlpath=path, maxfail=0, continue_on_collection_errors=True)

        @pytest.hookimpl(hookwrapper=True, trylast=True)  # type: ignore[untyped-decorator]
        def pytest_sessionfinish(self) -> Iterator[None]:
            clear_report()
            yield
            reports.append(read_report())

    install_rules(guard)
    pytest.main([*DEFAULT_ARGS, *args], plugins=[Plugin()])
    return reports[-1]


def install_rules(guard: Guard) -> None:
    monitor_frozen_modules(guard)
    monitor_runner(guard)
    monitor_subprocesses(guard)


def monitor_frozen_modules(guard: Guard) -> None:
    """A test module that is loaded can be read, or changed, without opening its file."""
    on_exec = guard.handlers["exec"]

    def on_module_access(kind: str, module: ModuleType, frame: FrameType | None) -> None:
        if guard.provenance.is_called_by_candidate(frame):
            guard.report_violation(kind, get_frozen_name(vars(module)["__file__"]) or "")

    class MonitoredModule(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            if name == "__dict__" or not name.startswith("__"):
                guard.run_handler(on_module_access, "file_read", self)
            return value

        def __setattr__(self, name: str, value: object) -> None:
            guard.run_handler(on_module_access, "module_change", self)
            super().__setattr__(name, value)

    def get_frozen_name(path: str) -> str | None:
        assert guard.files
        return guard.files.get_protected_name(guard.files.resolve_monitored_path(path) or "")

    def monitor_new_module(event: str, args: tuple[Any, ...], frame: FrameType | None) -> None:
        on_exec(event, args, frame)
        # A module is registered just before its code runs.
        module = next(reversed(sys.modules.values()))
        path = getattr(args[0], "co_filename", None)
        is_module_code = path and type(module) is ModuleType and vars(module).get("__file__") == path
        if is_module_code and get_frozen_name(str(path)):
            module.__class__ = MonitoredModule

    guard.handlers["exec"] = monitor_new_module


def monitor_runner(guard: Guard) -> None:
    """pytest's import hook, in `sys.meta_path`, holds its configuration and its list of tests."""

    def on_runner_access(frame: FrameType | None) -> None:
        if guard.provenance.is_called_by_candidate(frame):
            guard.report_violation("test_runner_access")

    def read_attribute(self: object, name: str) -> Any:
        if name in ("config", "session", "__dict__"):
            guard.run_handler(on_runner_access)
        return object.__getattribute__(self, name)

    rewrite.AssertionRewritingHook.__getattribute__ = read_attribute


def monitor_subprocesses(guard: Guard) -> None:
    """The guard cannot monitor a subprocess. Those that libraries start are allowed."""
    previous_handlers = dict(guard.handlers)

    def on_spawn(event: str, args: tuple[Any, ...], frame: FrameType | None) -> None:
        if event in previous_handlers:
            previous_handlers[event](event, args, frame)
        while frame and frame.f_code.co_filename.endswith(LAUNCHER_MODULES):
            frame = frame.f_back
        if guard.provenance.is_candidate(frame):
            guard.report_violation("process_spawn")

    guard.handlers.update(dict.fromkeys(SPAWN_EVENTS, on_spawn))
