"""One forked evaluation: receives its job, isolates itself, runs the script and writes its report."""

from __future__ import annotations

import json
import os
import struct
import time
from typing import NoReturn

from . import linux, spawner, workdir
from .errors import exit_with_error
from .job import INPUTS_DIR, Job
from .report import Report
from .script import ScriptRunner

LIMITS = struct.Struct("<ddQ")  # start, seconds, bytes of memory
scan_json = vars(json.JSONDecoder())["scan_once"]


def run_evaluation(
    channel: int,
    limits_fd: int,
    spool: list[int],
    is_nested: bool,
    links: dict[str, str],
    runner: ScriptRunner,
) -> NoReturn:
    stdout, stderr, report = spool
    try:
        if is_nested:
            linux.unshare(linux.NEW_MOUNTS | linux.NEW_IPC)
            linux.mount_proc()
        job = receive_job(channel)
        if is_nested:
            linux.mount_tmpfs(b"/tmp", job["memoryBytes"])
            workdir.create_links(links)
            # One mount exposes this job's tree and hides the rest of the input store.
            linux.bind_mount(f"{INPUTS_DIR}/{job['inputs']}" if job["inputs"] else "/empty", INPUTS_DIR)
        # On the cold path, the workers' own sandbox gets a job of this kind and no other.
        is_cold_spawner = job["isWorkerJob"] and not is_nested
        if job["isolation"] and not is_cold_spawner:
            spawner.start_spawner(job, is_nested, links, [channel, limits_fd, *spool])
        if job["isWorkerJob"] and is_nested:
            job = receive_job(channel)
        os.close(channel)
        workdir.prepare_directory(job, is_nested)
        if is_nested:
            linux.drop_privileges()
        linux.set_limits(job["memoryBytes"])
    except EOFError:
        os._exit(0)
    except BaseException as error:
        exit_with_error(error)

    try:
        os.write(limits_fd, LIMITS.pack(time.monotonic(), job["seconds"], job["memoryBytes"]))
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        for descriptor in (limits_fd, stdout, stderr):
            os.close(descriptor)
        if is_cold_spawner:
            os.close(report)
            spawner.run_cold_spawner(job, links)
        runner.run_script(job, Report(report, job["nonce"]))
    finally:
        os._exit(1)


def receive_job(channel: int) -> Job:
    size = 0
    while size == 0:  # An empty frame canceled an earlier job.
        size = int.from_bytes(read_exactly(channel, 4), "little")
    job: Job = scan_json(read_exactly(channel, size).decode(), 0)[0]
    return job


def read_exactly(channel: int, size: int) -> bytes:
    chunks = []
    while size:
        chunks.append(os.read(channel, size))
        if not chunks[-1]:
            raise EOFError
        size -= len(chunks[-1])
    return b"".join(chunks)
