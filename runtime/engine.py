"""Load a model and run it."""

from collections.abc import Sequence
from typing import Any, Self

from .execute import Executor, Target


class Engine(Executor):
    """One thread at a time may use an engine. To score in parallel, make several from one prepared model."""

    @classmethod
    def load(
        cls,
        model: Any,
        *,
        threads: int = 1,
        keep: Sequence[str] = (),
        delegate: bool = True,
        precision: str = "float32",
        target: Target | None = None,
    ) -> Self:
        """From a path, bytes, a ModelProto or a Graph."""
        from .compile.prepare import prepare
        from .importers import load_graph

        return cls(prepare(load_graph(model), target, keep=keep, delegate=delegate, precisions=[precision]), threads)
