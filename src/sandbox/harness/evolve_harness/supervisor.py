"""A supervisor runs one evaluation at a time: it forks it, enforces its limits and returns its output.

Jobs and outputs never pass through a supervisor's memory, so no evaluation inherits data of an earlier one.
"""

from __future__ import annotations

import os
import select
import struct
import time
from typing import Any, NoReturn

from . import evaluation, linux, memory
from .script import ScriptRunner

# Mirrored in src/sandbox/python/protocol.ts.
EXITED, TIMEOUT, MEMORY, OUTPUT, CANCELED = range(5)
# The status, the exit code, the seconds, then the sizes of stdout, stderr and the report.
REPLY_HEADER = struct.Struct("<iidIII")

POLL_INTERVAL_MS = 10
USER_ID = 1000


class Supervisor:
    def __init__(self, channel: int, config: dict[str, Any], runner: ScriptRunner) -> None:
        self.runner = runner
        self.channel = channel
        self.is_nested: bool = config["nested"]
        self.max_output_bytes: int = config["maxOutputBytes"]
        self.output_tail_bytes: int = config["outputTailBytes"]
        self.max_report_bytes: int = config["maxReportBytes"]
        self.links: dict[str, str] = config["links"]
        # Separate from the evaluation's /tmp, so that a report can be written when that is full.
        self.spool_dir = "/tmp" if self.is_nested else "/spool"
        if self.is_nested:
            enter_new_namespaces(
                3 * self.max_output_bytes + self.max_report_bytes, shares_network=config["network"]
            )
        else:
            linux.set_dumpable(False)
        self.init_pid = 0
        self.poller = select.poll()
        self.poller.register(channel, select.POLLIN)
        self.pid_namespace = os.open("/proc/self/ns/pid", os.O_RDONLY)

    def serve_jobs(self) -> NoReturn:
        while True:
            self.run_job()

    def run_job(self) -> None:
        spool = [os.open(self.spool_dir, linux.O_TMPFILE | os.O_RDWR | os.O_APPEND, 0o600) for _ in range(3)]
        limits_reader, limits_fd = os.pipe()
        # The fork precedes its job, so its setup overlaps the caller's round trip.
        if self.is_nested:
            linux.unshare(linux.NEW_PIDS)
            self.init_pid = linux.start_init()
        pid = linux.fork()
        if pid == 0:
            os.close(limits_reader)
            os.close(self.pid_namespace)
            evaluation.run_evaluation(self.channel, limits_fd, spool, self.is_nested, self.links, self.runner)
        if self.is_nested:
            linux.set_pid_namespace(self.pid_namespace)
        os.close(limits_fd)

        limits = os.read(limits_reader, evaluation.LIMITS.size)
        if not limits:
            os._exit(0)
        start, seconds, memory_bytes = evaluation.LIMITS.unpack(limits)
        status = self.enforce_limits(pid, start + seconds, memory_bytes, spool)
        elapsed = time.monotonic() - start
        linux.kill_other_processes()
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if self.is_nested:
            # PID 1 exits last, so no process of the evaluation can still write to `spool`.
            os.waitpid(self.init_pid, 0)
        self.send_reply(status, exit_code, elapsed, spool)
        for descriptor in (limits_reader, *spool):
            os.close(descriptor)

    def enforce_limits(self, pid: int, deadline: float, memory_bytes: int, spool: list[int]) -> int:
        pidfd = linux.open_pidfd(pid)
        self.poller.register(pidfd, select.POLLIN)
        try:
            while True:
                ready = self.poller.poll(POLL_INTERVAL_MS)
                if (
                    os.lseek(spool[0], 0, os.SEEK_END) + os.lseek(spool[1], 0, os.SEEK_END)
                    > self.max_output_bytes
                ):
                    return OUTPUT
                if ready:
                    return EXITED if ready[-1][0] == pidfd else CANCELED
                if time.monotonic() > deadline:
                    return TIMEOUT
                if memory.exceeds_limit(memory_bytes, memory.list_other_pids(self.init_pid)):
                    return MEMORY
        finally:
            self.poller.unregister(pidfd)
            os.close(pidfd)

    def send_reply(self, status: int, exit_code: int, seconds: float, spool: list[int]) -> None:
        ends = [os.lseek(descriptor, 0, os.SEEK_END) for descriptor in spool]
        if ends[2] > self.max_report_bytes:
            status, ends[2] = OUTPUT, 0
        sizes = [min(ends[0], self.output_tail_bytes), min(ends[1], self.output_tail_bytes), ends[2]]
        os.write(self.channel, REPLY_HEADER.pack(status, exit_code, seconds, *sizes))
        for descriptor, end, remaining in zip(spool, ends, sizes):
            while remaining:
                remaining -= os.sendfile(self.channel, descriptor, end - remaining, remaining)


def enter_new_namespaces(spool_size: int, shares_network: bool) -> None:
    """One network namespace per supervisor prevents concurrent evaluations from connecting on loopback."""
    network = 0 if shares_network else linux.NEW_NETWORK
    linux.enter_user_namespace(USER_ID, USER_ID)
    linux.unshare(linux.NEW_MOUNTS | linux.NEW_PIDS | network)
    if os.fork() != 0:
        os._exit(0)
    if network:
        linux.enable_loopback()
    linux.mount_proc()
    linux.mount_tmpfs(b"/tmp", spool_size)
