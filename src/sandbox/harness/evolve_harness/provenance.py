"""Determines whether the running code belongs to the candidate or to the evaluator."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from types import CodeType, FrameType

from .job import SCRIPT_PATH

# Modules and functions that inspect frames only on behalf of their caller.
PROXY_MODULES = ("/inspect.py", "/unittest/mock.py", "/pkgutil.py")
FRAME_WALKERS = ("walk_stack", "walk_tb", "extract_stack", "format_stack")
TRACEBACK_MODULES = ("/warnings.py", "/_py_warnings.py", "/traceback.py")
CANDIDATE, EVALUATOR = "candidate", "evaluator"


class Provenance:
    def __init__(self) -> None:
        # By identity, since a candidate can choose any file name. The reference prevents reuse of the id.
        self.tainted: dict[int, CodeType] = {}

    def taint_code(self, code: CodeType) -> list[CodeType]:
        code_objects = [code]
        for item in code_objects:
            self.tainted[id(item)] = item
            code_objects += [constant for constant in item.co_consts if type(constant) is CodeType]
        return code_objects

    def is_candidate(self, frame: FrameType | None) -> bool:
        return frame is not None and id(frame.f_code) in self.tainted

    def is_called_by_candidate(self, frame: FrameType | None) -> bool:
        """Libraries inspect frames for their own purposes, so only the nearest non-proxy caller counts."""
        for item in walk_frames(frame):
            code = item.f_code
            if id(code) in self.tainted:
                return True
            if not code.co_filename.endswith(PROXY_MODULES) and code.co_name not in FRAME_WALKERS:
                return False
        return False

    def get_owner(self, frame: FrameType) -> str | None:
        code = frame.f_code
        if id(code) in self.tainted:
            return CANDIDATE
        return EVALUATOR if code.co_filename == SCRIPT_PATH else None

    def is_in_candidate_call(self, frame: FrameType | None) -> bool:
        """Decided by the nearest frame with an owner. A thread with no such frame is the candidate's."""
        if not self.tainted:
            return False
        return next(filter(None, map(self.get_owner, walk_frames(frame))), CANDIDATE) == CANDIDATE

    def is_formatting_traceback(self, frame: FrameType | None) -> bool:
        """Whether a file is opened only for the source line in a warning or a traceback."""
        callers = takewhile(lambda item: not self.get_owner(item), walk_frames(frame))
        return any(item.f_code.co_filename.endswith(TRACEBACK_MODULES) for item in callers)


def walk_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
