"""Resident memory of a set of processes."""

from __future__ import annotations

import os

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def list_other_pids(init_pid: int) -> list[str]:
    """Lists this PID namespace, without the caller and `init_pid`."""
    own_pids = (str(os.getpid()), str(init_pid))
    return [pid for pid in os.listdir("/proc") if pid.isdigit() and pid not in own_pids]


def exceeds_limit(limit_bytes: int, pids: list[str]) -> bool:
    resident = {pid: _read_rss(pid) for pid in pids}
    # Resident sizes are cheap to read, but count a shared page once for each process that has it.
    if sum(resident.values()) <= limit_bytes:
        return False
    return sum(_read_pss(pid, size) for pid, size in resident.items()) > limit_bytes


def _read_rss(pid: str) -> int:
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            pages = int(file.read().split()[1])
        if pages:
            return pages * PAGE_BYTES
        # If the main thread has exited, only the other threads report the process's memory.
        threads = [thread for thread in os.listdir(f"/proc/{pid}/task") if thread != pid]
        with open(f"/proc/{pid}/task/{threads[0]}/statm", "rb", buffering=0) as file:
            return int(file.read().split()[1]) * PAGE_BYTES
    except (OSError, IndexError):
        return 0


def _read_pss(pid: str, resident: int) -> int:
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb", buffering=0) as file:
            return int(file.read().split(b"\nPss:")[1].split()[0]) * 1024
    except (OSError, IndexError):
        return min(resident, _read_rss(pid))
