"""The files that the evaluator's processes share. No worker can see them."""

from __future__ import annotations

from typing import TypedDict

DIRECTORY = "/tmp/.isolation"
SOCKET_PATH, SETTINGS_PATH, LOG_PATH = (f"{DIRECTORY}/{name}" for name in ("socket", "settings", "log"))
INPUTS_DIR = "/inputs"
WORK_DIR = "/tmp/work"
SCRIPT_PATH = f"{WORK_DIR}/evaluator.py"


class Isolation(TypedDict):
    """Mirrored in src/core/sandbox.ts."""

    keepsState: bool
    copiesArgumentsBack: bool
    readable: list[str]
    tracesReads: bool
    allowsMethodCalls: bool
    sharesRandomState: bool


class Settings(Isolation):
    candidatePath: str
    source: str


_logged_lines: set[str] = set()


def log_observation(kind: str, path: str = "") -> None:
    """The kinds are listed in src/core/sandbox.ts."""
    line = f"{kind} {path}\n"
    if line not in _logged_lines:
        _logged_lines.add(line)
        with open(LOG_PATH, "a", encoding="utf-8") as log:
            log.write(line)
