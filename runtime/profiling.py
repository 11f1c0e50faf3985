"""Time each node, through the engine's callbacks."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from .engine import Engine


def profile(engine: Engine, inputs: Mapping[str, Any], runs: int = 3) -> dict[str, float]:
    """Each node's mean seconds in a run, after one run to warm up."""
    seconds: defaultdict[str, float] = defaultdict(float)

    def add(name: str, sign: int) -> None:
        seconds[name] += sign * time.perf_counter() / runs

    engine.run(inputs)
    callbacks = engine.before_node, engine.after_node
    engine.before_node, engine.after_node = (lambda name, *_: add(name, -1)), (lambda name, *_: add(name, +1))
    try:
        for _ in range(runs):
            engine.run(inputs)
    finally:
        engine.before_node, engine.after_node = callbacks
    return dict(seconds)
