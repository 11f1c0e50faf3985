"""A job's steps on the driver: loaded, bound to the input's columns, and prepared for the workers."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import dropwhile
from typing import TypeVar

import pyarrow as pa

from ...runtime import Target
from ..errors import SpecError
from ..rows.arrays import is_bytes, is_list, is_text
from ..rows.names import expand, listed, matches, unmatched
from ..sources import PLACES, RESERVED
from ..storage import digest
from .scorer import MODEL, NO_COLUMNS, PreparedChain
from .step import BoundStep, StepOptions, Types
from .steward import Decisions, Stewards, of_step
from .user_code import UserCode
from .watch import OwnFiles, Watch

T = TypeVar("T")


class Chain:
    """Loads the models and imports the Python steps. Nothing is compiled yet."""

    def __init__(
        self, steps: Sequence[StepOptions], folder: str, keep: Sequence[str] | None = None, drop: Sequence[str] = ()
    ) -> None:
        self.keep, self.drop, self._code = keep, drop, UserCode(folder)
        with self._code.loading():
            self.steps = [step.load(folder) for step in steps]

    @property
    def wanted(self) -> Types:
        """The columns and patterns that must come from the input, with the types that the steps take."""
        wanted = dict(_from_input([step.bind(None) for step in self.steps], lambda step: step.wanted))
        return dict.fromkeys(name for name in self.keep or [] if name not in (*PLACES.names, MODEL)) | wanted

    def bind(self, schema: pa.Schema, own: OwnFiles | None = None, needed: Sequence[str] = ()) -> "BoundChain":
        """Columns that are `needed` in the output are kept, unless a step makes them."""
        if len(set(schema.names)) < len(schema):
            twice = next(name for name in schema.names if schema.names.count(name) > 1)
            raise SpecError(f"The data has two columns named {twice!r}.")
        steps, visible = [], {field.name: field.type for field in schema}
        for step in self.steps:
            steps.append(step.bind(None if visible is None or None in visible.values() else pa.schema(visible)))
            visible = None if visible is None or steps[-1].writes is None else visible | dict(steps[-1].writes)
        made = {name for step in steps for name in step.writes or ()}
        also = [name for name in needed if name in (*schema.names, *PLACES.names, MODEL) and name not in made]
        keep = self.keep if self.keep is None else [*self.keep, *also]
        return BoundChain(steps, schema, keep, self.drop, self._code, own)


class BoundChain:
    def __init__(
        self,
        steps: list[BoundStep],
        schema: pa.Schema,
        keep: Sequence[str] | None,
        drop: Sequence[str],
        code: UserCode,
        own: OwnFiles | None = None,
    ) -> None:
        self.steps, self._input, self._drop, self._code, self._own = steps, schema, drop, code, own
        self._is_open = any(step.writes is None for step in steps)
        self.gpus = max(step.gpus for step in steps)
        """For each worker. Its steps take turns."""
        self.runs_users_code = any(step.runs_users_code for step in steps)
        self.least_rows = max(step.least_rows for step in steps)
        self.waits, self.only_waits = any(step.waits for step in steps), all(step.waits for step in steps)
        self.kept = unmatched(self._choose_kept(keep), drop)
        self._mark_at = self.kept.index(MODEL) if MODEL in self.kept and MODEL in (keep or ()) else None
        self.kept = self.kept if self._mark_at is None else [name for name in self.kept if name != MODEL]
        self._made = self._made_columns()
        known = [*schema.names, *self._made]
        self._unseen = [pattern for pattern in drop if not matches(pattern, known)]
        if not self._is_open:
            expand(drop, known, "output.drop")
            if not unmatched([*self.kept, *self._made], drop):
                raise SpecError(NO_COLUMNS)
        uses = defaultdict[str, set[pa.DataType | None]](set)  # the types that each is taken as; None for as it is
        for name, type_ in _from_input(steps, lambda step: step.reads(schema)):
            uses[name].add(type_)
        self.required = list(uses)
        """The input's columns that every file must have."""
        needed = set(schema.names if self._is_open else (*self.kept, *uses)).union(self.kept)
        self.columns = [name for name in (*schema.names, *PLACES.names) if name in needed]
        """Those that the reader is to give."""
        as_they_are = needed if self._is_open else self.kept
        self.numbers = {
            name: type_
            for name, (type_, *others) in uses.items()
            if type_ is not None and not others and name not in as_they_are and is_text(schema.field(name).type)
        }
        """Those of text that it may as well parse, since nothing needs the text."""
        late = dropwhile(lambda step: step.writes is not None, steps)
        self.parses_late = any(type_ and not is_text(type_) for step in late for type_ in step.wanted.values())
        """Whether a step takes numbers after one whose columns only scoring can tell."""

    def _choose_kept(self, keep: Sequence[str] | None) -> list[str]:
        if keep is None:
            fed = {name for step in self.steps if step.writes is not None for name in step.reads(self._input)}
            left_out = {field.name for field in self._input if field.name in fed and _is_bulky(field.type)}
            left_out.update(*(step.cuts for step in self.steps))
            return [name for name in self._input.names if name not in left_out]
        ours = (*PLACES.names, MODEL)
        groups = ([name] if name in ours else expand([name], self._input.names, "output.keep") for name in keep)
        return list(dict.fromkeys(name for group in groups for name in group))

    def _made_columns(self) -> Types:
        made, taken = {}, dict.fromkeys(self.kept, "a kept column") | dict.fromkeys(RESERVED, "one of ours")
        taken |= {} if self._mark_at is None else {MODEL: "one of ours"}
        for step in self.steps:
            for name, type_ in (step.writes or {}).items():
                if name in taken and name not in step.replaces:
                    rename = f"Rename it under model.outputs, as in `outputs: {{predicted: {name}}}`, or leave"
                    advice = "Leave" if step.cuts and name.startswith("chunk") else rename
                    raise SpecError(
                        f"The output column {name!r} has the name of {taken[name]}. {advice} it out of output.keep."
                    )
                made[name], taken[name] = type_, "an earlier step's output"
        return made

    @property
    def schema(self) -> pa.Schema | None:
        """The output's, unless only scoring can tell it."""
        made = {name: self._made[name] for name in unmatched(list(self._made), self._drop)}
        if self._is_open or None in made.values():
            return None
        kept = {name: (PLACES if name in PLACES.names else self._input).field(name) for name in self.kept}
        schema = pa.schema((kept | {name: pa.field(name, type_) for name, type_ in made.items()}).values())
        return schema if self._mark_at is None else schema.insert(self._mark_at, pa.field(MODEL, pa.string()))

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """Everything here that changes results, part by part."""
        parts = self._named([step.fingerprint() for step in self.steps])
        dropped = {"dropped columns": json.dumps(sorted(self._drop))} if self._drop else {}
        return parts | {"kept columns": json.dumps(self._kept_with_mark)} | dropped

    @property
    def _kept_with_mark(self) -> list[str]:
        at = self._mark_at
        return self.kept if at is None else [*self.kept[:at], MODEL, *self.kept[at:]]

    @cached_property
    def watches(self) -> dict[str, Watch]:
        assert self._own
        return self._named([step.watches(self._own) for step in self.steps])

    def _mark(self) -> tuple[int, str] | None:
        """The place and value of `_model`: a digest of the steps, and of the code and files that they use."""
        if self._mark_at is None:
            return None
        parts = [[step.fingerprint() for step in self.steps], [watch.record for watch in self.watches.values()]]
        return self._mark_at, digest(json.dumps(parts, sort_keys=True))[:12]

    def _named(self, by_step: list[Mapping[str, T]]) -> dict[str, T]:
        return {
            f"step {number} {name}" if len(by_step) > 1 else name: each
            for number, own in enumerate(by_step, 1)
            for name, each in own.items()
        }

    def explain(self) -> list[str]:
        lines = [line for place, step in enumerate(self.steps) for line in of_step(place, self.steps, step.explain())]
        dropped = [f"dropped: {listed(self._drop)}"] if self._drop else []
        return [*lines, f"kept: {listed(self._kept_with_mark) or 'nothing'}", *dropped]

    def alone(self, step: BoundStep, schema: pa.Schema) -> "BoundChain":
        """One of its steps, which is given these columns and keeps none."""
        return BoundChain([step], schema, [], (), self._code)

    def stewards(self, decided: Decisions, *, thorough: bool = False) -> Stewards:
        steps = enumerate(self.steps)
        return Stewards([step.stewards(decided.get(str(place), {}), thorough=thorough) for place, step in steps])

    def prepare(self, target: Target | None = None, *, thorough: bool = False) -> PreparedChain:
        with self._code.in_force():
            steps = [step.prepare(target or Target.host(), thorough=thorough) for step in self.steps]
        writes = [step.writes or {} for step in self.steps]
        names = [f"{place}. {step.name}" for place, step in enumerate(self.steps, 1)]
        return PreparedChain(
            steps,
            names,
            writes,
            self.kept,
            self._drop,
            self._unseen,
            self._code,
            self.runs_users_code,
            self.least_rows,
            self._mark(),
        )


def _from_input(steps: list[BoundStep], asks: Callable[[BoundStep], Types]) -> Iterator[tuple[str, pa.DataType | None]]:
    """What the steps ask for and no earlier one makes, up to the first whose columns only scoring can tell."""
    made = set()
    for step in steps:
        if step.writes is None:
            return
        yield from ((name, type_) for name, type_ in asks(step).items() if name not in made)
        made |= step.writes.keys()


def _is_bulky(type_: pa.DataType) -> bool:
    return is_bytes(type_) or is_list(type_) or pa.types.is_struct(type_)
