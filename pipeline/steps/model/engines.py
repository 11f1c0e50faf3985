"""One prepared model, run in whatever precisions are asked for."""

from time import perf_counter
from typing import Any

from ....runtime import Engine, PreparedModel
from ..feeds.calls import Tensors
from ..tolerance.precisions import Precisions, widened


class Engines:
    """Keeps an engine for float32, and one for the latest narrower mix."""

    def __init__(self, model: PreparedModel, threads: int) -> None:
        self._model, self._threads = model, threads
        self._layers = {step.name: step.variants for step in model.steps if len(step.variants) > 1}
        self.float32 = self._narrow = Engine(model, threads)
        self._asked: Precisions = {}
        self.seconds = 0.0

    def uniform(self, precision: str) -> Precisions:
        return self._nearest(dict.fromkeys(self._layers, precision))

    def run(self, feeds: Tensors, precisions: Precisions) -> dict[str, Any]:
        engine = self._engine(precisions) if set(precisions.values()) - {"float32"} else self.float32
        start = perf_counter()
        results = engine.run(feeds)
        self.seconds += perf_counter() - start
        return results

    def _engine(self, precisions: Precisions) -> Engine:
        if precisions != self._asked:
            if self._narrow is not self.float32:
                self._narrow.close()
            self._narrow, self._asked = Engine(self._model.at(self._nearest(precisions)), self._threads), precisions
        return self._narrow

    def _nearest(self, precisions: Precisions) -> Precisions:
        """A layer that lacks a precision, as on another type of CPU, takes the next wider one."""
        nearest = {name: precisions.get(name, "float32") for name in self._layers}
        for name, variants in self._layers.items():
            while nearest[name] not in variants:
                nearest[name] = widened(nearest[name])
        return nearest
