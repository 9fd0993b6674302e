"""Scores candidates with no sandbox, and prints the scores. Model responses are discarded."""

import http.client
import json
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

TASK = json.loads(Path(sys.argv[1]).read_text())
SHARDS = range(TASK["split"]["gate"])
Score = Callable[[str], float]


def main() -> None:
    os.chdir(TASK["directory"])
    sys.dont_write_bytecode = True
    factories = {
        "evaluator": create_script_scorer,
        "dataset": create_dataset_scorer,
        "tests": create_suite_scorer,
    }
    score = next((create for key, create in factories.items() if key in TASK), create_imported_scorer)()
    url = urlsplit(TASK.get("modelUrl", ""))
    model = url.netloc and http.client.HTTPConnection(url.netloc)
    scores = []
    for path, kind in TASK["evaluations"]:
        if model and kind == "proposal":
            body = json.dumps({"messages": [{"role": "user", "content": Path(path).read_text()}]})
            model.request("POST", f"{url.path}/chat/completions", body.encode())
            json.load(model.getresponse())
        scores.append(score(path))
    print(f"\n{json.dumps(scores)}")


def create_script_scorer() -> Score:
    source = Path(TASK["evaluator"]).read_text()
    evaluator = compile(source, "evaluator.py", "exec")
    os.environ.update(SCIENCE_AGENT_SHARDS=",".join(map(str, SHARDS)), SCIENCE_AGENT_RESULT="result.json")

    def score(path: str) -> float:
        os.environ["SCIENCE_AGENT_CANDIDATE"] = path
        if "import candidate" in source:
            sys.modules["candidate"] = load_module(path)
        exec(evaluator, {"__name__": "__main__"})
        return json.loads(Path("result.json").read_text())["metrics"]["score"]

    return score


def create_dataset_scorer() -> Score:
    import numpy as np

    staged = Path(TASK["staged"])
    parts = [(staged / f"{shard}/test.csv").read_text().split("\n", 1) for shard in SHARDS]
    Path("test.csv").write_text(f"{parts[0][0]}\n{''.join(rows for _, rows in parts)}")
    truth = np.concatenate([json.loads((staged / f"{shard}/truth.json").read_text()) for shard in SHARDS])

    def score(path: str) -> float:
        predictions = load_module(path).train_and_predict(staged / "train.csv", "test.csv")
        return -np.sqrt(((predictions - truth) ** 2).mean())

    return score


def create_suite_scorer() -> Score:
    """pytest can't run twice in one process, so each run is a fork of one that has loaded it."""
    import pytest

    class PassRateRecorder:
        def pytest_sessionfinish(self, session: pytest.Session) -> None:
            Path("pass-rate").write_text(str(1 - session.testsfailed / session.testscollected))

    def score(path: str) -> float:
        Path(TASK["seed"]).write_text(Path(path).read_text())
        if os.fork() == 0:
            os._exit(pytest.main(["-q", "--tb=line", "-p", "no:cacheprovider"], plugins=[PassRateRecorder()]))
        os.wait()
        return float(Path("pass-rate").read_text())

    return score


def create_imported_scorer() -> Score:
    evaluate = load_module("evaluator.py").evaluate
    return lambda path: evaluate(path)["combined_score"]


def load_module(path: str) -> types.ModuleType:
    module = types.ModuleType("candidate")
    exec(compile(Path(path).read_text(), path, "exec"), module.__dict__)
    return module


main()
