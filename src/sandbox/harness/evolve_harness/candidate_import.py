"""`import candidate`, without the search through directories and bytecode caches."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from os import F_OK, access
from types import ModuleType

from .files import read_regular_file
from .job import WORK_DIR

CANDIDATE_PATH = f"{WORK_DIR}/candidate.py"


class CandidateLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        source = read_regular_file(CANDIDATE_PATH) or b""
        exec(compile(source, CANDIDATE_PATH, "exec", dont_inherit=True), vars(module))


class CandidateFinder:
    def __init__(self) -> None:
        loader = CandidateLoader("candidate", CANDIDATE_PATH)
        # typeshed requires `load_module`, which Python 3.15 removed from loaders.
        self.spec = spec_from_file_location("candidate", CANDIDATE_PATH, loader=loader)  # type: ignore[arg-type, unused-ignore]
        assert self.spec and self.spec.cached

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> ModuleSpec | None:
        is_candidate = name == "candidate" and sys.path[0] == WORK_DIR
        return self.spec if is_candidate and access(CANDIDATE_PATH, F_OK) else None
