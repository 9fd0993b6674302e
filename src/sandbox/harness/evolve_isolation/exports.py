"""What the evaluator gives a worker: copies of data, and references to its own functions and objects."""

from __future__ import annotations

import array
import collections
import enum
import functools
import io
import operator
import os
import pickle
import random
import sys
import types
from typing import Any, Callable

from . import errors, plain_data
from .settings import INPUTS_DIR, WORK_DIR, Isolation

BINARY_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor eq ne lt le gt ge".split()
# All that a worker can do with a reference, besides reading its public attributes.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda target, /, *args, **kwargs: target(*args, **kwargs),
    **{f.__name__: f for f in (len, iter, next, hash, bool, int, float, str, repr, abs)},
    **{name: getattr(operator, f"__{name}__") for name in (*BINARY_OPERATORS, "neg", "getitem", "contains")},
}
MUTATIONS: dict[str, Callable[..., Any]] = {"setitem": operator.setitem, "setattr": setattr}
# Each of these leads to the evaluator's variables.
PRIVATE_TYPES = (types.FrameType, types.CodeType, types.TracebackType, types.ModuleType)
REFERENCE_TYPES = (types.GeneratorType, types.MappingProxyType, io.IOBase, map, filter, *PRIVATE_TYPES)


def load_reference(*fields: object) -> Any:
    """A placeholder in pickles, which a worker resolves to its own function."""
    raise NotImplementedError(fields)


class Exports:
    """The objects to which one worker has references."""

    def __init__(
        self, settings: Isolation, describe_handle: Callable[[object], tuple[Any, ...] | None]
    ) -> None:
        self.settings = settings
        self.describe_handle = describe_handle
        self.objects: list[Any] = []
        self.indexes: dict[object, int] = {}

    def serialize(self, message: object) -> bytes:
        buffer = io.BytesIO()
        ExportPickler(buffer, self).dump(message)
        return buffer.getvalue()

    def add_object(self, value: object) -> int:
        index = self.indexes.setdefault(get_identity(value), len(self.objects))
        if index == len(self.objects):
            self.objects.append(value)
        return index

    def run_operation(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        target = arguments[0]
        if name in ("getattr", "setattr"):
            attribute = arguments[1]
            if get_identity(target) not in self.indexes or type(attribute) is not str:
                raise TypeError("the target is not an object of the evaluator")
            if attribute.startswith("_") or attribute == "mro" or not has_public_attributes(target):
                raise AttributeError(
                    f"a candidate can't access the attribute {attribute!r} of the evaluator's object"
                )
        if name == "getattr":
            return getattr(*arguments)
        if name in MUTATIONS and not self.settings["copiesArgumentsBack"]:
            raise TypeError("a candidate can't change the evaluator's objects: change a copy instead")
        if any(isinstance(item, PRIVATE_TYPES) for item in arguments):
            raise TypeError(f"a candidate can't use the evaluator's {type(target).__name__}")
        return (MUTATIONS.get(name) or OPERATIONS[name])(*arguments, **keywords)

    def is_readable_class(self, cls: type) -> bool:
        """Whether `cls` is from a workspace module that a worker can import too."""
        path = f"{get_module_path(cls.__module__)}/"
        is_readable = any(path.startswith(f"{INPUTS_DIR}/{name}/") for name in self.settings["readable"])
        return is_readable and vars(sys.modules[cls.__module__]).get(cls.__name__) is cls

    def build_instance(self, module: str, name: str, fields: dict[str, Any]) -> Any:
        """Creates an instance without running code. No field may hide a method."""
        cls = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if not isinstance(cls, type) or not self.is_readable_class(cls):
            return types.SimpleNamespace(**{key: value for key, value in fields.items() if key[:2] != "__"})
        if issubclass(cls, enum.Enum):
            return cls[fields["_name_"]]
        instance: object = object.__new__(cls)
        vars(instance).update(
            {k: v for k, v in fields.items() if not hasattr(getattr(cls, k, None), "__get__")}
        )
        return instance


class ExportPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, exports: Exports) -> None:
        super().__init__(file, 5)
        self.exports = exports

    def reducer_override(self, value: Any) -> Any:
        """Not called for built-in scalars and containers."""
        if value is load_reference:
            return NotImplemented
        fields = self.exports.describe_handle(value)
        if fields:
            return load_reference, fields
        cls = value if isinstance(value, type) else type(value)
        if isinstance(value, types.ModuleType) and is_library_module(value.__name__):
            return load_reference, ("module", value.__name__)
        is_local = getattr(value, "__qualname__", "").count("<") > 0 if callable(value) else False
        if isinstance(value, tuple) and hasattr(cls, "_fields") and not self.exports.is_readable_class(cls):
            return plain_data.build_named_tuple, (cls.__name__, cls._fields, *value)
        if not (is_local or is_evaluator_code(value) or isinstance(value, REFERENCE_TYPES)):
            return NotImplemented
        if self.exports.is_readable_class(cls):
            return NotImplemented
        if value is cls and issubclass(cls, BaseException):
            return errors.build_class, (errors.describe_class(cls),)
        name = getattr(value, "__name__", cls.__name__)
        return load_reference, ("object", self.exports.add_object(value), name, callable(value))


