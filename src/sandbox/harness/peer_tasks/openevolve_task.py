"""Scores a candidate with an OpenEvolve evaluator, as OpenEvolve 0.4.1 does, but failures get no score."""

from __future__ import annotations

import json
import math
import sys
import threading
from types import ModuleType
from typing import Any, Callable

from .common import (
    describe_metrics,
    enable_shim,
    format_entries,
    get_program_path,
    parse_score,
    run_file,
    to_builtin,
    write_result,
)

Metrics = dict[str, Any]
ERROR_KEYS = ("error", "error_message", "error_type")


class EvaluationError(Exception):
    """Its arguments are the lines of the feedback."""


class StageTimeoutError(EvaluationError):
    pass


def main(encoded_settings: str) -> None:
    settings = json.loads(encoded_settings)
    enable_shim("openevolve")
    module = sys.modules["evaluation_module"] = ModuleType("evaluation_module")
    run_file(settings["evaluator"], vars(module))
    try:
        if settings["thresholds"] and hasattr(module, "evaluate_stage1"):
            metrics, artifacts, progress, notes = run_stages(module, settings)
        elif hasattr(module, "evaluate"):
            metrics, artifacts = parse_result(
                module.evaluate(get_program_path(), **settings["arguments"]), settings
            )
            progress, notes = {}, []
        else:
            problem = f"{settings['evaluator']} defines no evaluate(program_path)."
            return write_result(None, [problem], is_evaluator_error=True)
    except EvaluationError as failure:
        return write_result(None, list(failure.args), is_timeout=isinstance(failure, StageTimeoutError))
    is_below_threshold = bool(notes)
    if "metric" in settings and not is_number(metrics.get(settings["metric"])):
        names = ", ".join(map(str, list_numeric_names(metrics, [])))
        problem = f"--metric {settings['metric']} is not among the metrics: {names}."
        return write_result(None, [problem, *notes], is_evaluator_error=not is_below_threshold)
    score = compute_fitness(metrics, settings["features"])
    if "metric" in settings:
        score = metrics[settings["metric"]]
    # A candidate below a threshold is ranked by the mean that the threshold tests.
    is_mean = "metric" not in settings and "combined_score" not in metrics and not is_below_threshold
    averaged_names = list_numeric_names(metrics, settings["features"]) if is_mean else None
    other_metrics = {name: value for name, value in metrics.items() if name != "combined_score"}
    artifact_entries = format_entries(artifacts if settings["artifacts"] else {})
    feedback = [*notes, *format_entries(other_metrics), *artifact_entries]
    # With no feedback, the model would be shown what the evaluator printed.
    feedback = feedback or format_entries({settings.get("metric", "combined_score"): score})
    values = {"score": score, **metrics, settings.get("metric", "combined_score"): score, **progress}
    write_result(values, feedback, describe_metrics(metrics, averaged_names))


def run_stages(module: ModuleType, settings: dict[str, Any]) -> tuple[Metrics, Metrics, Metrics, list[str]]:
    """Returns the metrics, the artifacts, the last stage passed, and the reason for stopping there."""
    metrics, artifacts = parse_result(run_stage(module.evaluate_stage1, 1, settings["timeout"]), settings)
    stage, notes = 1, []
    for threshold in settings["thresholds"][:2]:
        function = getattr(module, f"evaluate_stage{stage + 1}", None)
        if function is None:
            break
        # The mean for a threshold includes feature dimensions, unlike the fitness.
        score = compute_fitness(metrics, ["error"])
        if not score >= threshold:
            notes = [f"Stage {stage} scored {score:.6g}, and stage {stage + 1} needs {threshold:.6g}."]
            break
        stage += 1
        stage_metrics, stage_artifacts = parse_result(
            run_stage(function, stage, settings["timeout"]), settings
        )
        entries = [*metrics.items(), *stage_metrics.items()]
        metrics = {name: x for name, x in entries if isinstance(x, (int, float))}
        if settings.get("metric") != "error":
            metrics.pop("error", None)
        text_metrics = {name: x for name, x in stage_metrics.items() if isinstance(x, str)}
        artifacts = {**artifacts, **text_metrics, **stage_artifacts}
        if score > 0 and compute_fitness(stage_metrics, []) == 0:
            # Many evaluators return zeros and no error for a bad program, which must not outrank any other.
            return metrics, artifacts, {"cascade_stage": stage - 1}, [f"Stage {stage} scored 0."]
    return metrics, artifacts, {"cascade_stage": stage}, notes


def run_stage(function: Callable[[str], object], stage: int, timeout: float) -> object:
    """A stage that exceeds `timeout` is killed with the process, once the failure is reported."""
    results: list[object] = []
    errors: list[BaseException] = []

    def call_stage() -> None:
        try:
            results.append(function(get_program_path()))
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=call_stage, daemon=True)
    thread.start()
    thread.join(timeout)
    if errors:
        raise errors[0]
    if not results:
        raise StageTimeoutError(f"Stage {stage} timed out after {timeout:g} s.")
    return results[0]


def parse_result(result: Any, settings: dict[str, Any]) -> tuple[Metrics, Metrics]:
    metrics = result if isinstance(result, dict) else getattr(result, "metrics", None)
    artifacts = getattr(result, "artifacts", None) or {}
    if not isinstance(metrics, dict) or not metrics:
        raise EvaluationError(f"The evaluator returned no metrics, but {result!r:.200}.")
    metrics = {name: to_builtin(value) for name, value in metrics.items()}
    if "combined_score" in metrics:
        metrics["combined_score"] = parse_score(metrics["combined_score"])
    if is_failure(metrics, artifacts, "metric" in settings):
        raise EvaluationError(
            *format_entries(metrics), *format_entries(artifacts if settings["artifacts"] else {})
        )
    return metrics, artifacts


def is_failure(metrics: Metrics, artifacts: Metrics, has_named_metric: bool) -> bool:
    """An error with a score of 0 or less, or with a named metric, for which no value means failure."""
    if metrics.keys() == {"error"} and not (is_number(metrics["error"]) and metrics["error"]):
        return True
    # OpenEvolve reports a crash as `error: 0.0`. The negation of a measured error of 0.0 is -0.0 instead.
    score, numeric_error = metrics.get("combined_score"), metrics.get("error")
    if (
        is_number(numeric_error)
        and numeric_error == score == 0
        and math.copysign(1, metrics["combined_score"]) > 0
    ):
        return True
    errors = [entries.get(key) for entries in (metrics, artifacts) for key in ERROR_KEYS]
    errors.append(metrics.get("timeout"))
    has_error = any(error is True or (isinstance(error, (str, bytes)) and error) for error in errors)
    # A timing metric can make the mean positive although a score is 0.
    scores = [metrics["combined_score"]] if "combined_score" in metrics else metrics.values()
    has_zero = any(is_number(x) and x == 0 for x in scores)
    return has_error and (has_named_metric or has_zero or compute_fitness(metrics, []) <= 0)


def compute_fitness(metrics: Metrics, excluded_names: list[str]) -> float:
    """A NaN in the mean stays NaN, and so fails the candidate."""
    if "combined_score" in metrics:
        return float(metrics["combined_score"])
    values = [float(metrics[name]) for name in list_numeric_names(metrics, excluded_names)]
    return sum(values) / len(values) if values else 0.0


def list_numeric_names(metrics: Metrics, excluded_names: list[str]) -> list[str]:
    """Omits `excluded_names`, unless no other metric is a number."""
    names = [name for name, value in metrics.items() if is_number(value)]
    return [name for name in names if name not in excluded_names] or names


def is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)
