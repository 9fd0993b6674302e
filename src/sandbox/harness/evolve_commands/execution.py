"""Runs one command, enforces its limits, and measures it. The caller must adopt the command's orphans."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import stat
import sys
import time
from collections.abc import Callable

from .protocol import AGENT_STREAM_FD, Reply, Request

IS_LINUX = sys.platform == "linux"
SAMPLE_INTERVAL_SECONDS = 0.02
PAGE_BYTES, TICKS_PER_SECOND = os.sysconf("SC_PAGE_SIZE"), os.sysconf("SC_CLK_TCK")
PID_FD, START_FD = 3, 4
SHELL_SCRIPT = f'echo $$ >&{PID_FD}; read _ <&{START_FD}; exec /bin/sh -c "$0" {PID_FD}>&- {START_FD}<&-'
# A process inherits its peak RSS across `exec`, so the shell must be forked by a program smaller than Python.
# `setsid` forks and exits, since it is started as a process group's leader.
LAUNCHER = ["/usr/bin/setsid", "/bin/sh", "-c", SHELL_SCRIPT]

if IS_LINUX:
    from evolve_harness.memory import exceeds_limit


class Execution:
    def __init__(self, request: Request, list_pids: Callable[[], list[str]], disk_fd: int) -> None:
        """`list_pids` returns the command's processes. `disk_fd` is on the file system that it writes to."""
        self.request, self.list_pids, self.disk_fd = request, list_pids, disk_fd
        self.on_sample: Callable[[], None] | None = None
        self.pid = 0
        self.exit_code: int | None = None
        self.outputs: dict[int, bytearray] = {}
        self.reaped_cpu_seconds = 0.0
        # The kernel discards the usage of a process whose parent ignores SIGCHLD, so it is sampled too.
        self.sampled_ticks: dict[str, int] = {}
        self.max_rss_bytes = self.max_total_bytes = self.last_anonymous_bytes = 0
        free_bytes = self.read_free_bytes()
        self.min_free_bytes = max(free_bytes - request["diskBytes"], free_bytes // 10)

    def start_shell(self) -> None:
        """Starts the command, with the caller's privileges. A measured one waits for `run_command`."""
        (stdout, stdout_writer), (stderr, stderr_writer) = os.pipe(), os.pipe()
        (pid_reader, pid_writer), (start_reader, self.start_writer) = os.pipe(), os.pipe()
        self.outputs = {stdout: bytearray(), stderr: bytearray()}
        child_fds = [os.open(os.devnull, os.O_RDONLY), stdout_writer, stderr_writer, pid_writer, start_reader]
        uses_launcher = IS_LINUX and self.request["isMeasured"]
        arguments = [*(LAUNCHER if uses_launcher else ["/bin/sh", "-c"]), self.request["command"]]
        actions = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(child_fds)]
        if (agent := self.request.get("agent")) and agent["isInteractive"]:
            os.set_blocking(AGENT_STREAM_FD, True)
            actions[:2] = [(os.POSIX_SPAWN_DUP2, AGENT_STREAM_FD, target) for target in (0, 1)]
        os.chdir(self.request["directory"])
        self.pid = os.posix_spawn(
            arguments[0],
            arguments,
            self.request["env"],
            file_actions=actions if uses_launcher else actions[:PID_FD],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        for descriptor in child_fds:
            os.close(descriptor)
        if uses_launcher:
            os.waitpid(self.pid, 0)
            self.pid = int(os.read(pid_reader, 32))
        os.close(pid_reader)

    def run_command(self) -> Reply:
        wakeup_reader, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        start = time.monotonic()
        try:
            os.close(self.start_writer)
            # The command may have exited before the handler was installed.
            self.reap_processes()
            limit = self.wait_for_exit(start + self.request["seconds"], wakeup_reader)
            wall_seconds = time.monotonic() - start
        finally:
            self.kill_processes()
        signal.set_wakeup_fd(-1)
        for descriptor in self.outputs:
            os.set_blocking(descriptor, False)
            with contextlib.suppress(BlockingIOError):
                while self.read_output(descriptor):
                    pass
        for descriptor in (wakeup_reader, wakeup_writer, *self.outputs):
            os.close(descriptor)
        stdout, stderr = self.outputs.values()
        if self.max_rss_bytes > self.request["memoryBytes"]:
            limit = limit or "memory"
        assert self.exit_code is not None
        return {
            "exitCode": self.exit_code,
            "limit": "output" if self.exceeds_output_limit() else limit,
            "stdout": stdout[-self.request["stdoutBytes"] :].decode(errors="replace"),
            "stderr": stderr[-self.request["stderrBytes"] :].decode(errors="replace"),
            "wallSeconds": wall_seconds,
            "cpuSeconds": max(self.reaped_cpu_seconds, sum(self.sampled_ticks.values()) / TICKS_PER_SECOND),
            "maxRssBytes": max(self.max_rss_bytes, self.max_total_bytes),
        }

    def wait_for_exit(self, deadline: float, wakeup_reader: int) -> str | None:
        """Returns the limit that was exceeded, if any."""
        # Standard input is readable only once the caller has exited.
        descriptors = [0, wakeup_reader, *self.outputs]
        next_sample = time.monotonic() + SAMPLE_INTERVAL_SECONDS
        while self.exit_code is None:
            for descriptor in select.select(descriptors, [], [], max(0, next_sample - time.monotonic()))[0]:
                if descriptor == 0:
                    raise SystemExit
                if descriptor == wakeup_reader:
                    os.read(descriptor, 4096)
                    self.reap_processes()
                elif not self.read_output(descriptor):
                    descriptors.remove(descriptor)
            if self.exceeds_output_limit():
                return "output"
            if self.exit_code is not None or time.monotonic() < next_sample:
                continue
            if next_sample > deadline:
                return "timeout"
            if IS_LINUX and exceeds_limit(self.request["memoryBytes"], self.sample_processes()):
                return "memory"
            if self.read_free_bytes() < self.min_free_bytes:
                return "disk"
            if self.on_sample:
                self.on_sample()
            next_sample = time.monotonic() + SAMPLE_INTERVAL_SECONDS
        return None

    def sample_processes(self) -> list[str]:
        pids = self.list_pids()
        anonymous_bytes = 0
        for pid in pids:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, IndexError):
                fields = read_proc_file(f"{pid}/stat").rpartition(b")")[2].split()
                self.sampled_ticks[pid] = int(fields[11]) + int(fields[12])
                pages = read_proc_file(f"{pid}/statm").split()
                anonymous_bytes += (int(pages[1]) - int(pages[2])) * PAGE_BYTES
        # A sum must last for two samples, since a child has its parent's pages between `fork` and `exec`.
        self.max_total_bytes = max(self.max_total_bytes, min(anonymous_bytes, self.last_anonymous_bytes))
        self.last_anonymous_bytes = anonymous_bytes
        return pids

    def reap_processes(self) -> bool:
        """Returns whether a child is left."""
        try:
            while True:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
                if pid == 0:
                    return True
                self.reaped_cpu_seconds += usage.ru_utime + usage.ru_stime
                self.max_rss_bytes = max(self.max_rss_bytes, usage.ru_maxrss * (1024 if IS_LINUX else 1))
                if pid == self.pid and self.exit_code is None:
                    code = os.waitstatus_to_exitcode(status)
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False

    def kill_processes(self) -> None:
        while True:
            # For PID 1, -1 is all other processes of its namespace, atomically.
            is_init = os.getpid() == 1
            for pid in [-1] if is_init else [-self.pid, *map(int, self.list_pids())]:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            if not self.reap_processes():
                return
            time.sleep(0.001)

    def read_output(self, descriptor: int) -> bool:
        chunk = os.read(descriptor, 2**16)
        self.outputs[descriptor] += chunk
        return bool(chunk)

    def exceeds_output_limit(self) -> bool:
        return sum(map(len, self.outputs.values())) > self.request["outputBytes"]

    def read_free_bytes(self) -> int:
        status = os.fstatvfs(self.disk_fd)
        return status.f_bavail * status.f_frsize


def read_proc_file(path: str) -> bytes:
    with open(f"/proc/{path}", "rb", buffering=0) as file:
        return file.read()


def list_entries(root: str) -> dict[str, os.stat_result]:
    """Lists parents first. Resets a directory's mode if it would hide files or prevent removal."""
    entries = {}
    prefixes = [""] if os.path.isdir(root) else []
    for prefix in prefixes:
        for name in os.listdir(f"{root}/{prefix}"):
            status = entries[prefix + name] = os.lstat(f"{root}/{prefix}{name}")
            if stat.S_ISDIR(status.st_mode):
                if status.st_mode & 0o700 != 0o700:
                    os.chmod(f"{root}/{prefix}{name}", 0o755)
                prefixes.append(f"{prefix}{name}/")
    return entries


def classify_file(mode: int) -> str:
    return "executable" if mode & 0o170100 == 0o100100 else "file"
