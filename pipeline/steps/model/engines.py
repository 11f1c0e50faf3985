"""One prepared model, as an engine in whatever precisions are asked for, or with no rewrites."""

from ....runtime import Engine, ModelError, PreparedModel
from ..tolerance import Precisions, widened


class Engines:
    """Keeps an engine for float32, and one for the latest narrower mix."""

    def __init__(self, model: PreparedModel, plain: PreparedModel | ModelError | None, threads: int) -> None:
        self._model, self._plain_model, self._threads = model, plain, threads
        self._plain: Engine | None = None
        self._layers = {step.name: step.variants for step in model.steps if len(step.variants) > 1}
        self._float32 = self._narrow = Engine(model, threads)
        self._asked: Precisions = {}

    def uniform(self, precision: str) -> Precisions:
        return self._nearest(dict.fromkeys(self._layers, precision))

    def at(self, precisions: Precisions) -> Engine:
        if not set(precisions.values()) - {"float32"}:
            return self._float32
        if precisions != self._asked:
            if self._narrow is not self._float32:
                self._narrow.close()
            self._narrow, self._asked = Engine(self._model.at(self._nearest(precisions)), self._threads), precisions
        return self._narrow

    def plain(self) -> Engine:
        if isinstance(self._plain_model, ModelError):
            raise self._plain_model
        if self._plain_model is None:
            raise ModelError("The engine differed from the model on another worker. Submit the job again.")
        self._plain = self._plain or Engine(self._plain_model, self._threads)
        return self._plain

    def close_plain(self) -> None:
        """It may hold a copy of the weights."""
        if self._plain:
            self._plain.close()
            self._plain = None

    def _nearest(self, precisions: Precisions) -> Precisions:
        """A layer that lacks a precision, as on another type of CPU, takes the next wider one."""
        nearest = {name: precisions.get(name, "float32") for name in self._layers}
        for name, variants in self._layers.items():
            while nearest[name] not in variants:
                nearest[name] = widened(nearest[name])
        return nearest
