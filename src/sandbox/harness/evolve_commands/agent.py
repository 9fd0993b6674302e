"""What a coding agent needs beyond a command: sockets that the service serves, and pauses for timed steps."""

from __future__ import annotations

import array
import contextlib
import fcntl
import json
import os
import signal
import socket

from .protocol import CORES_LOCK_FD, IPC_FD, QUEUE_LOCK_FD


def send_listeners(ports: list[int]) -> None:
    """Listens in this network namespace, and sends each socket as Node's `process.send` does."""
    with socket.socket(fileno=IPC_FD) as channel:
        channel.setblocking(True)
        for port in ports:
            with socket.create_server(("127.0.0.1", port)) as listener:
                message = json.dumps({"cmd": "NODE_HANDLE", "type": "net.Server", "msg": port})
                rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener.fileno()]))
                channel.sendmsg([f"{message}\n".encode()], [rights])
                # The acknowledgment. Node takes one descriptor for each read.
                channel.recv(1024)


def yield_cores() -> None:
    """For PID 1: stops all other processes while a timed step runs, which they would disturb."""
    try:
        fcntl.flock(QUEUE_LOCK_FD, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        signal_processes(signal.SIGSTOP)
        fcntl.flock(CORES_LOCK_FD, fcntl.LOCK_UN)
        fcntl.flock(QUEUE_LOCK_FD, fcntl.LOCK_EX)
        fcntl.flock(CORES_LOCK_FD, fcntl.LOCK_SH)
        signal_processes(signal.SIGCONT)
    fcntl.flock(QUEUE_LOCK_FD, fcntl.LOCK_UN)


def signal_processes(number: int) -> None:
    assert os.getpid() == 1
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, number)
