"""The fork server: imports libraries once, then forks a supervisor for each channel on its first use."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import select
import sys

from . import heap, linux, supervisor
from .script import ScriptRunner

FIRST_CHANNEL_FD = 3


def run_fork_server() -> None:
    config = json.loads(sys.argv[1])
    linux.maximize_oom_score()
    if config["nested"]:
        # Before the libraries are imported: they are large, and an evaluation touches little of them.
        heap.make_objects_immortal()
    for name in config["preload"]:
        # A module that fails to import fails again in the evaluation, where the error is reported.
        with contextlib.suppress(BaseException):
            importlib.import_module(name)
    sys.stdout.flush()
    runner = ScriptRunner(config["preload"])
    # Prevents a candidate from obtaining the live harness modules with an import.
    for name in [name for name in sys.modules if name.startswith("evolve_harness")]:
        del sys.modules[name]
    if config["nested"]:
        heap.freeze_heap()
    else:
        gc.freeze()

    poller = select.poll()
    unused_channels = set(range(FIRST_CHANNEL_FD, FIRST_CHANNEL_FD + config["supervisorCount"]))
    for channel in unused_channels:
        poller.register(channel, select.POLLIN)
    while True:
        for channel, _ in poller.poll():
            poller.unregister(channel)
            unused_channels.remove(channel)
            if not config["nested"] or os.fork() == 0:
                for other in unused_channels:
                    os.close(other)
                supervisor.Supervisor(channel, config, runner).serve_jobs()
            os.close(channel)
            os.wait()
