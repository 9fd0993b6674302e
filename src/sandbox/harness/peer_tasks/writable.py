"""Gives an evaluator a writable copy of its workspace, since it may overwrite or build its own files."""

from __future__ import annotations

import os
from collections import deque

from evolve_isolation.settings import INPUTS_DIR, WORK_DIR

# These bound the cost for each evaluation. What exceeds them stays a link to the read-only original.
MAX_ENTRY_COUNT = 1000
MAX_FILE_BYTES = 2**20
MAX_TOTAL_BYTES = 32 * 2**20


def replace_links_with_copies(task_directory: str) -> None:
    """Works breadth first. `task_directory` and its ancestors are exempt from `MAX_ENTRY_COUNT`."""
    remaining_entries, remaining_bytes = MAX_ENTRY_COUNT, MAX_TOTAL_BYTES
    pending = deque(entry.name for entry in os.scandir(WORK_DIR) if entry.is_symlink())
    while pending:
        name = pending.popleft()
        source, target = f"{INPUTS_DIR}/{name}", f"{WORK_DIR}/{name}"
        status = os.stat(source)
        if os.path.isdir(source):
            children = sorted(os.listdir(source))
            if len(children) > remaining_entries and not f"{task_directory}/".startswith(f"{name}/"):
                continue
            remaining_entries -= len(children)
            os.remove(target)
            os.mkdir(target)
            for child in children:
                os.symlink(f"{source}/{child}", f"{target}/{child}")
                pending.append(f"{name}/{child}")
        elif status.st_size <= min(MAX_FILE_BYTES, remaining_bytes):
            remaining_bytes -= status.st_size
            os.remove(target)
            descriptor = os.open(target, os.O_WRONLY | os.O_CREAT, status.st_mode)
            with open(source, "rb") as original, open(descriptor, "wb") as copy:
                copy.write(original.read())
            # `is_evaluator_file` recognizes an unmodified copy by this time.
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
