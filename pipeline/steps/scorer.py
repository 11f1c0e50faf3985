"""Runs a job's steps over rows, and sets aside a row that makes one raise: for a run, a dry run and `Job.score`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import pyarrow as pa

from ..errors import SpecError
from ..rows import Rows
from ..rows.arrays import decoded, is_text, strings
from ..rows.names import expand, unmatched
from ..shortage import RowTooLargeError, is_out_of_memory
from ..sources import CATEGORIES, PLACES
from .failures import reason_for, unkept_values
from .step import PreparedStep, RowError, Types
from .steward import Briefs, Draw, Questions
from .user_code import UserCode

NO_COLUMNS = "The job leaves no column to write. Correct output.keep or output.drop."
MODEL = "_model"
FEW_ROWS = 64  # are not worth a dictionary


@dataclass
class PreparedChain:
    """All that a worker needs."""

    steps: list[PreparedStep]
    names: list[str]
    writes: list[Types]
    """The columns that each step is known to write."""
    kept: list[str]
    drop: Sequence[str]
    unseen: Sequence[str]
    """Those in `drop` that must be among the columns that only scoring can tell."""
    code: UserCode
    runs_users_code: bool
    least_rows: int
    mark: tuple[int, str] | None
    """The place of `_model` among the columns, and its value."""

    def open(self, threads: int = 1) -> "Scorer":
        with self.code.in_force():
            return Scorer(self, threads)


class Scorer:
    def __init__(self, chain: PreparedChain, threads: int) -> None:
        self._chain = chain
        self._runners = [step.open(threads) for step in chain.steps]
        self._places = [name for name in PLACES.names if name in chain.kept]
        self.seconds = defaultdict[str, float](float)
        """So far, in each step."""
        self._texts: list[tuple[pa.Schema | None, dict[str, Any]]] = [(None, {})] * len(chain.steps)

    @property
    def model_seconds(self) -> float:
        return sum(runner.model_seconds for runner in self._runners)

    @property
    def tokens(self) -> Counter[str]:
        return sum((Counter(runner.tokens) for runner in self._runners), Counter())

    def score(self, rows: Rows, briefs: Briefs) -> Rows:
        """The rows to write. Raises RowError for a bad row that it cannot name, and ScoreAgain."""
        with self._chain.code.in_force():
            rows, made = self._through(len(self._runners), briefs, rows)
        if len(rows) and self._chain.unseen:
            expand(self._chain.unseen, made, "output.drop")
        if (written := self._written(made)) != rows.columns.schema.names:
            rows = rows.select(written)
        if self._chain.mark:
            at, value = self._chain.mark
            rows = replace(rows, columns=rows.columns.add_column(at, MODEL, pa.repeat(strings([value])[0], len(rows))))
        if len(rows) and not rows.columns.num_columns:
            raise SpecError(NO_COLUMNS)
        return replace(rows, columns=rows.columns.replace_schema_metadata()) if rows.columns.schema.metadata else rows

    def isolating(
        self, rows: Rows, score: Callable[[Rows], Rows], on_error: Callable[[Exception, Rows], None] | None = None
    ) -> Iterator[tuple[Rows, Rows]]:
        """Pieces of `rows` in order, each with its result.

        A piece that raises is halved, and a row that fails alone twice is rejected. A lack of memory blames no row.
        """
        pending = [(rows, False)]  # last first; with whether it has failed alone before
        while pending:
            piece, failed_alone = pending.pop()
            try:
                scored = score(piece)
            except Exception as error:
                if not (is_out_of_memory(error) or isinstance(error, RowError)):
                    raise
                if on_error:
                    on_error(error, piece)
                if len(piece) > 1:
                    pending += [(half, False) for half in reversed(piece.split(len(piece) // 2))]
                    continue
                if is_out_of_memory(error):
                    raise RowTooLargeError(f"one row alone ran out of memory ({reason_for(error)})") from None
                if not failed_alone:
                    pending.append((piece, True))
                    continue
                scored = piece.all_rejected(reason_for(error, unkept_values(piece.columns, self._chain.kept)))
            yield piece, scored

    def answer(self, questions: Questions, draw: Draw) -> dict[tuple[int, str], Any]:
        def given_to(place: int, rows: Rows) -> Rows:
            return self._hand_to(place, self._through(place, {}, rows)[0])[1]

        def draw_for(place: int, count: int) -> Rows:
            return Rows.concat([rows for _, rows in self.isolating(draw(count), partial(given_to, place))])

        with self._chain.code.in_force():
            return {key: each.ask(self._runners[key[0]], partial(draw_for, key[0])) for key, each in questions.items()}

    def _through(self, stop: int, briefs: Briefs, rows: Rows) -> tuple[Rows, list[str]]:
        """The rows after so many steps, and the names of the columns that those made."""
        rows, names, chain = rows.good(), [], self._chain
        for place, writes in enumerate(chain.writes[:stop]):
            rows, given = self._hand_to(place, rows)
            started = perf_counter()
            try:
                made = self._runners[place](given, briefs.get(place, {})) if len(given) else _no_rows(writes)
            finally:
                self.seconds[chain.names[place]] += perf_counter() - started
            schema = rows.columns.schema
            # A step may hand back the columns that it was given. That does not make them outputs.
            names += [name for name in made.columns.schema.names if name in writes or schema.get_field_index(name) < 0]
            if place + 1 == len(chain.steps):  # here and below, carrying a column costs most
                rows = rows.select(self._written(names))
            elif chain.steps[place].repeats_rows:
                needed = set(self._written(names)).union(*(step.reads(schema) for step in chain.steps[place + 1 :]))
                rows = rows.select(name for name in schema.names if name in needed)  # in the order that they had
            rows = rows.extended(made)
        return rows, names

    def _written(self, made: list[str]) -> list[str]:
        undropped = unmatched(made, self._chain.drop) if self._chain.drop else made
        return list(dict.fromkeys([*self._chain.kept, *undropped]))

    def _hand_to(self, place: int, rows: Rows) -> tuple[Rows, Rows]:
        """The rows whose text parses as the step needs it, and the same rows as it is to see them."""
        hidden = [name for name in self._places if rows.columns.schema.get_field_index(name) >= 0]
        given = Rows.numbered(rows.columns.drop_columns(hidden) if hidden else rows.columns, decimal=rows.decimal)
        texts = self._texts_to_parse(place, given.columns.schema) if len(rows) else {}
        if texts and len(rows) <= FEW_ROWS:
            texts = {name: to for name, to in texts.items() if to != CATEGORIES}
        if not texts:
            return rows, given
        from ..sources.numbers.convert import convert_column

        errors, kept = {}, self._chain.kept
        columns = {
            name: convert_column(name, decoded(given.columns[name]), to, rows.decimal, errors, may_quote=name in kept)
            for name, to in texts.items()
        }
        parsed = replace(rows, columns=given.columns).extended(Rows(pa.record_batch(columns), given.origin, errors))
        return replace(rows, rejected=parsed.rejected).good(), Rows.numbered(parsed.columns, decimal=rows.decimal)

    def _texts_to_parse(self, place: int, schema: pa.Schema) -> dict[str, Any]:
        if (known := self._texts[place][0]) is None or not known.equals(schema):
            types = ((name, to, schema.field(name).type) for name, to in self._runners[place].parses(schema).items())
            self._texts[place] = schema, {name: to for name, to, now in types if to and _needs_parsing(now, to)}
        return self._texts[place][1]


def _needs_parsing(now: pa.DataType, to: pa.DataType) -> bool:
    return is_text(now) and not (to == CATEGORIES and pa.types.is_dictionary(now))


def _no_rows(writes: Types) -> Rows:
    return Rows.numbered(pa.record_batch({name: pa.nulls(0, type_) for name, type_ in writes.items()}))
