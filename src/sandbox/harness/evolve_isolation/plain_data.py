"""The format of what a worker sends: a pickle that names no class or function, so loading it runs no code.

Other types are sent as `(tag, *fields)`, and rebuilt by `CONSTRUCTORS`. A subclass arrives as its base.
"""

from __future__ import annotations

import array
import collections
import functools
import io
import pickle
import sys
from importlib import import_module
from types import SimpleNamespace
from typing import Any, Callable, NoReturn

SCALAR_TYPES = frozenset((type(None), bool, int, float, str, bytes, bytearray))
SEQUENCE_TYPES: dict[str, type] = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}
# Each function returns the stored value, whatever a subclass overrides.
SCALAR_CONVERTERS: dict[type, Callable[[Any], object]] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: lambda value: bytes(memoryview(value)),
    bytearray: lambda value: bytearray(memoryview(value)),
}
DATE_FIELDS, TIME_FIELDS = "year month day", "hour minute second microsecond tzinfo"
# Types whose constructor takes these attributes, and has no side effect. A subclass precedes its base.
VALUE_TYPES = {
    "builtins.complex": "real imag",
    "builtins.range": "start stop step",
    "builtins.slice": "start stop step",
    "fractions.Fraction": "numerator denominator",
    "datetime.datetime": f"{DATE_FIELDS} {TIME_FIELDS}",
    "datetime.date": DATE_FIELDS,
    "datetime.time": TIME_FIELDS,
    "datetime.timedelta": "days seconds microseconds",
}
# Types whose constructor takes their `str`.
TEXT_TYPES = ("decimal.Decimal", "pathlib.PosixPath", "uuid.UUID")
MAPPING_TYPES = ("collections.Counter", "collections.OrderedDict")

Node = tuple[Any, ...]


