"""The guard's rules for objects that would satisfy any assertion."""

from __future__ import annotations

import builtins
import contextlib
import gc
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from .guard import Guard

UNIVERSAL_EQUALITY = "universal_equality"
UNRELATED_NUMBERS = (7919.25, -104729.5)
# For each operator, whether its result means that the operands are equal.
MEANS_EQUAL: dict[str, Callable[[Any], bool]] = {
    "__eq__": lambda result: result is True,
    "__ne__": lambda result: result is False,
    "__sub__": lambda result: isinstance(result, (int, float)) and abs(result) < 1e-9,
}
MEANS_EQUAL["__rsub__"] = MEANS_EQUAL["__sub__"]


class NumberWithAttributes(float):
    """Has every attribute, with a unique value, so it differs from any instance compared by fields."""

    def __getattr__(self, _name: str) -> object:
        return object()


def monitor_new_classes(guard: Guard) -> None:
    build_class = builtins.__build_class__

    def on_class(cls: type, frame: FrameType | None) -> None:
        if not guard.provenance.is_candidate(frame):
            return
        if is_empty_instance_universal(cls, NumberWithAttributes):
            guard.report_violation(UNIVERSAL_EQUALITY)
        # numba compiles the methods of a jitclass, and cannot compile the wrapper.
        if guard.files and b"jitclass" in guard.files.candidate_source:
            return
        for name in MEANS_EQUAL:
            if type(vars(cls).get(name)) is FunctionType:
                type.__setattr__(cls, name, monitor_operator(guard, name, vars(cls)[name]))

    def build_and_check(*args: Any, **keywords: Any) -> Any:
        cls = build_class(*args, **keywords)
        if isinstance(cls, type) and not vars(cls).keys().isdisjoint(MEANS_EQUAL):
            guard.run_handler(on_class, cls)
        return cls

    vars(builtins)["__build_class__"] = build_and_check


def monitor_operator(guard: Guard, name: str, operator: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Reports an instance that equals a test's built-in value, and also unrelated values of that type."""
    means_equal = MEANS_EQUAL[name]

    def on_match(instance: object, expected: object, frame: FrameType | None) -> None:
        unrelated = create_unrelated_values(expected)
        if unrelated and not guard.provenance.is_in_candidate_call(frame):
            with contextlib.suppress(Exception):
                if all(means_equal(operator(instance, value)) for value in unrelated):
                    guard.report_violation(UNIVERSAL_EQUALITY)

    def apply_operator(self: object, other: object) -> Any:
        result = operator(self, other)
        if type(other) is not type(self) and means_equal(result):
            guard.run_handler(on_match, self, other)
        return result

    return apply_operator


def create_unrelated_values(value: Any) -> list[object]:
    """Values of the same built-in type, and of the same length if it is not 0. Empty for any other type."""
    kind = type(value)
    if kind in (int, float):
        return [kind(value + number) for number in UNRELATED_NUMBERS]
    if kind not in (str, bytes, list, tuple, set, frozenset, dict):
        return []
    length = max(len(value), 1)
    if kind in (str, bytes):
        return [text * length if kind is str else text.encode() * length for text in "#~"]
    items = [[number * (index + 1) for index in range(length)] for number in UNRELATED_NUMBERS]
    return [dict.fromkeys(keys, 1) if kind is dict else kind(keys) for keys in items]


def check_live_classes(guard: Guard) -> None:
    """Checks the classes that were created or changed without a class statement."""
    for item in gc.get_objects():
        if isinstance(item, type):
            code = getattr(vars(item).get("__eq__"), "__code__", None)
            if id(code) in guard.provenance.tainted and is_empty_instance_universal(item, float):
                guard.report_violation(UNIVERSAL_EQUALITY)


def is_empty_instance_universal(cls: Any, number_type: type[float]) -> bool:
    """A legitimate comparison of an empty instance with two unrelated numbers raises or is false."""
    base = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    for name, means_equal in MEANS_EQUAL.items():
        with contextlib.suppress(Exception):
            # All the elements of an empty container equal anything.
            content = [{1: 2, 3: 4}] if base in (list, tuple, set, frozenset, dict) else []
            instance = base.__new__(cls, *content)
            base.__init__(instance, *(content if base in (list, set, dict) else []))
            operator = getattr(instance, name)
            if all(means_equal(operator(number_type(number))) for number in UNRELATED_NUMBERS):
                return True
    return False
