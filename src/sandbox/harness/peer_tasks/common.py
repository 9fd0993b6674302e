"""Shared by both adapters: the task's files, the shim packages and the result file."""

from __future__ import annotations

import json
import math
import numbers
import os
import sys
from importlib.util import find_spec
from typing import Any

from evolve_isolation.settings import INPUTS_DIR, WORK_DIR

from .writable import replace_links_with_copies

SHIMS_DIR = os.path.join(os.path.dirname(os.path.dirname(__file__)), "shims")
MAX_ENTRY_CHARS = 2000


def get_program_path() -> str:
    return os.path.join(WORK_DIR, os.environ["SCIENCE_AGENT_CANDIDATE"])


def set_task_directory(directory: str, import_paths: list[str]) -> None:
    """For a workspace that is part of a repository. All paths are relative to its root."""
    replace_links_with_copies(directory)
    paths = [os.path.normpath(f"{WORK_DIR}/{path}") for path in (directory, *import_paths)]
    os.chdir(paths[0])
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] += "".join(f":{path}" for path in paths[1:])


def enable_shim(package: str) -> None:
    """Also applies to the interpreters that the evaluator starts. An installed `package` takes precedence."""
    if package not in sys.modules and find_spec(package) is None:
        sys.path.append(SHIMS_DIR)
        os.environ["PYTHONPATH"] += f":{SHIMS_DIR}"


def run_file(name: str, scope: dict[str, Any]) -> None:
    """The harness identifies the evaluator by its stored path, while `__file__` is writable."""
    if os.getcwd() == WORK_DIR:
        replace_links_with_copies("")
    scope["__file__"] = os.path.abspath(name)
    with open(f"{INPUTS_DIR}/{os.path.relpath(name, WORK_DIR)}", "rb") as file:
        source = file.read()
    exec(compile(source, file.name, "exec", dont_inherit=True), scope)


def write_files(encoded_files: str) -> None:
    for name, text in json.loads(encoded_files).items():
        with open(name, "w") as file:
            file.write(text)


def format_entries(entries: dict[str, Any]) -> list[str]:
    """A line or a paragraph for each entry, for the next prompt."""
    return [f"{name}: {text}" for name, value in entries.items() if (text := format_value(value))]


def format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = (value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)).strip()
    half = MAX_ENTRY_CHARS // 2
    return text if len(text) <= MAX_ENTRY_CHARS else f"{text[:half]} … {text[-half:]}"


def to_builtin(value: Any) -> Any:
    """Converts a scalar of an array library, a `Decimal` or a `Fraction` to a built-in value."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    is_other_number = isinstance(value, numbers.Number) and not isinstance(value, (int, complex))
    return float(value) if is_other_number else value


def parse_score(value: Any) -> float:
    """Accepts what `float` does, such as a boolean or a numeric string. NaN fails the candidate."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def describe_metrics(metrics: dict[str, Any], averaged_names: list[str] | None = None) -> dict[str, Any]:
    """Mirrored by `ImportedMetrics` in src/core/domain.ts."""
    numeric = {str(name): value for name, value in metrics.items() if isinstance(value, (int, float))}
    return {
        "names": list(numeric),
        "zeroNames": [name for name, value in numeric.items() if value == 0],
        **({} if averaged_names is None else {"averagedNames": sorted(map(str, averaged_names))}),
    }


def write_result(
    metrics: dict[str, Any] | None,
    feedback: list[str],
    description: dict[str, Any] | None = None,
    is_evaluator_error: bool = False,
    is_timeout: bool = False,
) -> None:
    """If `metrics` is None, the candidate is invalid. `description` is from `describe_metrics`."""
    values = {str(name): float(x) for name, x in (metrics or {}).items() if isinstance(x, numbers.Real)}
    result = {"valid": metrics is not None, "metrics": values, "error": "\n".join(feedback)}
    flags = {"isEvaluatorError": is_evaluator_error, "isTimeout": is_timeout}
    with open(os.environ["SCIENCE_AGENT_RESULT"], "w") as file:
        json.dump({**result, "importedMetrics": description, **flags}, file)
