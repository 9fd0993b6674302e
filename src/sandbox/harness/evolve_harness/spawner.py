"""Forks a worker for each connection of the evaluator. It never receives the evaluator's script or data.

With nested namespaces, it is the evaluation's child and gives each worker namespaces of its own. On the cold
path it runs in a second sandbox, which it clears whenever no worker is left.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
from typing import NamedTuple, NoReturn

from evolve_isolation import frames, settings, worker

from . import linux, workdir
from .job import INPUTS_DIR, Job

VIEW_DIR = "/tmp/inputs"
# On the cold path, a socket between the two sandboxes. Mirrored in src/sandbox/python/fork-server.ts.
PEER_FD = 4


def start_spawner(job: Job, is_nested: bool, links: dict[str, str], private_fds: list[int]) -> None:
    """Called in the evaluation's process, before it has read its script."""
    os.mkdir(settings.DIRECTORY)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(settings.SOCKET_PATH)
        listener.listen(128)
        if not is_nested:
            with socket.socket(fileno=PEER_FD) as peer:
                socket.send_fds(peer, [b"\0"], [listener.fileno()])
        elif linux.fork() == 0:
            for descriptor in private_fds:
                os.close(descriptor)
            try:
                hide_private_inputs(job)
                Spawner(job, True, links, listener).serve_connections()
            except Exception as error:
                report_setup_error(listener.accept()[0], error)


def run_cold_spawner(job: Job, links: dict[str, str]) -> NoReturn:
    with socket.socket(fileno=PEER_FD) as peer:
        _, (descriptor,), _, _ = socket.recv_fds(peer, 1, 1)
    Spawner(job, False, links, socket.socket(fileno=descriptor)).serve_connections()


def report_setup_error(connection: socket.socket, error: Exception) -> NoReturn:
    """Writes `error` to the evaluator's standard error, which is the last descriptor that it sends."""
    try:
        descriptor = socket.recv_fds(connection, 1, 3)[1][-1]
        os.write(descriptor, f"The worker could not start: {type(error).__name__}: {error}\n".encode())
    finally:
        os._exit(1)


def hide_private_inputs(job: Job) -> None:
    assert job["isolation"]
    linux.unshare(linux.NEW_MOUNTS)
    if job["isolation"]["tracesReads"]:
        return
    linux.mount_tmpfs(b"/tmp", job["memoryBytes"])
    os.mkdir(VIEW_DIR)
    for name in job["isolation"]["readable"]:
        source, target = f"{INPUTS_DIR}/{name}", f"{VIEW_DIR}/{name}"
        linux.create_mount_point(source, target)
        linux.bind_mount(source, target)
    linux.bind_mount(VIEW_DIR, INPUTS_DIR)
    linux.make_read_only(INPUTS_DIR)


class WorkerProcess(NamedTuple):
    pid: int
    pidfd: int
    connection: socket.socket
    # PID 1 of the worker's namespace, if it has one.
    init_pid: int | None


class Spawner:
    def __init__(self, job: Job, is_nested: bool, links: dict[str, str], listener: socket.socket) -> None:
        os.environ.update(job["env"])
        self.job, self.is_nested, self.links, self.listener = job, is_nested, links, listener
        self.pid_namespace = os.open("/proc/self/ns/pid", os.O_RDONLY) if is_nested else None
        # Each worker, under its pidfd and under its connection's descriptor.
        self.workers: dict[int, WorkerProcess] = {}
        self.poller = select.poll()
        self.poller.register(listener, select.POLLIN)

    def serve_connections(self) -> NoReturn:
        while True:
            ready = [descriptor for descriptor, _ in self.poller.poll()]
            # A worker whose connection has closed is killed before the next one starts.
            for descriptor in ready:
                if descriptor in self.workers:
                    self.stop_worker(*self.workers[descriptor])
            if ready == [self.listener.fileno()]:
                connection = self.listener.accept()[0]
                try:
                    self.start_worker(connection)
                except Exception as error:
                    report_setup_error(connection, error)

    def start_worker(self, connection: socket.socket) -> None:
        init_pid = None
        if self.is_nested:
            linux.unshare(linux.NEW_PIDS)
            init_pid = linux.start_init()
        elif not self.workers:
            self.clear_sandbox()
        pid = linux.fork()
        if pid == 0:
            try:
                self.confine_worker()
            except Exception as error:
                report_setup_error(connection, error)
            try:
                worker.run_worker(connection)
            finally:
                os._exit(1)
        if self.pid_namespace is not None:
            linux.set_pid_namespace(self.pid_namespace)
        pidfd = linux.open_pidfd(pid)
        self.workers[pidfd] = self.workers[connection.fileno()] = WorkerProcess(
            pid, pidfd, connection, init_pid
        )
        self.poller.register(pidfd, select.POLLIN)
        # With no events requested, only a hangup is reported.
        self.poller.register(connection, 0)

    def confine_worker(self) -> None:
        self.listener.close()
        for _, pidfd, connection, _ in set(self.workers.values()):
            os.close(pidfd)
            connection.close()
        os.setsid()
        if self.pid_namespace is None:
            linux.set_dumpable(True)
            return
        os.close(self.pid_namespace)
        linux.unshare(linux.NEW_MOUNTS | linux.NEW_IPC)
        linux.mount_proc()
        linux.mount_tmpfs(b"/tmp", self.job["memoryBytes"])
        workdir.create_links(self.links)
        workdir.prepare_directory(self.job, can_mount=True)
        linux.drop_privileges()
        linux.set_limits(self.job["memoryBytes"])

    def clear_sandbox(self) -> None:
        import shutil

        linux.kill_other_processes()
        for entry in [*os.scandir("/tmp"), *os.scandir("/spool")]:
            # Under root, bubblewrap creates `links` as another user, so no worker can change or remove them.
            if entry.stat(follow_symlinks=False).st_uid == os.getuid():
                (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.remove)(entry.path)
        workdir.create_links({path: to for path, to in self.links.items() if not os.path.lexists(path)})
        workdir.prepare_directory(self.job, can_mount=False)

    def stop_worker(self, pid: int, pidfd: int, connection: socket.socket, init_pid: int | None) -> None:
        os.kill(pid, signal.SIGKILL)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if init_pid:
            os.kill(init_pid, signal.SIGKILL)
            os.waitpid(init_pid, 0)
        with contextlib.suppress(OSError):
            connection.send(
                frames.EXIT_MARKER + exit_code.to_bytes(4, "little", signed=True), socket.MSG_DONTWAIT
            )
        for descriptor in (pidfd, connection.fileno()):
            self.poller.unregister(descriptor)
            del self.workers[descriptor]
        os.close(pidfd)
        connection.close()
