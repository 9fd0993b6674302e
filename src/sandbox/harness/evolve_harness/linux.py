"""The system calls that Python 3.9 has no wrapper for."""

from __future__ import annotations

import ctypes
import fcntl
import os
import resource
import struct

NEW_MOUNTS, NEW_IPC, NEW_USER, NEW_PIDS, NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
# Builds against glibc 2.17 or older lack `os.O_TMPFILE`.
O_TMPFILE = 0o20000000 | os.O_DIRECTORY

_READ_ONLY, _NO_SUID, _NO_DEVICES, _NO_EXEC, _BIND, _RECURSIVE = 1, 2, 4, 8, 0x1000, 0x4000
_REMOUNT = 0x20
_MAX_TASKS = 256
_MAX_OPEN_FILES = min(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
_SET_DUMPABLE, _SIGKILL, _COLLAPSE = 4, 9, 25
_SET_SECCOMP, _SECCOMP_MODE_FILTER = 22, 2
_SET_SECURE_BITS, _NO_SETUID_FIXUP, _CAP_AMBIENT, _AMBIENT_RAISE = 28, 4, 47, 2
_FILE_CAPABILITIES = (1, 3)  # CAP_DAC_OVERRIDE, CAP_FOWNER
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 1
_SHARED_MEMORY, _SHARED_DESCRIPTORS, _SIGCHLD, _SET_SIGNAL_MASK = 0x100, 0x400, 17, 2
_PIDFD_OPEN = 434  # The same on x64 and arm64.
_CAPABILITIES_V3 = struct.pack("Ii", 0x20080522, 0)
_NO_CAPABILITIES = bytes(24)

_libc = ctypes.CDLL(None, use_errno=True)
_unshare, _setns, _mount, _capset, _kill = _libc.unshare, _libc.setns, _libc.mount, _libc.capset, _libc.kill
_syscall = _libc.syscall
_fork = ctypes.PyDLL(None, use_errno=True).fork
_clone, _pause, _sigprocmask = _libc.clone, _libc.pause, _libc.sigprocmask
_ALL_SIGNALS, _NO_SIGNALS = b"\xff" * 128, bytes(128)
_INIT_STACK = ctypes.create_string_buffer(2**14)
_INIT_STACK_TOP = ctypes.c_void_p((ctypes.addressof(_INIT_STACK) + len(_INIT_STACK)) & ~15)


def fork() -> int:
    """For a single-threaded process, which does not need the hooks that make `os.fork` slower."""
    pid: int = _fork()
    _check_result(pid, "fork")
    return pid


def start_init() -> int:
    """Starts an idle PID 1 for a new PID namespace. It shares the caller's memory, so no page is copied.

    The kernel discards the signals that PID 1 sends itself, so there `abort()` ends in SIGSEGV.
    """
    # A signal handler would run on the caller's memory.
    _sigprocmask(_SET_SIGNAL_MASK, _ALL_SIGNALS, None)
    pid: int = _clone(_pause, _INIT_STACK_TOP, _SHARED_MEMORY | _SHARED_DESCRIPTORS | _SIGCHLD, None)
    _sigprocmask(_SET_SIGNAL_MASK, _NO_SIGNALS, None)
    _check_result(pid, "clone")
    return pid


def open_pidfd(pid: int) -> int:
    """Portable Python builds are compiled against old kernel headers, and so lack `os.pidfd_open`."""
    descriptor: int = _syscall(_PIDFD_OPEN, pid, 0)
    _check_result(descriptor, "pidfd_open")
    return descriptor


def unshare(namespaces: int) -> None:
    _check_result(_unshare(namespaces), "unshare")


def enter_user_namespace(uid: int, gid: int) -> None:
    """The caller has `uid`, `gid` and all capabilities in the new namespace."""
    maps = {"setgroups": "deny", "uid_map": f"{uid} {os.getuid()} 1", "gid_map": f"{gid} {os.getgid()} 1"}
    unshare(NEW_USER)
    for name, content in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(content)


def set_pid_namespace(descriptor: int) -> None:
    _check_result(_setns(descriptor, NEW_PIDS), "setns")


def mount_tmpfs(target: bytes, size: int) -> None:
    options = b"size=%d,nr_inodes=200000" % size
    _check_result(_mount(b"tmpfs", target, b"tmpfs", _NO_SUID | _NO_DEVICES, options), "mount tmpfs")


def mount_overlay(target: str, options: str) -> None:
    flags = _NO_SUID | _NO_DEVICES
    _check_result(_mount(b"overlay", target.encode(), b"overlay", flags, options.encode()), "mount overlay")


def mount_proc() -> None:
    flags = _READ_ONLY | _NO_SUID | _NO_DEVICES | _NO_EXEC
    _check_result(_mount(b"proc", b"/proc", b"proc", flags, None), "mount proc")


def create_mount_point(source: str, target: str) -> None:
    """Creates an empty directory or file at `target`, whichever `source` is."""
    is_directory = os.path.isdir(source)
    os.makedirs(target if is_directory else os.path.dirname(target), exist_ok=True)
    if not is_directory:
        os.close(os.open(target, os.O_CREAT))


def bind_mount(source: str, target: str) -> None:
    """The new mount is read-only if its source is."""
    _check_result(_mount(source.encode(), target.encode(), None, _BIND | _RECURSIVE, None), f"bind {target}")


def make_read_only(target: str, allows_devices: bool = False) -> None:
    flags = _REMOUNT | _BIND | _READ_ONLY | _NO_SUID | (0 if allows_devices else _NO_DEVICES)
    _check_result(_mount(None, target.encode(), None, flags, None), f"remount {target}")


def maximize_oom_score() -> None:
    """Makes the out-of-memory killer select this process or a descendant, rather than the service."""
    with open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def set_limits(memory_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_NPROC, (_MAX_TASKS, _MAX_TASKS))
    resource.setrlimit(resource.RLIMIT_NOFILE, (_MAX_OPEN_FILES, _MAX_OPEN_FILES))
    resource.setrlimit(resource.RLIMIT_FSIZE, (memory_bytes, memory_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def drop_privileges() -> None:
    # With no UID mapping, this user namespace cannot create another, and owns none of those above.
    unshare(NEW_USER)
    _check_result(_capset(_CAPABILITIES_V3, _NO_CAPABILITIES), "capset")


def switch_user_with_file_access(uid: int) -> None:
    """For root: becomes `uid`, and keeps across `exec` only the capabilities that access root's files."""
    _check_result(_libc.prctl(_SET_SECURE_BITS, _NO_SETUID_FIXUP, 0, 0, 0), "prctl")
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
    mask = sum(1 << capability for capability in _FILE_CAPABILITIES)
    # The effective, permitted and inheritable sets, in two halves.
    sets = ctypes.create_string_buffer(_NO_CAPABILITIES, len(_NO_CAPABILITIES))
    _check_result(_libc.capget(_CAPABILITIES_V3, sets), "capget")
    struct.pack_into("I", sets, 8, mask)
    _check_result(_capset(_CAPABILITIES_V3, sets), "capset")
    for capability in _FILE_CAPABILITIES:
        _check_result(_libc.prctl(_CAP_AMBIENT, _AMBIENT_RAISE, capability, 0, 0), "prctl")


def add_seccomp_filter(program: bytes) -> None:
    instructions = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    _check_result(_libc.prctl(_SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0), "seccomp")


def set_dumpable(is_dumpable: bool) -> None:
    """If false, this process's /proc entries are inaccessible to other processes of the same user."""
    _check_result(_libc.prctl(_SET_DUMPABLE, int(is_dumpable), 0, 0, 0), "prctl")


def enable_loopback() -> None:
    descriptor = _libc.socket(2, 2, 0)  # AF_INET, SOCK_DGRAM
    fcntl.ioctl(descriptor, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))
    os.close(descriptor)


def collapse_heap() -> None:
    """Moves the heap to huge pages, which a fork maps and unmaps faster. Older kernels ignore it."""
    with open("/proc/self/maps") as maps:
        for line in maps.readlines():
            span, mode, _, _, inode, *name = line.split()
            if mode == "rw-p" and inode == "0" and name in ([], ["[heap]"]):
                start, end = (int(address, 16) for address in span.split("-"))
                _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _COLLAPSE)


def kill_other_processes() -> None:
    """Kills every process in this PID namespace except the caller and PID 1."""
    _kill(-1, _SIGKILL)


def _check_result(result: int, call: str) -> None:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{call}: {os.strerror(code)}")
