"""A worker: imports the candidate, and runs the evaluator's requests. The candidate may subvert all of it."""

from __future__ import annotations

import contextlib
import copy
import fcntl
import io
import marshal
import os
import pickle
import random
import socket
import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from types import CodeType, CoroutineType, ModuleType
from typing import Any, Callable, NoReturn

from . import clock, errors, frames, plain_data, seeding
from .exports import BINARY_OPERATORS, MUTATIONS, OPERATIONS, get_identity, get_module_path
from .settings import INPUTS_DIR

NO_REDIRECTION = contextlib.nullcontext()

_server: Server


class Reference:
    """One of the evaluator's objects. Its attributes are cached until the evaluator's code runs again."""

    __slots__ = ("__dict__", "__name__", "_index")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = vars(self)[name] = _server.call_evaluator("getattr", self, name)
        _server.cached_references.append(self)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        """For a forked process, which shares the connection."""
        return load_reference, ("object", self._index, self.__name__, callable(self))


def create_forwarder(operation: str, is_reflected: bool = False) -> Callable[..., Any]:
    def forward(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return _server.call_evaluator(
            operation, *((*args, self) if is_reflected else (self, *args)), **kwargs
        )

    return forward


class CallableReference(Reference):
    __slots__ = ()
    __call__ = create_forwarder("call")


for _name in {*OPERATIONS, *MUTATIONS} - {"call"}:
    setattr(Reference, f"__{_name}__", create_forwarder(_name))
for _name in BINARY_OPERATORS[: BINARY_OPERATORS.index("eq")]:
    setattr(Reference, f"__r{_name}__", create_forwarder(_name, is_reflected=True))


def load_reference(kind: str, *fields: Any) -> Any:
    if kind == "module":
        return import_module(*fields)
    if kind == "handle":
        return _server.resolve_address(*fields)
    index, name, is_callable = fields
    if index not in _server.references:
        reference = _server.references[index] = CallableReference() if is_callable else Reference()
        object.__setattr__(reference, "_index", index)
        object.__setattr__(reference, "__name__", name)
    return _server.references[index]


class RequestUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return load_reference if name == "load_reference" else super().find_class(module, name)


class Member:
    """An object that the evaluator refers to by its path from the module, so that any worker can find it."""

    def __init__(self, path: tuple[str, ...], value: object) -> None:
        self.path, self.value = path, value


class Awaited:
    def __init__(self, value: object) -> None:
        self.value = value


class Server:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.lock, self.lock_depth = threading.RLock(), 0
        self.module = ModuleType("candidate")
        self.objects: list[object] = []
        self.indexes: dict[object, int] = {}
        self.references: dict[int, Reference] = {}
        self.cached_references: list[Reference] = []
        self.reads: set[str] = set()
        # The evaluator's, if the seed shares it.
        self.random_state: tuple[Any, ...] | None = None

    def serve_requests(self) -> NoReturn:
        pid = os.getpid()
        # The lock is free only while the candidate runs, so that its threads can then call the evaluator.
        self.lock.acquire()
        while True:
            _, payload = self.receive_message()
            self.lock.release()
            reply = self.run_request(payload)
            if os.getpid() != pid:
                os._exit(0)
            self.lock.acquire()
            self.send_reply(reply)

    def receive_message(self) -> tuple[str, bytes]:
        kind, clock.offsets["wall"], self.random_state, payload = pickle.loads(
            frames.receive_frame(self.connection)
        )
        return kind, payload

    def restore_random_state(self) -> None:
        if self.random_state:
            seeding.set_state(self.random_state)

    def send_message(self, kind: str, body: object) -> None:
        message = (kind, self.random_state and seeding.get_state(), body)
        frames.send_frame(self.connection, plain_data.serialize(message, self.encode_reference))

    def send_reply(self, reply: tuple[Any, ...]) -> None:
        try:
            self.send_message("reply", reply)
        except Exception as error:
            self.send_message("reply", (None, self.describe_error(error), [], *reply[3:]))

    @contextlib.contextmanager
    def lock_connection(self) -> Iterator[None]:
        """Excludes the candidate's other threads and forked processes."""
        with self.lock:
            fcntl.lockf(self.connection, fcntl.LOCK_EX)
            self.lock_depth += 1
            try:
                yield
            finally:
                self.lock_depth -= 1
                if self.lock_depth == 0:
                    fcntl.lockf(self.connection, fcntl.LOCK_UN)

    def call_evaluator(self, operation: str, /, *args: Any, **kwargs: Any) -> Any:
        with self.lock_connection():
            self.send_message("callback", (operation, args, kwargs))
            kind, payload = self.receive_message()
            while kind == "request":
                self.send_reply(self.run_request(payload))
                kind, payload = self.receive_message()
            self.restore_random_state()
            if operation in ("call", *MUTATIONS):
                self.clear_cached_attributes()
        value, failure = RequestUnpickler(io.BytesIO(payload)).load()
        if failure is None:
            return value
        error = errors.build_error(*failure[0])
        vars(error)["export_index"] = failure[1]
        raise error

    def clear_cached_attributes(self) -> None:
        while self.cached_references:
            vars(self.cached_references.pop()).clear()

    def run_request(self, payload: bytes) -> tuple[Any, ...]:
        """Returns the value, the error, the arguments, the output, the files read and numba's signatures."""
        self.clear_cached_attributes()
        self.restore_random_state()
        output, arguments, value, failure = io.StringIO(), [], None, None
        try:
            operation, address, args, kwargs, options = RequestUnpickler(io.BytesIO(payload)).load()
            files, assigned, captures_output, copies_back = options
            target = address if operation == "member" else self.resolve_address(address)
            write_files(files)
            vars(self.module).update(assigned)
            arguments = [*args, *kwargs.values()] if copies_back else []
            with contextlib.redirect_stdout(output) if captures_output else NO_REDIRECTION:
                value = self.run_operation(operation, target, args, kwargs)
        except BaseException as error:
            failure = self.describe_error(error)
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except Exception:
                continue
        states = [get_argument_state(argument) for argument in arguments]
        return value, failure, states, output.getvalue(), list(self.reads), list_numba_signatures(self.module)

    def describe_error(self, error: BaseException) -> tuple[Any, ...]:
        return errors.describe_error(error), errors.list_frames(error), vars(error).get("export_index")

    def run_operation(
        self, operation: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if operation == "compile":
            return serialize_code(compile_file(*args))
        if operation == "load":
            return self.load_module(*args)
        if operation == "member":
            path = (*target, *args)
            value = self.resolve_address(path)
            return Member(path, value) if is_member(value) else value
        value = FUNCTIONS[operation](target, *args, **kwargs)
        return Awaited(import_module("asyncio").run(value)) if isinstance(value, CoroutineType) else value

    def load_module(self, options: dict[str, Any]) -> dict[str, object]:
        """With `listsMembers`, returns each name of the module, with None for a variable that holds data."""
        name, path = options["name"], options["path"]
        if not self.random_state:
            seeding.seed_generators(options["randomSeed"])
        sys.path[:], sys.argv = options["searchPath"], options["argv"] or sys.argv
        clock.install_clocks(("wall",))
        if options["tracesReads"]:
            sys.addaudithook(self.trace_read)
        name = name if name == "__main__" or name not in sys.modules else "candidate"
        spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, path))  # type: ignore[arg-type, unused-ignore]
        assert spec
        self.module = sys.modules[name] = module_from_spec(spec)
        scope = vars(self.module)
        scope.update(options["predefined"])
        exec(marshal.loads(options["bytecode"]) if options["bytecode"] else compile_file(path), scope)
        compile_numba_signatures(self.module, options["signatures"])
        if not options["listsMembers"]:
            return {}
        return {
            name: Member((name,), value) if callable(value) and is_member(value) else None
            for name, value in list(scope.items())
            if name[:2] != "__" and value is not options["predefined"].get(name, scope)
        }

    def trace_read(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int):
            path = os.path.realpath(os.fsdecode(args[0]))
            if path.startswith(f"{INPUTS_DIR}/"):
                self.reads.add(path.removeprefix(f"{INPUTS_DIR}/"))

    def resolve_address(self, address: tuple[str, ...] | int) -> object:
        if isinstance(address, int):
            return self.objects[address]
        value: object = self.module
        for name in address:
            value = getattr(value, name)
        return value

    def encode_reference(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, Reference):
            return "export", value._index
        if isinstance(value, Awaited):
            return "awaitable", value.value
        if is_error_class(value):
            return "error_class", errors.describe_class(value)
        if is_workspace_instance(value):
            fields = {k: v for k, v in vars(value).items() if k[:2] != "__"}
            return "instance", type(value).__module__, type(value).__name__, fields
        if isinstance(value, Member):
            address: object = value.path
            value = value.value
        else:
            address = self.indexes.setdefault(get_identity(value), len(self.objects))
            if address == len(self.objects):
                self.objects.append(value)
        tag = "callable" if callable(value) else "iterator" if hasattr(type(value), "__next__") else "object"
        return tag, address, str(getattr(value, "__name__", type(value).__name__))


