"""The job's fields, and the paths inside the sandbox. Mirrored in src/sandbox/python/protocol.ts."""

from __future__ import annotations

from typing import TypedDict

from evolve_isolation.settings import INPUTS_DIR, SCRIPT_PATH, WORK_DIR, Isolation

__all__ = ["INPUTS_DIR", "SCRIPT_PATH", "WORK_DIR", "Job", "Project"]


class Project(TypedDict):
    readOnly: list[str]
    pinned: list[str]


class Violation(TypedDict):
    """The kinds are listed in src/core/sandbox.ts."""

    kind: str
    path: str


class GuardOptions(TypedDict):
    allowed: list[Violation] | None


class Job(TypedDict):
    script: str
    files: dict[str, str]
    candidate: str
    guard: GuardOptions | None
    isolation: Isolation | None
    # Set in the part of an isolated job that its workers may see, which is sent first.
    isWorkerJob: bool
    readsStdout: bool
    env: dict[str, str]
    inputs: str | None
    project: Project | None
    resultPath: str
    randomSeed: int
    seconds: float
    memoryBytes: int
    nonce: str
