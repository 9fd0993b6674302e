"""`run_shinka_eval`, with every run made in this process. It never stops early, and draws no plots."""

from __future__ import annotations

import json
import os
import time
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any, Callable


def run_shinka_eval(
    program_path: str,
    results_dir: str,
    experiment_fn_name: str,
    num_runs: int,
    get_experiment_kwargs: Callable[[int], dict[str, Any]] | None = None,
    aggregate_metrics_fn: Callable[[list[Any]], dict[str, Any]] | None = None,
    validate_fn: Callable[[Any], tuple[bool, str | None]] | None = None,
    *_unused: object,
    **options: Any,
) -> tuple[dict[str, Any], bool, str | None]:
    results, seconds, validation_errors = [], [], []
    metrics: dict[str, Any]
    try:
        program = None
        for run in range(num_runs):
            # Runs that were meant for separate workers share no state of the program's.
            if program is None or options.get("run_workers", 1) > 1:
                program = load_program(program_path)
            arguments = get_experiment_kwargs(run) if get_experiment_kwargs else {"seed": run + 1}
            start = time.perf_counter()
            results.append(getattr(program, experiment_fn_name)(**arguments))
            seconds.append(time.perf_counter() - start)
            valid, validation_error = validate_fn(results[-1]) if validate_fn else (True, None)
            if not valid:
                validation_errors.append(validation_error)
        metrics = aggregate_metrics_fn(results) if aggregate_metrics_fn else {"num_successful_runs": num_runs}
        error = f"Validation failed: {validation_errors[0]}" if validation_errors else None
    except Exception as exception:
        metrics, error = {"combined_score": 0.0}, f"{type(exception).__name__}: {exception}"

    mean = sum(seconds) / max(1, len(seconds))
    metrics.pop("extra_data", None)
    metrics.update(
        execution_time_mean=mean,
        execution_time_std=(sum((value - mean) ** 2 for value in seconds) / max(1, len(seconds))) ** 0.5,
        num_valid_runs=len(results) - len(validation_errors),
        num_invalid_runs=len(validation_errors),
        all_validation_errors=validation_errors,
    )
    os.makedirs(results_dir, exist_ok=True)
    for name, content in (("metrics", metrics), ("correct", {"correct": error is None, "error": error})):
        with open(os.path.join(results_dir, f"{name}.json"), "w") as file:
            json.dump(content, file, default=lambda array: array.tolist())
    return metrics, error is None, error


def load_program(path: str) -> object:
    spec = spec_from_file_location("program", path)
    assert spec and spec.loader, f"{path} is not a Python file"
    program = module_from_spec(spec)
    spec.loader.exec_module(program)
    return program
