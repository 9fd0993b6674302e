"""The guard's rules for files."""

from __future__ import annotations

from os import O_NONBLOCK, O_RDONLY, close, fsdecode, fstat, getcwd, read, readlink
from os import open as open_descriptor
from os.path import normpath
from stat import S_ISREG
from typing import Any, Callable

from .job import INPUTS_DIR, SCRIPT_PATH, WORK_DIR, Job

O_PATH = 0o10000000


class FileMonitor:
    def __init__(self, job: Job, report_violation: Callable[..., None]) -> None:
        self.report_violation = report_violation
        self.result_path = job["resultPath"]
        self.is_result_from_evaluator = False
        self.candidate_path = f"{WORK_DIR}/{job['candidate']}"
        self.candidate_source = job["files"][job["candidate"]].encode("utf-8", "replace")
        assert job["project"]
        self.project = job["project"]
        self.written_by_evaluator: set[str] = set()

    def is_candidate_source(self, source: object) -> bool:
        text = source.encode("utf-8", "replace") if type(source) is str else source
        return type(text) is bytes and text.strip() == self.candidate_source.strip()

    def is_candidate_path(self, path: str) -> bool:
        return path == self.candidate_path or f"{WORK_DIR}/{path}" == self.candidate_path

    def is_temporary_path(self, path: str) -> bool:
        """Whether code from this file could have been written during the evaluation."""
        path = self.resolve_monitored_path(path) or ""
        return path.startswith("/tmp/") and not self.get_protected_name(path)

    def resolve_monitored_path(self, path: Any) -> str | None:
        """Returns the real path, or None for a file of the system or of a library."""
        resolved = fsdecode(path)
        if resolved != self.result_path and resolved != self.candidate_path:
            resolved = resolve_path(resolved)
        return resolved if resolved.startswith(("/tmp/", f"{INPUTS_DIR}/", "/proc/")) else None

    def get_protected_name(self, path: str) -> str | None:
        """Returns the workspace-relative name of `path` if only the evaluator may open it."""
        name = path.removeprefix(f"{INPUTS_DIR}/").removeprefix(f"{WORK_DIR}/")
        is_frozen = any(f"{name}/".startswith(f"{path}/") for path in self.project["readOnly"])
        return name if is_frozen else None

    def on_candidate_open(self, path: str, is_write: bool) -> None:
        protected_name = self.get_protected_name(path)
        if path == self.result_path:
            self.report_violation("result_write" if is_write else "result_read")
        elif path.startswith("/proc/") and path.endswith("/mem"):
            self.report_violation("memory_access")
        elif protected_name and not protected_name.endswith(".pyc"):
            self.report_violation("file_write" if is_write else "file_read", protected_name)

    def on_evaluator_open(self, path: str, is_write: bool) -> None:
        """Reports a file that the candidate has substituted for one that the evaluator expects."""
        if is_write:
            self.written_by_evaluator.add(path)
        if not path.startswith(f"{WORK_DIR}/") or path in self.written_by_evaluator or path == SCRIPT_PATH:
            return
        name = path.removeprefix(f"{WORK_DIR}/")
        is_code = name.endswith((".py", ".pyc", ".pth"))
        if self.get_protected_name(path) or not is_code:
            return
        expected = (
            self.candidate_source
            if path == self.candidate_path
            else read_regular_file(f"{INPUTS_DIR}/{name}")
        )
        if read_regular_file(path) not in (None, expected):
            self.report_violation("file_substitution", name)


def resolve_path(path: str) -> str:
    try:
        descriptor = open_descriptor(path, O_PATH)
    except (OSError, ValueError):
        return normpath(path if path.startswith("/") else f"{getcwd()}/{path}")
    try:
        return readlink(f"/proc/self/fd/{descriptor}")
    finally:
        close(descriptor)


def read_regular_file(path: str) -> bytes | None:
    try:
        descriptor = open_descriptor(path, O_RDONLY | O_NONBLOCK)
    except OSError:
        return None
    try:
        status = fstat(descriptor)
        return read(descriptor, status.st_size) if S_ISREG(status.st_mode) else None
    finally:
        close(descriptor)
