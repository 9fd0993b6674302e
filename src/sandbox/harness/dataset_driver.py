"""A dataset job's script: calls the candidate, and writes its predictions as JSON.

The service validates them, so nothing here has to be trusted. A value that is not a number becomes NaN.
"""

import binascii
import importlib
import json
import math
import os
import struct


def main() -> None:
    train_path, test_path, result_path = (
        os.path.abspath(os.environ.pop(name)) for name in ("TRAIN_FILE", "TEST_FILE", "RESULT_FILE")
    )
    function = getattr(importlib.import_module("candidate"), "train_and_predict", None)
    # Mirrored in src/domains/dataset/predictions.ts.
    predictions = to_numbers(function(train_path, test_path)) if callable(function) else "no function"
    with open(result_path, "w") as file:
        file.write(json.dumps(predictions))


def to_numbers(predictions: object) -> object:
    items = to_builtin(predictions)
    if isinstance(items, (str, bytes, dict, set, frozenset)) or not hasattr(items, "__iter__"):
        return None
    items = list(items)
    width = count_values(items[0]) if items else 1
    if width > 1 and all(count_values(item) == width for item in items):
        items = [value for item in items for value in to_builtin(item)]  # type: ignore[attr-defined]
    else:
        width = 1
    numbers = [item if type(item) is float else to_number(item) for item in items]
    # Formatting the numbers as text takes twenty times as long, which exceeds the time of many fits.
    doubles = struct.pack(f"<{len(numbers)}d", *numbers)
    return {"doubles": binascii.b2a_base64(doubles, newline=False).decode(), "width": width}


def count_values(item: object) -> int:
    """The length of a row of class probabilities, and 1 for any other item."""
    value = to_builtin(item)
    return len(value) if isinstance(value, (list, tuple)) else 1


def to_number(item: object) -> float:
    value = to_builtin(item)
    if isinstance(value, (list, tuple)) and len(value) == 1:
        value = to_builtin(value[0])
    try:
        return float(value) if hasattr(value, "__float__") else math.nan
    except (OverflowError, TypeError, ValueError):
        return math.nan


def to_builtin(value: object) -> object:
    """Converts the arrays, frames and scalars of any library to built-in lists and numbers."""
    array = value.to_numpy() if hasattr(value, "to_numpy") else value
    return array.tolist() if hasattr(array, "tolist") else array


main()
