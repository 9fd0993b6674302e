"""Serves requests from standard input, one at a time."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import resource
import signal
import sys

from .protocol import CORES_LOCK_FD, QUEUE_LOCK_FD, Notice, Request

LOCK_NOTICE_SECONDS = 1


def send_notice(notice: Notice) -> None:
    os.write(1, json.dumps(notice).encode() + b"\n")


def acquire_cores(request: Request) -> None:
    """Returns without the lock after `lockSeconds`."""

    def report_wait(*_: object) -> None:
        signal.signal(signal.SIGALRM, raise_timeout)
        signal.setitimer(signal.ITIMER_REAL, request["lockSeconds"] - LOCK_NOTICE_SECONDS)
        send_notice({"notice": "lock_wait"})

    def raise_timeout(*_: object) -> None:
        raise TimeoutError

    is_reported = request["lockSeconds"] > LOCK_NOTICE_SECONDS
    try:
        signal.signal(signal.SIGALRM, report_wait if is_reported else raise_timeout)
        signal.setitimer(signal.ITIMER_REAL, min(request["lockSeconds"], LOCK_NOTICE_SECONDS))
        # An exclusive request waits while holding the queue's lock, so later requests can't starve it.
        fcntl.flock(QUEUE_LOCK_FD, fcntl.LOCK_EX)
        fcntl.flock(CORES_LOCK_FD, fcntl.LOCK_EX if request["isExclusive"] else fcntl.LOCK_SH)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except TimeoutError:
        if is_reported:
            send_notice({"notice": "lock_timeout"})
    # A command can send its PID 1 any signal that has a handler.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    fcntl.flock(QUEUE_LOCK_FD, fcntl.LOCK_UN)


def serve_requests() -> None:
    config = json.loads(sys.argv[1])
    if config["isSandboxed"]:
        from .overlay import OverlayRunner

        run_request = OverlayRunner(config).run_request
    else:
        from .copies import CopyRunner

        run_request = CopyRunner().run_request
    # No command may get the locks, or a descriptor that leaked from the service's own parent.
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in sys.stdin.buffer:
        request: Request = json.loads(line)
        if agent := request.get("agent"):
            from .agent import send_listeners

            send_listeners(agent["ports"])
        acquire_cores(request)
        reply = run_request(request)
        fcntl.flock(CORES_LOCK_FD, fcntl.LOCK_UN)
        sys.stdout.buffer.write(reply + b"\n")
        sys.stdout.buffer.flush()


serve_requests()
