"""Runs each command in new mount, PID and IPC namespaces, with overlays as its writable directories."""

from __future__ import annotations

import contextlib
import json
import os
import resource
import signal
import stat
from typing import Any

from evolve_harness import linux, memory

from .execution import Execution, classify_file, list_entries
from .protocol import Mount, Reply, Request

NOBODY_ID = 65534
MAX_TASKS = 4096


class OverlayRunner:
    def __init__(self, config: dict[str, Any]) -> None:
        self.layers_directory: str = config["layersDirectory"]
        self.seccomp_filter = bytes.fromhex(config["seccompFilter"])
        self.is_root = os.getuid() == 0
        linux.maximize_oom_score()
        if self.is_root:
            # The command's capabilities would let it change the modes of the host's device files.
            for entry in os.scandir("/dev"):
                if not entry.is_symlink():
                    linux.make_read_only(entry.path, allows_devices=True)
        else:
            linux.enter_user_namespace(os.getuid(), os.getgid())
            # Only the owner of the current PID namespace can return to it.
            linux.unshare(linux.NEW_PIDS | linux.NEW_MOUNTS)
            if os.fork() != 0:
                os.wait()
                os._exit(1)
            linux.mount_proc()
        self.pid_namespace = os.open("/proc/self/ns/pid", os.O_RDONLY)
        self.disk_fd = os.open(self.layers_directory, os.O_RDONLY)

    def run_request(self, request: Request) -> bytes:
        # Earlier children are reaped only now, so that no reply waits for the teardown of their mounts.
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        reader, writer = os.pipe()
        linux.unshare(linux.NEW_PIDS)
        if os.fork() == 0:
            try:
                with open(writer, "w") as file:
                    file.write(json.dumps(self.run_as_init(request)))
            finally:
                os._exit(0)
        linux.set_pid_namespace(self.pid_namespace)
        os.close(writer)
        with open(reader, "rb") as replies:
            # A command can make its PID 1 fail, by lowering that process's resource limits.
            return replies.read() or b"null"

    def run_as_init(self, request: Request) -> Reply:
        # The command can send PID 1 only the signals that it handles.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            linux.unshare(linux.NEW_MOUNTS | linux.NEW_IPC)
            linux.mount_proc()
            self.mount_view(request)
            execution = Execution(request, lambda: memory.list_other_pids(1), self.disk_fd)
            if request.get("agent"):
                from .agent import yield_cores

                execution.on_sample = yield_cores
            self.confine_children()
            execution.start_shell()
        except (OSError, ValueError) as error:
            return {"error": str(error)}
        reply = execution.run_command()
        # This directory was opened before a mount hid it.
        os.fchdir(self.disk_fd)
        uppers = [mount["upper"] and self.get_relative_path(mount["upper"]) for mount in request["mounts"]]
        reply["writes"] = [list_writes(upper) if upper else [] for upper in uppers]
        return reply

    def mount_view(self, request: Request) -> None:
        for path in request["whiteouts"]:
            with contextlib.suppress(FileExistsError):
                os.mknod(path, stat.S_IFCHR, 0)
        # Opened first, since a mount may cover the source of a later one.
        sources = [[os.open(path, os.O_PATH) for path in mount["layers"]] for mount in request["mounts"]]
        linux.mount_tmpfs(b"/tmp", request["memoryBytes"])
        for mount, descriptors in zip(request["mounts"], sources):
            mount_layers(mount, [f"/proc/self/fd/{descriptor}" for descriptor in descriptors])
        linux.bind_mount("/empty", self.layers_directory)

    def get_relative_path(self, path: str) -> str:
        return path[len(self.layers_directory) + 1 :]

    def confine_children(self) -> None:
        """This process keeps the capabilities that `exec` drops, so a child can't access it through /proc."""
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NPROC)
        limit = MAX_TASKS if hard_limit < 0 else min(MAX_TASKS, hard_limit)
        resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
        if self.is_root:
            linux.switch_user_with_file_access(NOBODY_ID)
        linux.add_seccomp_filter(self.seccomp_filter)


def mount_layers(mount: Mount, layers: list[str]) -> None:
    target, upper = mount["at"], mount["upper"]
    if not os.path.exists(target):
        linux.create_mount_point(layers[0], target)
    # Without "volatile", unmounting syncs the whole file system.
    options = f"userxattr,lowerdir={':'.join(layers)}"
    if upper:
        for path in (upper, f"{upper}.work"):
            os.makedirs(path, exist_ok=True)
        linux.mount_overlay(target, f"{options},upperdir={upper},workdir={upper}.work,volatile")
        os.chmod(f"{upper}.work/work", 0o700)
    elif len(layers) > 1:
        linux.mount_overlay(target, options)
    else:
        linux.bind_mount(layers[0], target)


def list_writes(upper: str) -> list[tuple[str, str]]:
    writes = []
    os.chmod(upper, 0o755)
    for path, status in list_entries(upper).items():
        if stat.S_ISDIR(status.st_mode):
            kind = "replaced" if "user.overlay.opaque" in os.listxattr(f"{upper}/{path}") else "directory"
        else:
            kind = "deleted" if stat.S_ISCHR(status.st_mode) else classify_file(status.st_mode)
        writes.append((path, kind))
    return writes
