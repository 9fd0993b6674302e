"""Runs a job's script as `__main__`, and reports its result only if it ran to completion."""

from __future__ import annotations

import gc
import io
import os
import sys
from os import _exit, getpid
from types import CodeType
from typing import Any, NoReturn

from evolve_isolation import seeding

from . import isolated, linux
from .candidate_import import CandidateFinder
from .guard import Guard
from .job import SCRIPT_PATH, WORK_DIR, Job
from .report import Report, is_raised_in_file

MAX_STDOUT_BYTES = 2**20
BUFFERED_FILES = frozenset((io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom))


class ScriptRunner:
    """Created in the fork server, to minimize the work and the copied pages of each evaluation."""

    def __init__(self, preloaded: list[str]) -> None:
        seeding.replace_entropy()
        self.guard = Guard(preloaded)
        self.scope: dict[str, Any] = vars(self.guard.create_main_module())
        self.scope["__file__"] = SCRIPT_PATH
        self.environment: dict[bytes, bytes] = vars(os.environ)["_data"]
        sys.argv = [SCRIPT_PATH]
        sys.path[0] = WORK_DIR
        self.finder = CandidateFinder()
        sys.meta_path.insert(0, self.finder)

    def run_script(self, job: Job, report: Report) -> NoReturn:
        pid, guard = getpid(), self.guard
        for name, value in job["env"].items():
            os.putenv(name, value)
            self.environment[name.encode()] = value.encode()
        seeding.seed_generators(job["randomSeed"])
        if "evaluator.py" in job["files"]:
            self.scope["__spec__"] = None

        exception: BaseException | None = None
        try:
            code = compile(job["script"], SCRIPT_PATH, "exec", dont_inherit=True)
            set_support_main_code(code)
            if job["isolation"]:
                sys.meta_path.remove(self.finder)
                isolated.install_proxies(job, report)
            guard.start(job, report, self.scope)
            exec(code, self.scope)
        except BaseException as error:
            # Retained, so that its frames keep their open files alive until those are flushed.
            exception = error
        if getpid() != pid:
            _exit(0)

        has_failed = exception is not None and (
            not isinstance(exception, SystemExit)
            or guard.is_raised_by_candidate(exception)
            or (job["guard"] is None and is_raised_in_file(exception, job["candidate"]))
        )
        linux.kill_other_processes()
        guard.finish()
        flush_files()
        violations = isolated.read_observations() if job["isolation"] else guard.read_violations()
        if exception is not None and has_failed:
            report.send_exception(exception, job["candidate"], violations)
        result = guard.read_result(job["resultPath"]) or (read_stdout_tail() if job["readsStdout"] else b"")
        report.send("completed", violations=violations, result=result)


def read_stdout_tail() -> bytes:
    try:
        return os.pread(1, MAX_STDOUT_BYTES, max(0, os.fstat(1).st_size - MAX_STDOUT_BYTES)).replace(
            b"\0", b""
        )
    except OSError:
        return b""


def set_support_main_code(code: CodeType) -> None:
    """`call_with_deadline` re-imports the evaluator, which is not on disk."""
    support = sys.modules.get("evaluator_support")
    if support:
        vars(support)["_main_code"] = code


def flush_files() -> None:
    # Objects from before the fork are frozen, so this lists only the evaluation's own.
    for file in [sys.stdout, sys.__stdout__, sys.__stderr__, *gc.get_objects()]:
        if file is not None and type(file) in BUFFERED_FILES:
            try:
                if not file.closed:
                    file.flush()
            except (OSError, ValueError):
                pass
