"""Reports a failure of the harness itself, as the line that src/sandbox/python/fork-server.ts parses."""

from __future__ import annotations

import errno
import os
from typing import NoReturn

# What a kernel or a security module returns when it denies a namespace or a mount.
DENIED_ERRNOS = (errno.EPERM, errno.EACCES, errno.ENOSPC, errno.EINVAL, errno.EROFS, errno.EUSERS)


def exit_with_error(error: BaseException) -> NoReturn:
    message = " ".join(f"{type(error).__name__}: {error}".split())[:500]
    os.write(2, f"\nevolve-harness-error {classify_error(error)} {message}\n".encode("utf-8", "replace"))
    os._exit(1)


def classify_error(error: BaseException) -> str:
    if isinstance(error, (ImportError, AttributeError)):
        return "interpreter"
    if isinstance(error, OSError) and error.errno == errno.ENOSYS:
        return "kernel"
    return "denied" if isinstance(error, OSError) and error.errno in DENIED_ERRNOS else "unexpected"
