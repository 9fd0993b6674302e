"""Installed as sitecustomize: profiles each interpreter, and writes `FunctionSample` lines here."""

from __future__ import annotations

import atexit
import cProfile
import json
import os

ROOT = os.environ["EVOLVE_PROFILE_ROOT"] + os.sep
profiler = cProfile.Profile()


def get_location(file_name: str, line: int) -> str:
    """Returns a relative path and a line for the repository's own files, else only the file's name."""
    path = os.path.realpath(file_name)
    if path.startswith(ROOT) and os.path.isfile(path) and "site-packages" not in path:
        return f"{path[len(ROOT) :]}:{line}"
    return os.path.basename(file_name)


def write_samples() -> None:
    profiler.disable()
    samples = []
    for entry in profiler.getstats():
        code = entry.code
        if isinstance(code, str):
            name, location = code.strip("<>").removeprefix("built-in method "), ""
        else:
            name = getattr(code, "co_qualname", code.co_name)
            location = get_location(code.co_filename, code.co_firstlineno)
        samples.append([name, location, entry.inlinetime, entry.totaltime, entry.callcount])
    with open(os.path.join(os.path.dirname(__file__), f"{os.getpid()}.ndjson"), "w") as file:
        file.writelines(f"{json.dumps(sample)}\n" for sample in samples)


atexit.register(write_samples)
profiler.enable()
