"""Which rows a submit brings up to date, and what the next one has to keep to if it does not finish."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ..sources import Dataset, InputOptions
from ..sources.where import Box, from_json, to_json, verdict
from ..storage import Lock, read
from .folders import Output
from .stamps import Stamp


@dataclass(frozen=True)
class Pending:
    """On record from before a run deletes or publishes anything, until it has scored every row."""

    input: str = ""
    """The job's `input.path` and `where`."""
    version: str = ""
    """Of the table that it reads."""
    owed: list[Any] = field(default_factory=list)
    """Boxes in which it deletes scores."""

    @staticmethod
    def input_of(options: InputOptions) -> str:
        return json.dumps([options.path, options.where], default=str, sort_keys=True)

    @classmethod
    def load(cls, output: Output) -> Self:
        return cls(**json.loads(read(output.pending) or "{}"))

    def save(self, output: Output, lock: Lock) -> None:
        lock.write(output.pending, json.dumps(vars(self)).encode())


class Scope:
    """It starts as `input.where`. A part can go only whole, so it grows by the rows of each part that has to go."""

    def __init__(self, dataset: Dataset, owed: Sequence[Any] = ()) -> None:
        self._dataset, self._is_owed, self.boxes = dataset, bool(owed), [dataset.where]
        self._widen(from_json(each, dataset.schema) for each in owed)

    @property
    def owed(self) -> list[Any]:
        """All of it once a part has to go, so that a job with another `where` still gives those rows their scores."""
        return list(map(to_json, self.boxes)) if self._is_owed else []

    def touches(self, stamp: Stamp) -> bool:
        return not all(self.boxes) or any(verdict(box, self.boxes) is not False for box in self._extent(stamp))

    def cover(self, stamp: Stamp) -> None:
        self._is_owed = True
        self._widen(self._extent(stamp) if all(self.boxes) else ())

    def _widen(self, boxes: Iterable[Box]) -> None:
        self.boxes += [box for box in boxes if not verdict(box, self.boxes)]

    def _extent(self, stamp: Stamp) -> list[Box]:
        dataset = self._dataset
        return [from_json(each, dataset.schema) for each in stamp.extent] or [dataset.partition(stamp.name)]
