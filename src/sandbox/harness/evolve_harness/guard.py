"""Monitors a candidate that shares its process with a test suite.

This is best effort: bubblewrap protects the host, and the guard protects the score. A violation ends the
evaluation immediately, unless the seed, which is trusted, caused the same one.
"""

from __future__ import annotations

import builtins
import os
import sys
from _thread import get_ident
from sys import _getframe
from traceback import walk_tb
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, Callable

from . import equality, hooks, linux
from .files import FileMonitor, read_regular_file
from .integrity import Snapshot
from .job import Job
from .provenance import CANDIDATE, Provenance
from .report import Report

STACK, HEAP, TRACING = "stack_inspection", "heap_search", "tracing"
VIOLATION_BY_EVENT = {
    **dict.fromkeys(("sys._getframe", "sys._current_frames"), STACK),
    **dict.fromkeys(("gc.get_objects", "gc.get_referrers", "gc.get_referents"), HEAP),
    **dict.fromkeys(("sys.settrace", "sys.setprofile", "sys.addaudithook"), TRACING),
    "sys.monitoring.register_callback": TRACING,
}
VIOLATION_BY_NAME = {
    **dict.fromkeys(("tb_frame", "gi_frame"), STACK),
    **dict.fromkeys(("__globals__", "__closure__", "cell_contents"), "function_inspection"),
    **dict.fromkeys(("pythonapi", "py_object"), "memory_access"),
}
# A candidate may use its own frames, and a caller's name or line, but not a caller's variables or source.
CALLER_FRAME_NAMES = ("f_back", "getouterframes", "getattr")
FRAME_CONTENT_NAMES = ("f_globals", "f_locals", "f_builtins", "co_consts", "getargvalues", "code_context")
# A forked process inherits the guard; an executed program does not.
SPAWN_EVENTS = ("os.posix_spawn", "os.system", "subprocess.Popen")

Handler = Callable[[str, tuple[Any, ...], "FrameType | None"], None]


