"""A model as a step of a job, where the rows are: rows in, columns out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa

from .... import runtime
from ....runtime import ModelError, PreparedModel, RunError
from ...errors import SpecError
from ...rows import Rows
from ...rows.arrays import from_numpy
from ...shortage import is_out_of_memory
from ..feeds import Call, Feeds, Notes, Tensors
from ..step import PreparedStep, RowError, Runner, Types
from ..tolerance import Difference, Guard, Precisions
from .engines import Engines
from .outputs import OutputColumn
from .proof import Proof
from .repeats import score_once_each

Results = dict[str, Any]
BLAMED = (RunError, ValueError)
"""What a row can cause. Any other exception here is a bug of ours, or an outage."""


@dataclass
class PreparedModelStep(PreparedStep):
    model: PreparedModel
    plain: PreparedModel | ModelError | None
    """The graph with no rewrites, which proves the other. None if an earlier job has done that."""
    feeds: Feeds
    outputs: list[OutputColumn]
    measured: list[OutputColumn]
    """What a tolerance applies to."""
    most_rows: int
    """In one call."""
    batch_size: int | None
    """If the model has a fixed one, shorter calls are filled up with copies of a row."""
    may_pad: bool

    def __post_init__(self) -> None:
        self.repeats_rows = any(feed.writes for feed in self.feeds.feeds)

    def reads(self, schema: pa.Schema) -> Types:
        return self.feeds.reads(schema)

    def open(self, threads: int) -> "ModelRunner":
        try:
            return ModelRunner(self, Engines(self.model, self.plain, threads))
        except ModelError as error:
            raise SpecError(str(error)) from error


class ModelRunner(Runner):
    def __init__(self, step: PreparedModelStep, engines: Engines) -> None:
        self._step, self._feeds, self._engines = step, step.feeds.copied(), engines
        self._evidence = [replace(each, tensors=[each.watched], labels=None, structure=None) for each in step.outputs]
        """Each output before any `argmax`, and without its labels."""
        self.uniform = engines.uniform
        self._pads = step.may_pad and step.most_rows > 1 and self._ignores_padding()

    def parses(self, schema: pa.Schema) -> Types:
        """The first schema that it is shown binds the feeds, if only scoring could tell it."""
        self._feeds = self._feeds if self._feeds.is_bound else self._feeds.bind(schema)
        return self._feeds.reads(schema)

    def __call__(self, rows: Rows, briefs: Mapping[str, Any]) -> Rows:
        proof = briefs.get("proof") or Proof("engine", 0)
        proof.crashes, proof.target = self._step.model.crashes, self._step.model.target
        if self._step.plain is None:
            proof.rows_compared = proof.most_rows
        score = partial(self._score, proof, briefs.get("tolerance") if proof.way == "engine" else None)
        try:
            pieces, rows = self._feeds.cut(rows)
            if not len(rows):
                made = score(rows, Notes())
            elif at_once := self._feeds.at_once:
                made = score_once_each(rows, self._feeds.columns, at_once, score)
            else:
                made = score(rows, Notes(decimal=rows.decimal))
        except BLAMED as error:
            raise RowError(str(error)) from error
        if proof.way == "engine" and not proof.is_due:
            self._engines.close_plain()
        return made if pieces is None else pieces.extended(made)

    def calls(self, rows: Rows) -> Iterator[Call]:
        rows = self._feeds.cut(rows)[1]
        while len(rows):
            piece, rows = rows.split(self._feeds.at_once or len(rows))
            with _blaming_a_row():
                yield from self._calls(piece, Notes(decimal=rows.decimal), "engine")

    def measure(self, call: Call, precisions: Precisions) -> list[pa.Array]:
        with _blaming_a_row():
            return _read(self._step.measured, call, self._run(call, precisions))

    def labels(self, call: Call, precisions: Precisions) -> list[pa.Array]:
        discrete = [output for output in self._step.outputs if output.is_discrete]
        return _read(discrete, call, self._run(call, precisions))

    def layer_seconds(self, call: Call) -> dict[str, float]:
        return runtime.profile(self._engines.at({}), call.tensors, runs=1)

    def _calls(self, rows: Rows, notes: Notes, way: str) -> list[Call]:
        most, pads = 1 if way == "one by one" else self._step.most_rows, self._pads and way == "engine"
        return self._feeds.calls(rows.columns, notes, most=most, fixed=self._step.batch_size, pads=pads)

    def _ignores_padding(self) -> bool:
        """A graph may take a mask and yet pool over every position. A row would then depend on its neighbours."""
        try:
            trials = [_read(self._evidence, call, self._run(call, {})) for call in self._feeds.trial()]
        except BLAMED:
            return False
        return bool(trials) and not any(Difference.of(*pair).rows_over(1e-4) for pair in zip(*trials, strict=True))

    def _score(self, proof: Proof, guard: Guard | None, rows: Rows, notes: Notes) -> Rows:
        calls, outputs = self._calls(rows, notes, proof.way), self._step.outputs
        # A call keeps its tensors. Those of a copy are freed at once, so the next call reuses their memory.
        pieces = [self._call(replace(call), notes, proof, guard) for call in calls]
        columns = pieces[0] if len(pieces) == 1 else [pa.concat_arrays(each) for each in zip(*pieces, strict=True)]
        columns = columns or [pa.nulls(0, output.type) for output in outputs]
        made = pa.RecordBatch.from_arrays(columns, [output.name for output in outputs])
        if calls and isinstance(calls[0].rows, slice):
            return Rows(made, rows.origin, notes.errors, notes.findings)
        origin = np.concatenate([np.arange(0), *(call.positions for call in calls)])
        order = np.argsort(origin, kind="stable")
        return Rows(made.take(from_numpy(order)), origin[order], notes.errors, notes.findings)

    def _call(self, call: Call, notes: Notes, proof: Proof, guard: Guard | None) -> list[pa.Array]:
        outputs, is_narrow = self._step.outputs, guard and guard.choice.is_narrow
        proof.rows += len(call)
        results = self._proven(call, proof) if proof.is_due else None
        if is_narrow or results is None:
            results = self._run(call, guard.choice.precisions if guard else {}, proof.way)
        for output in outputs:
            if len(broken := output.not_finite(results, call)):
                notes.count(output.name, "not_finite", call.positions[broken])
        if guard and len(few := guard.pick(len(call), self._step.batch_size or 1)):
            found = [each.take(from_numpy(few)) for each in _read(self._step.measured, call, results)]
            guard.check(self, call.only(few), found)
        return _read(outputs, call, results)

    def _run(self, call: Call, precisions: Precisions, way: str = "engine") -> Results:
        engine = self._engines.at(precisions) if way == "engine" else self._engines.plain()
        tensors, start = call.tensors, perf_counter()
        results = engine.run(tensors)
        self.model_seconds += perf_counter() - start
        return results

    def _proven(self, call: Call, proof: Proof) -> Results:
        def plain(row: Call, tensors: Tensors) -> list[pa.Array]:
            with _blaming_a_row(ModelError):
                return _read(outputs, row, self._engines.plain().run(tensors))

        outputs = self._evidence
        try:
            results = self._run(call, {}, proof.way)
        except RunError as error:
            if len(call) == 1 and not is_out_of_memory(error):  # else halving will come to that
                proof.check_failure(call, error, plain)
            raise
        broken = {row for output in outputs for row in output.not_finite(results, call).tolist()}
        proof.check(call, {output.name: output.read(results, call) for output in outputs}, plain, broken)
        return results


def _read(outputs: list[OutputColumn], call: Call, results: Results) -> list[pa.Array]:
    return [output.read(results, call) for output in outputs]


@contextmanager
def _blaming_a_row(*also: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (*BLAMED, *also) as error:
        raise RowError(str(error)) from error
