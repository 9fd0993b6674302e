"""Gives every evaluation on the same shards the same random numbers."""

from __future__ import annotations

import _random
import os
import random
import sys
from typing import Any

_GLOBAL_GENERATOR = vars(random)["_inst"]
_seed = 0
_derived_count = 0


def replace_entropy() -> None:
    """Makes unseeded generators and forked processes derive their seed from the job's seed."""
    seed_generator = random.Random.seed

    def seed_or_derive(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed_generator(self, _derive_seed() if a is None else a, version)

    random.Random.seed = seed_or_derive  # type: ignore[method-assign]
    random.seed = _GLOBAL_GENERATOR.seed
    if "numpy.random" in sys.modules:
        vars(sys.modules["numpy.random.bit_generator"])["randbits"] = lambda _bits: _derive_seed()
    os.register_at_fork(before=_derive_seed, after_in_child=_seed_child)


def seed_generators(value: int) -> None:
    global _seed, _derived_count
    _seed, _derived_count = value, 0
    _random.Random.seed(_GLOBAL_GENERATOR, value)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(value)


def _seed_child() -> None:
    global _seed
    _seed = _derive_seed()
    _random.Random.seed(_GLOBAL_GENERATOR, _seed)


def _derive_seed() -> int:
    global _derived_count
    _derived_count += 1
    return _seed << 32 | _derived_count


def get_state() -> tuple[Any, ...]:
    numpy_random = sys.modules.get("numpy.random")
    return _seed, _derived_count, random.getstate(), numpy_random and numpy_random.get_state()


def set_state(state: tuple[Any, ...]) -> None:
    global _seed, _derived_count
    _seed, _derived_count, python_state, numpy_state = state
    random.setstate(python_state)
    if numpy_state and "numpy.random" in sys.modules:
        sys.modules["numpy.random"].set_state(numpy_state)
