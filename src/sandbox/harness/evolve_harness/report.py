"""Reports how an evaluation ended. A report that does not start with the job's nonce is ignored."""

from __future__ import annotations

import linecache
import traceback
from os import _exit, write
from typing import NoReturn

from evolve_isolation.errors import list_frames

from .integrity import HEAP_TYPE
from .job import INPUTS_DIR, SCRIPT_PATH, WORK_DIR

MAX_FRAMES = 12
MAX_MESSAGE_CHARS = 4000


class Report:
    def __init__(self, descriptor: int, nonce: str) -> None:
        self.descriptor = descriptor
        self.nonce = nonce

    def send_exception(self, error: BaseException, candidate: str, violations: str) -> NoReturn:
        frames = [*list_frames(error), *vars(error).get("candidate_frames", ())]
        if "candidate_frames" in vars(error):
            vars(error).pop("__notes__", None)
        locations = [(shorten_path(path), line) for path, line, _ in frames]
        if isinstance(error, SyntaxError) and error.filename:
            locations.append((shorten_path(error.filename), error.lineno or 0))
        matches = [entry for entry in locations if entry[0] == candidate]
        matches = matches or [entry for entry in locations if entry[0] == shorten_path(SCRIPT_PATH)]
        lines = [format_frame(path, line, name, candidate) for path, line, name in frames[-MAX_FRAMES:]]
        lines += traceback.format_exception_only(type(error), error)
        message = "".join(line[:MAX_MESSAGE_CHARS] for line in lines).replace(f"{WORK_DIR}/", "")
        # The name reaches a model even from held-out cases, so it is never one that the candidate chose.
        name = next(kind.__name__ for kind in type(error).__mro__ if not kind.__flags__ & HEAP_TYPE)
        self.send("exception", name, "{}:{}".format(*matches[-1]) if matches else "", message, violations)

    def send(
        self,
        kind: str,
        name: str = "",
        location: str = "",
        message: str = "",
        violations: str = "",
        result: bytes = b"",
    ) -> NoReturn:
        fields = (self.nonce, kind, name, location, message, violations)
        header = "\0".join([field.replace("\0", "") for field in fields]).encode("utf-8", "replace")
        write(self.descriptor, header + b"\0" + result)
        _exit(0)


def is_raised_in_file(error: BaseException, path: str) -> bool:
    """Whether the innermost frame of the task's own code is in `path`, rather than in a callback."""
    paths = [name for name, _, _ in list_frames(error) if name.startswith((WORK_DIR, INPUTS_DIR, path))]
    return "candidate_frames" in vars(error) or [shorten_path(name) for name in paths[-1:]] == [path]


def format_frame(path: str, line: int, function: str, candidate: str) -> str:
    """Only the candidate's own lines are quoted: a model sees none of the evaluator's code."""
    name = shorten_path(path)
    source = linecache.getline(path, line).strip() if name == candidate else ""
    return f'  File "{name}", line {line}, in {function}\n' + (f"    {source}\n" if source else "")


def shorten_path(path: str) -> str:
    return path.rpartition("/site-packages/")[2].removeprefix(f"{WORK_DIR}/").removeprefix(f"{INPUTS_DIR}/")
