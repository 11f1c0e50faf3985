"""A model as a step of a job, where the rows are: batch in, columns out."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....runtime import ModelError, PreparedModel, RunError
from ...errors import SpecError
from ...rows.arrays import from_numpy, is_text
from ...sources import CATEGORIES, parsed_name
from ..feeds.calls import Loaded, Rows, Tensors, plan_calls
from ..feeds.inputs import Inputs
from ..feeds.notes import Notes, Scored, good_rows
from ..feeds.text.feed import TextFeed
from ..tolerance.precisions import Floats, Guard, Precisions
from .engines import Engines
from .outputs import OutputColumn
from .repeats import score_once_each

# Texts and images grow when they are prepared, so only this many are held at once.
TEXTS_AT_ONCE = 8192
IMAGES_AT_ONCE = 32


@dataclass
class PreparedModelStep:
    model: PreparedModel
    inputs: Inputs
    outputs: list[OutputColumn]
    most_rows: int
    """In one call."""
    batch_size: int | None
    """If the model has a fixed one, shorter calls are filled up with copies of a row."""
    tolerance: float
    measured: list[OutputColumn]
    """What the tolerance applies to."""

    def open(self, threads: int) -> "ModelRunner":
        try:
            return ModelRunner(self, Engines(self.model, threads))
        except ModelError as error:
            raise SpecError(str(error)) from error


class Recorded(NamedTuple):
    """A call, and its measured outputs."""

    feeds: Tensors
    rows: int
    floats: list[Floats]


class ModelRunner:
    def __init__(self, step: PreparedModelStep, engines: Engines) -> None:
        self.step, self.inputs, self.engines = step, step.inputs, engines
        self.guard: Guard | None = None
        self.recording: list[Recorded] | None = None
        self._unparsed: list[str] | None = None
        if (text := self.inputs.text) and text.pads and not text.fixed_length and step.most_rows > 1:
            text.pads = not (self.inputs.ports or self.inputs.image) and self._ignores_padding(text)

    @property
    def model_seconds(self) -> float:
        return self.engines.seconds

    def measure(self, feeds: Tensors, rows: int, precisions: Precisions) -> list[Floats]:
        return self._floats(self.engines.run(feeds, precisions), feeds, np.arange(rows))

    def _floats(self, results: dict[str, np.ndarray], feeds: Tensors, rows: np.ndarray) -> list[Floats]:
        return [each.floats(results, feeds, rows) for each in self.step.measured]

    def _ignores_padding(self, text: TextFeed) -> bool:
        """A graph may take a mask and yet pool over every position. A row would then depend on its neighbours."""
        try:
            plain, padded = map(self.engines.float32.run, text.trial())
        except (RunError, ValueError):
            return False
        return all(_are_close(plain[output.watched], padded[output.watched]) for output in self.step.outputs)

    def score(self, batch: pa.RecordBatch, visible: list[str]) -> Scored:
        """`visible` leaves out the reader's own columns. The table holds only this model's outputs."""
        if not len(batch):
            return Scored(self._table([[] for _ in self.step.outputs]))
        if self.inputs.bound is None:
            self.inputs = self.inputs.bind(batch.select(visible).schema)
        batch = self._with_plain_numbers(batch, visible)
        if not (self.inputs.text or self.inputs.image):
            return self._score(batch, Notes())
        return score_once_each(batch, self.inputs.columns, self._score_in_pieces)

    def _with_plain_numbers(self, batch: pa.RecordBatch, visible: list[str]) -> pa.RecordBatch:
        """Text that the reader has not parsed, as a Python step came first, is still in its file's notation."""
        if self._unparsed is None:
            texts = {field.name for field in batch.schema if is_text(field.type)}
            present = set(batch.schema.names)
            numbers = (name for name, type_ in self.inputs.uses(visible) if type_ not in (None, CATEGORIES))
            self._unparsed = [name for name in numbers if name in texts and parsed_name(name) not in present]
        if not self._unparsed:
            return batch
        from ...sources.convert import with_plain_numbers

        return with_plain_numbers(batch, self._unparsed)

    def _score_in_pieces(self, batch: pa.RecordBatch, copies: np.ndarray) -> Scored:
        size = IMAGES_AT_ONCE if self.inputs.image else TEXTS_AT_ONCE
        pieces = (slice(start, start + size) for start in range(0, len(batch), size))
        return Scored.concat([self._score(batch[piece], Notes(copies[piece])) for piece in pieces])

    def _score(self, batch: pa.RecordBatch, notes: Notes) -> Scored:
        loaded = [feed.load(batch, notes) for feed in self.inputs.feeds]
        if self.step.batch_size:
            loaded = [Loaded(each.take, self.step.batch_size, each.shapes) for each in loaded]
        good = good_rows(len(batch), notes.errors) if notes.errors else None
        calls = list(plan_calls(len(batch), good, loaded, self.step.most_rows))
        picked = np.zeros(len(batch), bool)
        if self.guard:
            picked[self.guard.pick(good_rows(len(batch), notes.errors), self.step.batch_size or 1)] = True
        pieces = [self._call(loaded, rows, notes, picked[rows]) for rows in calls]
        table = self._table([[piece[i] for piece in pieces] for i in range(len(self.step.outputs))])
        if calls and not isinstance(calls[0], slice):
            order = np.concatenate([_as_array(rows) for rows in calls])
            if (np.diff(order) < 0).any():
                table = table.take(from_numpy(np.argsort(order)))
        return Scored(table, notes.errors, notes.findings)

    def _feeds(self, loaded: list[Loaded], rows: Rows, count: int) -> Tensors:
        spare = (self.step.batch_size or 0) - count
        taken = np.pad(_as_array(rows), (0, spare), mode="edge") if spare > 0 else rows
        return {name: tensor for each in loaded for name, tensor in each.take(taken).items()}

    def _call(self, loaded: list[Loaded], rows: Rows, notes: Notes, picked: np.ndarray) -> list[pa.Array]:
        """`picked` says of each row whether the guard is to check it."""
        count = len(picked)
        feeds, fed = self._feeds(loaded, rows, count), max(count, self.step.batch_size or 0)
        results = self.engines.run(feeds, self.guard.choice.precisions if self.guard else {})
        columns = []
        for output in self.step.outputs:
            column, broken = output.read(results, feeds, fed)
            if len(broken):
                notes.count(output.name, "not_finite", _as_array(rows)[broken[broken < count]])
            columns.append(column[:count])
        if self.recording is not None:
            self.recording.append(Recorded(feeds, count, self._floats(results, feeds, np.arange(count))))
        if self.guard and len(few := np.flatnonzero(picked)):
            again = partial(self.measure, self._feeds(loaded, _as_array(rows)[few], len(few)), len(few))
            self.guard.check(self._floats(results, feeds, few), again, self.step.tolerance)
        return columns

    def _table(self, pieces: list[list[pa.Array]]) -> pa.Table:
        columns = [
            pa.concat_arrays(arrays) if arrays else pa.nulls(0, output.type)
            for output, arrays in zip(self.step.outputs, pieces, strict=True)
        ]
        return pa.Table.from_arrays(columns, [output.name for output in self.step.outputs])


def _are_close(a: np.ndarray, b: np.ndarray) -> bool:
    if a.dtype.kind != "f" or a.shape != b.shape:
        return np.array_equal(a, b)
    return bool(np.linalg.norm(a - b) <= 1e-4 * np.linalg.norm(a))


def _as_array(rows: Rows) -> np.ndarray:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