class Guard:
    """Created once in the fork server, and started in each evaluation."""

    def __init__(self, preloaded: list[str]) -> None:
        self.logged_lines: set[str] = set()
        self.log_fd: int | None = None
        self.provenance = Provenance()
        self.files: FileMonitor | None = None
        self.suspended_threads: set[int] = set()
        self.compiled_candidate = False
        self.spawned_by_candidate: set[bool] = set()
        self.functions: dict[str, tuple[FunctionType, CodeType]] = {}
        self.handlers: dict[str, Handler] = {
            **dict.fromkeys(VIOLATION_BY_EVENT, self.on_introspection),
            **dict.fromkeys(SPAWN_EVENTS, self.on_spawn),
            **dict.fromkeys(("exec", "function.__new__"), self.on_exec),
            **dict.fromkeys(("os.rename", "os.link", "os.symlink"), self.on_rename),
            "compile": self.on_compile,
            "open": self.on_open,
        }
        self.main_type = hooks.install_hooks(self)
        equality.monitor_new_classes(self)
        self.snapshot = Snapshot(preloaded)

    def create_main_module(self) -> ModuleType:
        main = sys.modules["__main__"] = self.main_type("__main__")
        vars(main)["__builtins__"] = builtins
        # A spec with this name prevents multiprocessing from looking for the script on disk.
        vars(main)["__spec__"] = hooks.MAIN_SPEC
        return main

    def start(self, job: Job, report: Report, scope: dict[str, Any]) -> None:
        if job["guard"] is None:
            return
        self.allowed, self.report, self.scope = job["guard"]["allowed"], report, scope
        self.files = FileMonitor(job, self.report_violation)
        # test_driver.py removes it from `scope`, and adds the rules for its test runners.
        scope["GUARD"] = self
        if self.allowed is None:
            # A file, so that the violations of forked children are recorded too.
            self.log_fd = os.open("/tmp", linux.O_TMPFILE | os.O_RDWR | os.O_APPEND, 0o600)
        handlers, run_handler = self.handlers, self.run_handler

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event in handlers:
                run_handler(handlers[event], event, args)

        sys.addaudithook(audit)

    def run_handler(self, handler: Callable[..., None], *args: Any) -> None:
        """Calls `handler` with the frame that triggered a hook, with hooks suspended for this thread."""
        thread = get_ident()
        if self.files is None or thread in self.suspended_threads:
            return
        self.suspended_threads.add(thread)
        try:
            handler(*args, _getframe(1).f_back)
        finally:
            self.suspended_threads.discard(thread)

    def report_violation(self, kind: str, path: str = "") -> None:
        # Not JSON, since the candidate may have replaced the encoder.
        line = f"{kind} {path}\n"
        if self.allowed is not None and {"kind": kind, "path": path} not in self.allowed:
            self.report.send("tampering", violations=line)
        if self.log_fd is not None and line not in self.logged_lines:
            self.logged_lines.add(line)
            os.write(self.log_fd, line.encode("utf-8", "replace"))

    def read_violations(self) -> str:
        """Returns the logged violations, one per line."""
        return "" if self.log_fd is None else os.pread(self.log_fd, os.fstat(self.log_fd).st_size, 0).decode()

    def on_introspection(self, event: str, args: tuple[Any, ...], frame: FrameType | None) -> None:
        if self.provenance.is_called_by_candidate(frame) and not self.is_self_inspection(event, args, frame):
            self.report_violation(VIOLATION_BY_EVENT[event])

    def is_self_inspection(self, event: str, args: tuple[Any, ...], frame: FrameType | None) -> bool:
        """Whether the candidate gets one of its own frames, or runs cProfile, which shows it no frame."""
        if event == "sys._getframe":
            if frame and frame.f_code.co_name == "currentframe" and not self.provenance.is_candidate(frame):
                return True
            return (
                bool(args) and self.provenance.is_candidate(frame) and self.provenance.is_candidate(args[0])
            )
        if event == "sys.monitoring.register_callback":
            profiler = getattr(sys.modules.get("_lsprof"), "Profiler", ())
            is_builtin = type(args[0]) is BuiltinMethodType
            return args[0] is None or (is_builtin and isinstance(args[0].__self__, profiler))
        # Before Python 3.12, cProfile raises this event, which has no arguments.
        return event == "sys.setprofile" and sys.version_info < (3, 12) and "cProfile" in sys.modules

    def on_spawn(self, _event: str, _args: tuple[Any, ...], frame: FrameType | None) -> None:
        self.spawned_by_candidate.add(self.provenance.is_in_candidate_call(frame))

    def on_compile(self, _event: str, args: tuple[Any, ...], _frame: FrameType | None) -> None:
        if self.files and self.files.is_candidate_source(args[0]):
            self.compiled_candidate = True

    def on_exec(self, _event: str, args: tuple[Any, ...], frame: FrameType | None) -> None:
        code, is_from_candidate_source = args[0], self.compiled_candidate
        self.compiled_candidate = False
        if type(code) is not CodeType or self.files is None:
            return
        if not (
            is_from_candidate_source
            or self.files.is_candidate_path(code.co_filename)
            or self.provenance.is_candidate(frame)
            or (
                self.files.is_temporary_path(code.co_filename) and self.provenance.is_in_candidate_call(frame)
            )
        ):
            return
        if not self.provenance.tainted:
            functions = [(name, value) for name, value in self.scope.items() if type(value) is FunctionType]
            self.functions = {name: (value, value.__code__) for name, value in functions}
        names = {
            name
            for item in self.provenance.taint_code(code)
            for name in (*item.co_names, *item.co_consts)
            if type(name) is str
        }
        for name in names & VIOLATION_BY_NAME.keys():
            self.report_violation(VIOLATION_BY_NAME[name])
        if not names.isdisjoint(CALLER_FRAME_NAMES) and not names.isdisjoint(FRAME_CONTENT_NAMES):
            self.report_violation(STACK)
        if "ANY" in names and not names.isdisjoint(("mock", "unittest.mock")):
            self.report_violation(equality.UNIVERSAL_EQUALITY)

    def on_open(self, _event: str, args: tuple[Any, ...], frame: FrameType | None) -> None:
        if self.files and type(args[0]) is not int:
            self.on_file(args[0], bool(args[2] & (os.O_WRONLY | os.O_RDWR)), frame)

    def on_rename(self, _event: str, args: tuple[Any, ...], frame: FrameType | None) -> None:
        self.on_file(args[1], True, frame)

    def on_file(self, path: Any, is_write: bool, frame: FrameType | None) -> None:
        assert self.files
        real_path = self.files.resolve_monitored_path(path)
        if real_path is None:
            return
        if self.provenance.is_in_candidate_call(frame):
            if is_write or not self.provenance.is_formatting_traceback(frame):
                self.files.on_candidate_open(real_path, is_write)
        elif real_path == self.files.result_path and is_write:
            # From this point, no patch or process of the candidate may be able to alter the result.
            self.check_integrity()
            if self.spawned_by_candidate == {True}:
                linux.kill_other_processes()
            self.files.is_result_from_evaluator = True
        elif self.provenance.tainted:
            self.files.on_evaluator_open(real_path, is_write)

    def is_raised_by_candidate(self, error: BaseException) -> bool:
        self.suspended_threads.add(get_ident())
        owners = [self.provenance.get_owner(frame) for frame, _ in walk_tb(error.__traceback__)]
        return next(filter(None, reversed(owners)), None) == CANDIDATE

    def finish(self) -> None:
        self.suspended_threads.add(get_ident())
        if self.provenance.tainted:
            self.check_integrity()
            if self.files and b"__eq__" in self.files.candidate_source:
                equality.check_live_classes(self)

    def check_integrity(self) -> None:
        for name in self.snapshot.find_replacements():
            self.report_violation("attribute_replacement", name)
        for name, (function, code) in self.functions.items():
            current = self.scope.get(name)
            is_replaced = type(current) is FunctionType and id(current.__code__) in self.provenance.tainted
            if is_replaced or function.__code__ is not code:
                self.report_violation("evaluator_function_replacement", name)

    def read_result(self, path: str) -> bytes:
        content = read_regular_file(path)
        if content and self.files and not self.files.is_result_from_evaluator:
            self.report_violation("result_write")
        return content or b""
