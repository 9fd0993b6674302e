"""Makes the evaluator's clocks measure a call as if it ran in the evaluator's process."""

from __future__ import annotations

import sys
import time
from time import perf_counter
from typing import Any, Callable

# In seconds, added to the real clocks.
offsets = {"wall": 0.0, "cpu": 0.0}
# One element for each call in progress, in any thread.
active_calls: list[None] = []
_CLOCKS = {
    "perf_counter": "wall",
    "monotonic": "wall",
    "time": "wall",
    "process_time": "cpu",
    "thread_time": "cpu",
}
_read_cpu_time = time.process_time


class Clock:
    """A class, since a function that is stored in another class would become a method."""

    def __init__(self, read: Callable[[], Any], kind: str, is_integer: bool) -> None:
        self.read, self.kind, self.is_integer = read, kind, is_integer

    def __call__(self) -> Any:
        offset = offsets[self.kind]
        return self.read() + (int(offset * 1e9) if self.is_integer else offset)


def install_clocks(kinds: tuple[str, ...] = ("wall", "cpu")) -> None:
    for name, kind in _CLOCKS.items():
        for suffix in ("", "_ns") if kind in kinds else ():
            vars(time)[name + suffix] = Clock(vars(time)[name + suffix], kind, bool(suffix))
    # It may have been preloaded, with the real clock as a default argument.
    timeit = sys.modules.get("timeit")
    if timeit:
        vars(timeit)["default_timer"] = time.perf_counter
        for function in (timeit.timeit, timeit.repeat, timeit.Timer.__init__):
            defaults = function.__defaults__
            function.__defaults__ = tuple(time.perf_counter if x is perf_counter else x for x in defaults)


class ClockPause:
    """A context for work that precedes a call. It has no effect if it overlaps another thread's call."""

    def __enter__(self) -> None:
        self.start, self.cpu_start, self.was_idle = perf_counter(), _read_cpu_time(), len(active_calls) <= 1

    def __exit__(self, *_exception: object) -> None:
        if self.was_idle and len(active_calls) <= 1:
            offsets["wall"] -= perf_counter() - self.start
            offsets["cpu"] -= _read_cpu_time() - self.cpu_start


def advance_clocks(wall_seconds: float, cpu_seconds: float) -> None:
    offsets["wall"] += wall_seconds
    offsets["cpu"] += cpu_seconds