def compile_file(path: str) -> CodeType:
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


def serialize_code(code: CodeType) -> bytes | None:
    """Returns None if `marshal` reorders a set literal, since the iteration order may affect the score."""
    bytecode = marshal.dumps(code)
    return bytecode if list_set_literals(marshal.loads(bytecode)) == list_set_literals(code) else None


def list_set_literals(code: CodeType) -> list[object]:
    return [
        list_set_literals(constant) if isinstance(constant, CodeType) else list(constant)
        for constant in code.co_consts
        if isinstance(constant, (CodeType, frozenset))
    ]


def list_fields(value: Any) -> dict[str, Any]:
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if callable(value) or not hasattr(value, "__dict__"):
        raise TypeError(f"a {type(value).__name__} is not plain data")
    return dict(vars(value))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (getattr, setattr, isinstance, next, dir, copy.deepcopy)},
    "call": OPERATIONS["call"],
    "list": list,
    "fields": list_fields,
}


def is_error_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def is_workspace_instance(value: object) -> bool:
    return hasattr(value, "__dict__") and get_module_path(type(value).__module__).startswith(f"{INPUTS_DIR}/")


def is_member(value: object) -> bool:
    """Whether `value` would be sent as a handle."""
    if type(value) in plain_data.SCALAR_TYPES or isinstance(value, Reference) or is_error_class(value):
        return False
    return not is_workspace_instance(value) and plain_data.split_value(value) is None


