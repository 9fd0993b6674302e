"""Starts the fork server. Its imports can fail too, on an interpreter that was built without `ctypes`."""

from .errors import exit_with_error

try:
    from .server import run_fork_server

    run_fork_server()
except Exception as error:
    exit_with_error(error)
