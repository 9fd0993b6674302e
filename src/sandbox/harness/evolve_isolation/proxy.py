"""The evaluator's side of the calls: connections to workers, and handles for the candidate's objects."""

from __future__ import annotations

import functools
import gc
import os
import pickle
import random
import re
import socket
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from time import perf_counter, process_time
from types import SimpleNamespace
from typing import Any, Callable, NoReturn

from . import clock, errors, frames, plain_data, seeding
from .exports import Exports, copy_into, read_argument_files
from .settings import SOCKET_PATH, Settings, log_observation

# A stateless function gets a new worker for this many calls, or for 2 once start-up has taken this long.
MAX_FRESH_CALLS, MAX_STARTUP_SECONDS = 16, 2.0
MAX_UNCOLLECTED_WORKERS = 32
MAX_SIGNATURES = 16
NUMBA_SCALAR = r"(?:bool_?|u?int(?:8|16|32|64)|float(?:32|64)|complex(?:64|128))"
NUMBA_SIGNATURE = re.compile(rf"(?:{NUMBA_SCALAR}(?:\[[1-4][CFA]\])?,){{0,16}}")

Path = tuple[str, ...]
_workers: weakref.WeakSet[Worker] = weakref.WeakSet()
# By path. A worker compiles it before it runs any of the candidate's code, and only workers unmarshal it.
_bytecode: dict[str, bytes | None] = {}


class Handle:
    """An object in a worker. It equals only itself, and has no length, index or arithmetic.

    Its attributes and items stay the same until the next call.
    """

    __slots__ = ("__weakref__", "_address", "_class_name", "_owner")
    _owner: Program | Worker
    # A path from the module, or an index in the worker.
    _address: Path | int
    _class_name: str

    def __init__(self, owner: Program | Worker, address: Path | int, class_name: str) -> None:
        for name, value in (("_owner", owner), ("_address", address), ("_class_name", str(class_name)[:100])):
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name == "__name__":
            return self._class_name
        if name.startswith("__"):
            raise AttributeError(name)
        return self._owner.read("getattr", self, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._owner.request("setattr", self, (name, value), {})

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._owner.read("list", self)))

    def __dir__(self) -> list[str]:
        return list(self._owner.read("dir", self))

    def __repr__(self) -> str:
        return f"<the candidate's {self._class_name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        fields = dict(self._owner.read("fields", self))
        return SimpleNamespace, (), {name: value for name, value in fields.items() if name[:2] != "__"}

    def __deepcopy__(self, _memo: object) -> Any:
        return self._owner.request("deepcopy", self, (), {})


class CallableHandle(Handle):
    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self._owner, Worker):
            # Otherwise an object could imitate an array or a string, with a `sum` or a `count` of its own.
            if not self._owner.settings["allowsMethodCalls"]:
                raise TypeError(
                    f"the candidate must return plain data, not an object with {self._class_name}()"
                )
            log_observation("method_call")
        return self._owner.request("call", self, args, kwargs)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, Handle) and bool(value._owner.request("isinstance", value, (self,), {}))


class IteratorHandle(Handle):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self._owner.request("next", self, (), {})


HANDLE_CLASSES = {"object": Handle, "callable": CallableHandle, "iterator": IteratorHandle}