def get_argument_state(argument: Any) -> object:
    if isinstance(argument, random.Random):
        return argument.getstate()
    is_generator = plain_data.is_instance(argument, "numpy.random.Generator")
    return argument.bit_generator.state if is_generator else argument


def write_files(files: dict[str, bytes]) -> None:
    for path, content in files.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # A workspace file that the worker can read is already there, and read-only.
        with contextlib.suppress(OSError), open(path, "wb") as file:
            file.write(content)


def list_numba_signatures(module: ModuleType) -> list[tuple[str, str]]:
    """The next worker compiles these before its call is timed, which keeps the effect of a warm-up call."""
    if "numba" not in sys.modules:
        return []
    return [
        (
            name,
            "".join(
                f"{t.dtype}[{t.ndim}{t.layout}]," if hasattr(t, "layout") else f"{t}," for t in signature
            ),
        )
        for name, value in list(vars(module).items())
        if plain_data.is_instance(value, "numba.core.dispatcher.Dispatcher")
        for signature in value.signatures
    ]


def compile_numba_signatures(module: ModuleType, signatures: list[tuple[str, str]]) -> None:
    def parse_type(text: str) -> object:
        types = import_module("numba").types
        name, _, shape = text.partition("[")
        scalar = getattr(types, "boolean" if name.startswith("bool") else name)
        return types.Array(scalar, int(shape[0]), shape[1]) if shape else scalar

    for name, signature in signatures:
        # A function with explicit signatures rejects further compilation.
        with contextlib.suppress(Exception):
            vars(module)[name].compile(tuple(map(parse_type, signature.split(",")[:-1])))
    if signatures:
        # The first dispatch on an array would import modules, which takes milliseconds.
        import_module("numba").typeof(import_module("numpy").empty(1))


def run_worker(connection: socket.socket) -> NoReturn:
    """The evaluator sends all three streams, or its standard error, which then gets all output."""
    global _server
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
    for target, descriptor in zip((2, 1, 0), descriptors[::-1] if len(descriptors) > 1 else descriptors * 2):
        os.dup2(descriptor, target)
    for descriptor in descriptors:
        os.close(descriptor)
    _server = Server(connection)
    _server.serve_requests()
