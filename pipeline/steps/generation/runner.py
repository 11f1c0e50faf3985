"""What the runners of our decoder share. A tolerance holds for the logits of each row's first token."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from ....runtime import PreparedModel
from ....runtime.execute.decoding import Ask, Row
from ...rows import Rows
from ...rows.arrays import from_numpy
from ..model.engines import Engines
from ..step import Runner
from ..tolerance import Precisions

MEASURED_AT_ONCE = 16


class Inputs(list[Any]):
    """Prompts, or spectrograms. To a tolerance they are a call."""

    def only(self, rows: Iterable[int]) -> "Inputs":
        return Inputs(self[row] for row in rows)


class DecodingRunner(Runner):
    def __init__(self, narrowable: PreparedModel, threads: int) -> None:
        self._engines = Engines(narrowable, None, threads)
        self.uniform = self._engines.uniform
        self.tokens = self._tokens = Counter[str]()

    def inputs(self, rows: Rows) -> Inputs:
        """One for each good row."""
        raise NotImplementedError

    def first_logits(self, inputs: Inputs, precisions: Precisions) -> np.ndarray:
        raise NotImplementedError

    def precisions_for(self, inputs: Inputs, briefs: Mapping[str, Any]) -> Precisions:
        """Once a few of them have been checked. Raises ScoreAgain if that fails."""
        if not (guard := briefs.get("tolerance")):
            return {}
        if few := inputs.only(guard.pick(len(inputs), 1)):
            guard.check(self, few, self.measure(few, guard.choice.precisions))
        return guard.choice.precisions

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.model_seconds += time.perf_counter() - started

    def calls(self, rows: Rows) -> list[Inputs]:
        inputs = self.inputs(rows)
        return [Inputs(inputs[at : at + MEASURED_AT_ONCE]) for at in range(0, len(inputs), MEASURED_AT_ONCE)]

    def measure(self, call: Inputs, precisions: Precisions) -> list[pa.Array]:
        with self.timed():
            logits = self.first_logits(call, precisions)
        return [pa.FixedSizeListArray.from_arrays(from_numpy(logits), logits.shape[1])]

    def labels(self, call: Inputs, precisions: Precisions) -> list[pa.Array]:
        with self.timed():
            return [from_numpy(self.first_logits(call, precisions).argmax(axis=1))]

    def layer_seconds(self, call: Inputs) -> dict[str, float]:
        return dict.fromkeys(self.uniform("float32"), 1.0)


def logits_after(tokens: Iterable[int]) -> Row[np.ndarray]:
    return (yield Ask(list(tokens)))[0]