def get_identity(value: object) -> object:
    """Each access to a method creates a new object."""
    return (id(value.__self__), id(value.__func__)) if isinstance(value, types.MethodType) else id(value)


def has_public_attributes(value: object) -> bool:
    """An object of a library would lead to all of that library, and a `partial` to its bound arguments."""
    if isinstance(value, (io.IOBase, types.MappingProxyType)):
        return True
    return is_evaluator_code(value) and not isinstance(value, functools.partial)


def is_evaluator_code(value: object) -> bool:
    """Whether `value` is a function, a class or an instance of a class that the task defines."""
    if isinstance(value, functools.partial):
        return is_evaluator_code(value.func)
    if isinstance(value, types.BuiltinMethodType):
        # Such as `history.append`, which must act on the evaluator's list.
        return not isinstance(value.__self__, (types.ModuleType, type, type(None)))
    is_named = hasattr(value, "__qualname__")
    return not is_library_module(str(getattr(value if is_named else type(value), "__module__", None)))


@functools.cache
def is_library_module(name: str) -> bool:
    is_loaded = name in sys.modules and name not in ("__main__", "__mp_main__")
    if not is_loaded or not getattr(sys.modules[name], "__spec__", None):
        return False
    return not get_module_path(name).startswith(("/tmp/", f"{INPUTS_DIR}/"))


@functools.cache
def get_module_path(name: str) -> str:
    path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return os.path.realpath(path) if path else ""


def read_argument_files(arguments: list[object]) -> dict[str, bytes]:
    """The files that the evaluator passes by path. A worker gets copies."""
    paths = [os.fspath(item) for item in arguments if isinstance(item, (str, os.PathLike))]
    files = {}
    for path in [os.path.abspath(path) for path in paths if len(path) < 4096 and os.path.isfile(path)]:
        if path.startswith("/tmp/") and not path.startswith(f"{WORK_DIR}/candidate."):
            with open(path, "rb") as file:
                files[path] = file.read()
    return files


def copy_into(original: Any, changed: Any) -> None:
    """Gives the argument `original` the content that its copy has after a call."""
    if original is changed:
        return
    if isinstance(original, random.Random):
        original.setstate(changed)
    elif plain_data.is_instance(original, "numpy.random.Generator"):
        original.bit_generator.state = changed
    elif plain_data.is_instance(original, "numpy.ndarray"):
        if original.flags.writeable:
            original[...] = changed
    elif plain_data.is_instance(original, "torch.Tensor"):
        original.data.copy_(changed)
    elif type(original) is not type(changed):
        return
    elif isinstance(original, tuple):
        for item, changed_item in zip(original, changed):
            copy_into(item, changed_item)
    elif isinstance(original, (list, bytearray, array.array)):
        original[:] = changed
    elif isinstance(original, (dict, set, collections.deque)):
        original.clear()
        (original.extend if isinstance(original, collections.deque) else original.update)(changed)
    elif is_evaluator_code(original):
        vars(original).update(vars(changed))