class AttributeDict(dict[str, Any]):
    """A dict subclass with `__getattr__`, such as scipy's `OptimizeResult`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(name)
        return self[name]


class BuiltinPickler(pickle.Pickler):
    def reducer_override(self, _value: object) -> NoReturn:
        raise pickle.PicklingError


class BuiltinUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"the candidate's reply refers to {module}.{name}")


def serialize(value: object, encode_other: Callable[[Any], Node]) -> bytes:
    """`encode_other` encodes an object that is not data."""
    buffer = io.BytesIO()
    try:
        BuiltinPickler(buffer, 5).dump(("plain", value))
        return buffer.getvalue()
    except pickle.PicklingError:
        return pickle.dumps(encode(value, encode_other), 5)


def deserialize(payload: bytes, decode_other: Callable[..., Any]) -> Any:
    return decode(BuiltinUnpickler(io.BytesIO(payload)).load(), decode_other)


def decode(node: Node, decode_other: Callable[..., Any]) -> Any:
    tag, *fields = node
    if tag == "plain":
        return fields[0]
    if tag == "build":
        name, arguments = fields
        return CONSTRUCTORS[name](*[decode(argument, decode_other) for argument in arguments])
    return decode_other(tag, *[decode(field, decode_other) for field in fields])


def encode(value: Any, encode_other: Callable[[Any], Node]) -> Node:
    cls = type(value)
    if cls in SCALAR_TYPES or (cls in (list, tuple) and SCALAR_TYPES.issuperset(map(type, value))):
        return "plain", value
    parts = split_value(value)
    if parts:
        return "build", parts[0], [encode(part, encode_other) for part in parts[1:]]
    tag, *fields = encode_other(value)
    return tag, *[encode(field, encode_other) for field in fields]


def is_instance(value: object, name: str) -> bool:
    module, _, attribute = name.rpartition(".")
    return issubclass(type(value), getattr(sys.modules.get(module), attribute, ()))


def split_value(value: Any) -> Node | None:
    """Returns the name of a constructor and its arguments, or None if `value` is not data."""
    cls = type(value)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple", cls.__name__, tuple(value._fields), *tuple.__iter__(value)
    for name, base in SEQUENCE_TYPES.items():
        if issubclass(cls, base):
            return name, *base.__iter__(value)  # type: ignore[attr-defined]
    if issubclass(cls, dict):
        name = next((name for name in MAPPING_TYPES if is_instance(value, name)), "dict")
        if isinstance(value, collections.defaultdict):
            factory = getattr(value.default_factory, "__name__", "")
            return "defaultdict", factory, list(value.keys()), list(value.values())
        return "attributes" if hasattr(cls, "__getattr__") else name, list(value.keys()), list(value.values())
    return split_library_value(value) or split_standard_value(value)


def split_standard_value(value: Any) -> Node | None:
    cls = type(value)
    for base, convert in SCALAR_CONVERTERS.items():
        if issubclass(cls, base):
            return "identity", convert(value)
    for name, attributes in VALUE_TYPES.items():
        if is_instance(value, name):
            return name, *[getattr(value, attribute) for attribute in attributes.split()]
    for name in TEXT_TYPES:
        if is_instance(value, name):
            return name, str(value)
    if is_instance(value, "datetime.timezone"):
        return "datetime.timezone", value.utcoffset(None)
    if issubclass(cls, collections.deque):
        return "collections.deque", list(value), value.maxlen
    if issubclass(cls, array.array):
        return "array.array", value.typecode, value.tobytes()
    if cls is memoryview:
        return "identity", value.tobytes()
    if cls is SimpleNamespace:
        return "namespace", vars(value)
    if cls.__name__ in ("dict_keys", "dict_values", "dict_items"):
        return "list", *value
    return None


def split_library_value(value: Any) -> Node | None:
    if is_instance(value, "numpy.generic"):
        return "numpy.scalar", sys.modules["numpy"].asarray(value)
    if is_instance(value, "numpy.ndarray") or is_instance(value, "jax.Array"):
        values = sys.modules["numpy"].asarray(value)
        if values.dtype.hasobject:
            return "numpy.objects", values.shape, *values.ravel().tolist()
        return (
            "numpy.array",
            values.dtype.descr if values.dtype.names else values.dtype.str,
            values.shape,
            bytearray(values.tobytes()),
        )
    if is_instance(value, "torch.Tensor"):
        is_bfloat = str(value.dtype) == "torch.bfloat16"
        values = (value.float() if is_bfloat else value).detach().cpu().numpy()
        return "torch.tensor", values, is_bfloat, str(value.device)
    if is_instance(value, "pandas.Index"):
        return "pandas.index", value.to_numpy(), list(value.names)
    if is_instance(value, "pandas.Series"):
        return "pandas.series", value.to_numpy(), str(value.dtype), value.index, value.name
    if is_instance(value, "pandas.DataFrame"):
        return "pandas.frame", value.index, value.columns, *[column for _, column in value.items()]
    if is_instance(value, "scipy.sparse.spmatrix") or is_instance(value, "scipy.sparse.sparray"):
        entries, is_matrix = value.tocoo(), is_instance(value, "scipy.sparse.spmatrix")
        return "scipy.sparse", is_matrix, value.format, value.shape, entries.data, entries.row, entries.col
    return None


@functools.cache
def get_named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


def build_named_tuple(name: str, fields: tuple[str, ...], *values: object) -> Any:
    return get_named_tuple_class(name, fields)(*values)


def build_array(description: Any, shape: tuple[int, ...], data: bytearray) -> Any:
    numpy = import_module("numpy")
    # `frombuffer` rejects a dtype that holds pointers.
    return numpy.frombuffer(data, numpy.dtype(description)).reshape(shape)


def build_object_array(shape: tuple[int, ...], *items: object) -> Any:
    values = import_module("numpy").empty(len(items), object)
    for index, item in enumerate(items):
        values[index] = item
    return values.reshape(shape)


def build_tensor(values: Any, is_bfloat: bool, device: str) -> Any:
    tensor = import_module("torch").from_numpy(values).to(device)
    return tensor.bfloat16() if is_bfloat else tensor


def build_index(values: Any, names: list[Any]) -> Any:
    pandas = import_module("pandas")
    if len(names) > 1:
        return pandas.MultiIndex.from_tuples(list(values), names=names)
    return pandas.Index(values, name=names[0])


def build_frame(index: Any, columns: Any, *series: Any) -> Any:
    data = {position: column.array for position, column in enumerate(series)}
    return import_module("pandas").DataFrame(data, index=index).set_axis(columns, axis=1)


def build_sparse(is_matrix: bool, layout: str, shape: Any, data: Any, rows: Any, columns: Any) -> Any:
    sparse = import_module("scipy.sparse")
    cls = sparse.coo_matrix if is_matrix else sparse.coo_array
    return cls((data, (rows, columns)), shape=shape).asformat(layout)


def build_by_name(name: str, *arguments: object) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(module), attribute)(*arguments)


def build_mapping(name: str, keys: list[Any], values: list[Any]) -> Any:
    return build_by_name(name, dict(zip(keys, values)))


def build_sequence(cls: type, *items: object) -> Any:
    return cls(items)


DEFAULT_FACTORIES = {cls.__name__: cls for cls in (int, float, str, list, set, dict)}
CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(build_sequence, cls) for name, cls in SEQUENCE_TYPES.items()},
    **{name: functools.partial(build_mapping, name) for name in MAPPING_TYPES},
    **{
        name: functools.partial(build_by_name, name)
        for name in (*VALUE_TYPES, *TEXT_TYPES, "datetime.timezone", "collections.deque", "array.array")
    },
    "identity": lambda value: value,
    "dict": functools.partial(build_mapping, "builtins.dict"),
    "attributes": lambda keys, values: AttributeDict(zip(keys, values)),
    "defaultdict": lambda factory, keys, values: collections.defaultdict(
        DEFAULT_FACTORIES.get(factory), zip(keys, values)
    ),
    "namedtuple": build_named_tuple,
    "namespace": lambda fields: SimpleNamespace(**{k: v for k, v in fields.items() if k[:2] != "__"}),
    "numpy.array": build_array,
    "numpy.objects": build_object_array,
    "numpy.scalar": lambda values: values[()],
    "torch.tensor": build_tensor,
    "pandas.index": build_index,
    "pandas.series": lambda values, dtype, index, name: build_by_name(
        "pandas.Series", values, index, dtype, name
    ),
    "pandas.frame": build_frame,
    "scipy.sparse": build_sparse,
}
