"""Scores a candidate with a ShinkaEvolve evaluator: a script that writes metrics.json and correct.json."""

from __future__ import annotations

import json
import os
import sys
import traceback
from typing import Any

from .common import (
    describe_metrics,
    enable_shim,
    format_entries,
    get_program_path,
    parse_score,
    run_file,
    write_result,
)

RESULTS_DIR = "/tmp/results"


def main(encoded_settings: str, scope: dict[str, Any]) -> None:
    """`scope` is that of `__main__`, where the evaluator's functions must be found when they are pickled."""
    settings, program = json.loads(encoded_settings), get_program_path()
    enable_shim("shinka")
    os.mkdir(RESULTS_DIR)
    # Evaluators print their private metrics, so no output may become feedback.
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    sys.argv = [settings["evaluator"], "--program_path", program, "--results_dir", RESULTS_DIR]
    sys.argv += settings["arguments"]
    scope["__spec__"] = None
    exit_status = "returned"
    try:
        run_file(settings["evaluator"], scope)
    except SystemExit as exit:
        paths = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(exit.__traceback__)]
        if program in paths or hasattr(exit, "candidate_frames"):
            raise
        exit_status = f"exited with {exit.code}"

    metrics, correctness = read_json("metrics.json"), read_json("correct.json")
    if correctness is None or (metrics is None and correctness.get("correct")):
        missing = "correct.json" if correctness is None else "metrics.json"
        problem = f"{settings['evaluator']} {exit_status}, and left no readable {missing}."
        return write_result(None, [problem], is_evaluator_error=True)
    metrics = metrics or {}
    public = metrics["public"] if isinstance(metrics.get("public"), dict) else {}
    error, feedback = correctness.get("error") or "", metrics.get("text_feedback") or ""
    feedback_entries = {"error": error, **public, "feedback": feedback}
    scores = {**public}
    if "combined_score" in metrics:
        scores["combined_score"] = parse_score(metrics["combined_score"])
    is_correct = correctness.get("correct")
    write_result(scores if is_correct else None, format_entries(feedback_entries), describe_metrics(scores))


def read_json(name: str) -> dict[str, Any] | None:
    try:
        with open(f"{RESULTS_DIR}/{name}") as file:
            content = json.load(file)
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None
