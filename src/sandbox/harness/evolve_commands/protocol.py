"""Mirrors src/sandbox/command/supervisor.ts. Each request and each reply is a line of JSON."""

from __future__ import annotations

from typing import Literal, TypedDict

# Lock files that all supervisors of this user share.
QUEUE_LOCK_FD, CORES_LOCK_FD = 3, 4
# Only an agent's supervisor has these: the agent's stdin and stdout, and Node's IPC channel.
AGENT_STREAM_FD, IPC_FD = 5, 6


class Mount(TypedDict):
    at: str
    # Topmost first. A single layer with no `upper` is bound, so it must be read-only.
    layers: list[str]
    # Receives the command's writes.
    upper: str | None


class AgentOptions(TypedDict):
    # The loopback ports whose connections the service accepts.
    ports: list[int]
    isInteractive: bool


class Request(TypedDict):
    command: str
    directory: str
    env: dict[str, str]
    # Each after those that contain it.
    mounts: list[Mount]
    # Paths in layers at which to create a marker that deletes a lower layer's file.
    whiteouts: list[str]
    isExclusive: bool
    # How long to wait for the commands of other processes. A `Notice` precedes the reply if it had to.
    lockSeconds: float
    # If false, the measurements include some of the supervisor's time and memory.
    isMeasured: bool
    seconds: float
    memoryBytes: int
    outputBytes: int
    stdoutBytes: int
    stderrBytes: int
    diskBytes: int
    # Absent unless the command is a coding agent.
    agent: AgentOptions | None


class Notice(TypedDict):
    notice: Literal["lock_wait", "lock_timeout"]


class Reply(TypedDict, total=False):
    # The supervisor's own failure, before the command started. It excludes the other fields.
    error: str
    exitCode: int
    limit: str | None
    stdout: str
    stderr: str
    wallSeconds: float
    cpuSeconds: float
    maxRssBytes: int
    # For each mount, the path and kind of each entry in its `upper`, parents first.
    writes: list[list[tuple[str, str]]]
