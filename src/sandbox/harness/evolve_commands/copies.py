"""Runs commands with no sandbox, in a directory that is synchronized with the layers before each of them."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import shutil
import signal
import stat
import sys

from .execution import IS_LINUX, Execution, classify_file, list_entries, read_proc_file
from .protocol import Request

SET_CHILD_SUBREAPER = 36
# Creating overlayfs's device file needs privileges outside Linux, so a named pipe marks a deleted path.
create_whiteout, is_whiteout = os.mkfifo, stat.S_ISFIFO


class CopyRunner:
    def __init__(self) -> None:
        # For each entry of the view: the layer that it is a copy of, and its status at that time.
        self.entries: dict[str, tuple[str, os.stat_result]] = {}
        # A layer does not change once it has been used.
        self.listings: dict[str, dict[str, os.stat_result]] = {}
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        if IS_LINUX:
            ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def run_request(self, request: Request) -> bytes:
        (mount,) = request["mounts"]
        view, upper = mount["at"], mount["upper"]
        assert upper
        for path in request["whiteouts"]:
            with contextlib.suppress(FileExistsError):
                create_whiteout(path)
        self.synchronize_view(view, mount["layers"])
        os.makedirs(upper)
        disk_fd = os.open(upper, os.O_RDONLY)
        execution = Execution(request, list_descendants, disk_fd)
        execution.start_shell()
        reply = execution.run_command()
        os.close(disk_fd)
        reply["writes"] = [self.save_writes(view, upper)]
        return json.dumps(reply).encode()

    def synchronize_view(self, view: str, layers: list[str]) -> None:
        self.listings = {layer: self.listings.get(layer) or list_entries(layer) for layer in layers}
        expected: dict[str, str] = {}
        for layer in reversed(layers):
            for path, status in self.listings[layer].items():
                if is_whiteout(status.st_mode):
                    expected.pop(path, None)
                else:
                    expected[path] = "directory" if stat.S_ISDIR(status.st_mode) else layer
        if not self.entries:
            shutil.rmtree(view, ignore_errors=True)
        os.makedirs(view, exist_ok=True)
        for path in sorted(self.entries, reverse=True):
            if expected.get(path) != self.entries[path][0]:
                is_directory = stat.S_ISDIR(self.entries.pop(path)[1].st_mode)
                (shutil.rmtree if is_directory else os.remove)(f"{view}/{path}")
        for path in sorted(expected.keys() - self.entries.keys()):
            parent = os.path.dirname(path)
            if parent and self.entries.get(parent, [None])[0] != "directory":
                continue
            if expected[path] == "directory":
                os.mkdir(f"{view}/{path}")
            else:
                shutil.copy2(f"{expected[path]}/{path}", f"{view}/{path}", follow_symlinks=False)
            self.entries[path] = (expected[path], os.lstat(f"{view}/{path}"))

    def save_writes(self, view: str, upper: str) -> list[tuple[str, str]]:
        """Copies what the command changed to `upper`, and lists it."""
        current = list_entries(view)
        writes = []
        for path in sorted(current.keys() | self.entries.keys()):
            status, previous, target = current.get(path), self.entries.get(path), f"{upper}/{path}"
            if status and previous and get_signature(status) == get_signature(previous[1]):
                continue
            parent = os.path.dirname(path)
            if parent and not (parent in current and stat.S_ISDIR(current[parent].st_mode)):
                del self.entries[path]
                continue
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if not status:
                create_whiteout(target)
                del self.entries[path]
                writes.append((path, "deleted"))
            elif stat.S_ISDIR(status.st_mode):
                os.mkdir(target)
                self.entries[path] = ("directory", status)
                writes.append((path, "replaced"))
            else:
                self.entries[path] = (upper, status)
                # Sockets, pipes and unreadable files are not kept.
                with contextlib.suppress(OSError):
                    shutil.copy2(f"{view}/{path}", target, follow_symlinks=False)
                writes.append((path, classify_file(status.st_mode)))
        return writes


def get_signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def list_descendants() -> list[str]:
    """Empty without Linux's /proc. Then only the command's process group is killed."""
    pids = [str(os.getpid())]
    for pid in pids:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                pids.extend(read_proc_file(f"{pid}/task/{thread}/children").decode().split())
    return pids[1:]