class Worker:
    """A connection to a new worker process, which is killed when the connection closes."""

    def __init__(self, program: Program, descriptors: list[int]) -> None:
        if len(_workers) > MAX_UNCOLLECTED_WORKERS:
            gc.collect()
        _workers.add(self)
        log_observation("worker_start")
        self.program, self.settings = program, program.settings
        self.connection = socket.socket(socket.AF_UNIX)
        self.close = weakref.finalize(self, self.connection.close)
        self.connection.settimeout(None)
        self.connection.connect(SOCKET_PATH)
        socket.send_fds(self.connection, [b"\0"], descriptors)
        self.lock = threading.RLock()
        reference = weakref.proxy(self)
        self.exports = Exports(self.settings, lambda value: Worker.describe_handle(reference, value))
        self.handles: weakref.WeakValueDictionary[int, Handle] | None = None
        self.cached_reads: dict[tuple[Any, ...], Any] = {}
        self.seconds_by_call: dict[int, float] = {}
        self.assigned: dict[str, object] = {}
        self.signatures: list[tuple[str, str]] = []

    def read(self, operation: str, target: Handle, *args: str) -> Any:
        key = (operation, target._address, *args)
        if key not in self.cached_reads:
            self.cached_reads[key] = self.request(operation, target, args, {})
        return self.cached_reads[key]

    def request(
        self,
        operation: str,
        target: Handle | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        shares_random_state: bool = True,
    ) -> Any:
        is_call = operation == "call"
        copies_back = is_call and self.settings["copiesArgumentsBack"]
        with self.lock:
            clock.active_calls.append(None)
            try:
                with clock.ClockPause():
                    if is_call or operation == "setattr":
                        self.cached_reads.clear()
                    files = read_argument_files([*args, *kwargs.values()]) if is_call else {}
                    assigned = self.list_new_assignments() if is_call else {}
                    options = (files, assigned, sys.stdout is not sys.__stdout__, copies_back)
                    # An address pickles several times faster than its handle.
                    address = () if target is None else target._address
                    payload = self.exports.serialize((operation, address, args, kwargs, options))
                reply = self.exchange(payload, operation, target, bool(args or kwargs), shares_random_state)
            finally:
                clock.active_calls.pop()
        value, error, arguments, output, reads, self.signatures = reply
        if output and sys.stdout is not sys.__stdout__:
            sys.stdout.write(output)
        for path in reads if self.settings["tracesReads"] else ():
            log_observation("file_read", path)
        if copies_back:
            for original, changed in zip([*args, *kwargs.values()], arguments):
                copy_into(original, changed)
        if error:
            raise self.build_error(*error)
        return value

    def exchange(
        self, payload: bytes, operation: str, target: object, has_arguments: bool, shares_random_state: bool
    ) -> Any:
        """Sends a request, serves the worker's callbacks, and returns the decoded reply."""
        shares_random_state = shares_random_state and self.settings["sharesRandomState"]
        decode = functools.partial(self.decode_reference, operation in ("load", "member"))
        callee = target if operation == "call" else None
        start, cpu_start, kind, request = perf_counter(), process_time(), "request", payload
        try:
            while True:
                header = (kind, clock.offsets["wall"], shares_random_state and seeding.get_state())
                frames.send_frame(self.connection, pickle.dumps((*header, payload), 5))
                reply = frames.receive_frame(self.connection)
                kind, random_state, body = plain_data.deserialize(reply, decode)
                if shares_random_state:
                    seeding.set_state(random_state)
                if kind == "reply":
                    break
                kind, payload, callee = "reply", self.run_callback(*body), None
        except frames.ConnectionClosed as closed:
            self.program.on_exit(closed.exit_code)
        except BaseException:
            # After an alarm or a malformed reply, the position in the stream is unknown.
            self.close()
            raise
        seconds = charged = perf_counter() - start
        if isinstance(callee, Handle) and not self.settings["keepsState"]:
            # A repeated call takes as long as the first, so a reused worker gains nothing from a cache.
            # An object has state, so a call of its method is a repeat only if it has the same result.
            is_method = callee._owner is self
            if has_arguments or not is_method:
                key = hash((request, is_method and reply))
                charged = max(seconds, self.seconds_by_call.setdefault(key, seconds))
        clock.advance_clocks(charged - seconds, max(0, charged - (process_time() - cpu_start)))
        return body

    def run_callback(self, operation: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        try:
            return self.exports.serialize((self.exports.run_operation(operation, args, kwargs), None))
        except BaseException as error:
            return self.exports.serialize(
                (None, (errors.describe_error(error), self.exports.add_object(error)))
            )

    def list_new_assignments(self) -> dict[str, object]:
        assignments = self.program.list_assignments()
        changed = {
            k: v for k, v in assignments.items() if k not in self.assigned or self.assigned[k] is not v
        }
        self.assigned = assignments
        return changed

    def build_error(self, description: Any, stack: Any, index: int | None) -> BaseException:
        # An exception of a callback passes through the candidate unchanged.
        if index is not None and isinstance(self.exports.objects[index], BaseException):
            return self.exports.objects[index]  # type: ignore[no-any-return]
        error = errors.build_error(*description)
        stack = [(str(path), int(line), str(name)) for path, line, name in stack]
        # Only the candidate's own lines are quoted, since it chooses the paths.
        lines = dict(enumerate(self.settings["source"].splitlines(), 1))
        summaries = [
            (path, line, name, lines.get(line, "") if path == self.settings["candidatePath"] else "")
            for path, line, name in stack
        ]
        note = "".join(traceback.format_list(summaries)).rstrip()
        vars(error).update(candidate_frames=stack, __notes__=[note] if note else [])
        return error

    def describe_handle(self, value: object) -> tuple[Any, ...] | None:
        handle = value if isinstance(value, Handle) else self.program.handles_by_function.get(id(value))
        if handle is None:
            return None
        if isinstance(handle._owner, Worker) and handle._owner.connection is not self.connection:
            raise TypeError(f"only plain data may pass from one call to another, not {handle!r}")
        return "handle", handle._address

    def decode_reference(self, allows_members: bool, tag: str, *fields: Any) -> Any:
        if tag == "export":
            return self.exports.objects[fields[0]]
        if tag == "instance":
            return self.exports.build_instance(*fields)
        if tag == "error_class":
            return errors.build_class(*fields)
        if tag == "awaitable":
            return create_awaitable(*fields)
        address, class_name = fields
        if type(address) is tuple:
            # A member's methods can always be called, so a call's result must not be one.
            if not allows_members:
                raise TypeError(f"the candidate's reply refers to its member {address}")
            return self.program.get_handle(tag, address, class_name)
        if self.handles is None:
            self.handles = weakref.WeakValueDictionary()
        return self.handles.setdefault(address, HANDLE_CLASSES[tag](self, address, class_name))


async def create_awaitable(value: object) -> object:
    return value


class Program:
    """One import of the candidate. It selects the worker for each operation on the module's members."""

    def __init__(
        self, settings: Settings, scope: dict[str, Any], on_exit: Callable[[int], NoReturn], has_stdio: bool
    ) -> None:
        self.settings, self.scope, self.on_exit = settings, scope, on_exit
        self.module_name = scope.get("__name__", "builtins")
        self.descriptors = [0, 1, 2] if has_stdio else [2]
        self.handles: dict[Path, Handle] = {}
        self.handles_by_function: dict[int, Handle] = {}
        # The entries of `scope` that the evaluator has not assigned. None if `scope` holds its own variables.
        self.members: dict[str, object] | None = None
        # What the evaluator put in `scope` before the import.
        self.predefined: dict[str, object] = {}
        self.pid = os.getpid()
        # By the path of a function. The key None has the stateful worker, or else an unused one.
        self.workers: dict[Path | None, Worker] = {}
        self.call_counts: dict[Path, int] = {}
        self.signatures: dict[Path, list[tuple[str, str]]] = {}
        self.started_count, self.startup_seconds = 0, 0.0

    def start_worker(self, path: Path = ()) -> tuple[Worker, dict[str, Any]]:
        """Returns a worker that has imported the candidate and, for the first one, the module's members."""
        start, is_first = perf_counter(), self.started_count == 0
        self.started_count += 1
        worker = Worker(self, self.descriptors)
        source_path = self.settings["candidatePath"]
        if source_path not in _bytecode:
            _bytecode[source_path] = worker.request("compile", None, (source_path,), {}, False)
        options = {
            "name": self.module_name,
            "path": source_path,
            "bytecode": _bytecode[source_path],
            "listsMembers": is_first,
            "searchPath": sys.path,
            "argv": sys.argv if self.module_name == "__main__" else None,
            # It follows the evaluator's generator without revealing its state.
            "randomSeed": hash((self.started_count, random.getstate()[1])) % 2**32,
            "predefined": self.predefined,
            "signatures": self.signatures.get(path, []),
            "tracesReads": self.settings["tracesReads"],
        }
        members = worker.request("load", None, (options,), {}, shares_random_state=is_first)
        self.startup_seconds += perf_counter() - start
        return worker, members

    def read(self, operation: str, target: Handle, *args: str) -> Any:
        return self.request(operation, target, args, {})

    def request(self, operation: str, target: Handle, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.pid != os.getpid():
            self.pid, self.workers = os.getpid(), {}
        assert isinstance(target._address, tuple)
        path = target._address
        if operation == "getattr":
            operation = "member"
        if self.settings["keepsState"]:
            if None not in self.workers or not self.workers[None].close.alive:
                self.workers[None] = self.start_worker()[0]
            return self.workers[None].request(operation, target, args, kwargs)

        is_call = operation == "call"
        worker = (self.workers.pop(path, None) if is_call else None) or self.workers.pop(None, None)
        if worker is None:
            # The import is a request too, whose own adjustments must not count.
            offsets = dict(clock.offsets)
            with clock.ClockPause():
                worker = self.start_worker(path)[0]
                clock.offsets.update(offsets)
        try:
            return worker.request(operation, target, args, kwargs)
        finally:
            self.release_worker(worker, path if is_call else None)

    def release_worker(self, worker: Worker, path: Path | None) -> None:
        """Two functions never share a stateless worker. One that is called often keeps its own."""
        if path is not None:
            count = self.call_counts[path] = self.call_counts.get(path, 0) + 1
            self.signatures[path] = [
                (name, signature)
                for name, signature in worker.signatures[:MAX_SIGNATURES]
                if (name,) in self.handles and NUMBA_SIGNATURE.fullmatch(signature)
            ]
            is_reused = count >= (2 if self.startup_seconds > MAX_STARTUP_SECONDS else MAX_FRESH_CALLS)
        else:
            is_reused = worker.handles is None
        if is_reused and worker.close.alive:
            self.workers[path] = worker
        elif worker.handles is None:
            worker.close()

    def get_handle(self, tag: str, path: Path, class_name: str) -> Handle:
        return self.handles.setdefault(path, HANDLE_CLASSES[tag](self, path, class_name))

    def list_assignments(self) -> dict[str, object]:
        """The variables that the evaluator has set in the candidate's module."""
        members = self.members
        if members is None:
            return {}
        return {
            k: v
            for k, v in list(self.scope.items())
            if (k not in members or members[k] is not v) and k[:2] != "__"
        }
