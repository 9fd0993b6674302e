"""Prepares an evaluation whose candidate runs in workers, and collects what they were observed to do."""

from __future__ import annotations

import json
import os
import resource
from typing import NoReturn

from evolve_isolation import loading, settings

from .files import read_regular_file
from .job import WORK_DIR, Job
from .report import Report

SITE_DIR = os.path.join(os.path.dirname(loading.__file__), "site")


def install_proxies(job: Job, report: Report) -> None:
    assert job["isolation"]
    pid = os.getpid()
    options: settings.Settings = {
        **job["isolation"],  # type: ignore[typeddict-item, unused-ignore]
        "candidatePath": f"{WORK_DIR}/{job['candidate']}",
        "source": job["files"][job["candidate"]],
    }
    with open(settings.SETTINGS_PATH, "w", encoding="utf-8") as file:
        file.write(json.dumps(options))
    os.environ["PYTHONPATH"] = f"{SITE_DIR}:{os.environ['PYTHONPATH']}"

    def on_exit(exit_code: int) -> NoReturn:
        """The end of a worker ends its caller, as if they were one process."""
        if os.getpid() == pid:
            report.send("exit", message=str(exit_code))
        loading.exit_like_worker(exit_code)

    loading.Loader(options, on_exit, is_subprocess=False).install_hooks()


def read_observations() -> str:
    """One per line. If the evaluator ran a program and no worker, that program may be the candidate."""
    lines = (read_regular_file(settings.LOG_PATH) or b"").decode("utf-8", "replace")
    has_children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt > 0
    return f"{lines}process_spawn \n" if has_children and "worker_start" not in lines else lines
