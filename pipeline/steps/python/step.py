"""A user's function or class as a step of a job."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa

from ...errors import SpecError
from ...storage.model_files import digest
from ..feeds.notes import Scored
from .options import PythonOptions
from .user_code import describe, digest_code, import_step

MIN_TELLING_ROWS = 8


@dataclass
class PythonStep:
    name: str
    target: Callable[..., Any]
    arguments: dict[str, Any]

    @classmethod
    def load(cls, options: PythonOptions, folder: str) -> Self:
        given, arguments = options.python, dict(options.model_extra or {})
        target = import_step(given, folder) if isinstance(given, str) else given
        name = given if isinstance(given, str) else getattr(given, "__qualname__", type(given).__qualname__)
        try:
            inspect.signature(target).bind(*([] if inspect.isclass(target) else ["batch"]), **arguments)
        except TypeError as error:
            raise SpecError(f"The Python step {name} cannot be called as the job file says: {error}.") from error
        return cls(name, target, arguments)

    def fingerprint(self, folder: str) -> dict[str, str]:
        """Digests alone, as an argument may be a secret."""
        return {"code": digest_code(self.target, folder), "arguments": digest(describe(self.arguments))}

    def open(self, threads: int) -> "PythonRunner":
        """A class is instantiated once in each process that scores."""
        is_class = inspect.isclass(self.target)
        return PythonRunner(
            self.name, self.target(**self.arguments) if is_class else partial(self.target, **self.arguments)
        )


@dataclass
class PythonRunner:
    name: str
    call: Callable[[pa.RecordBatch], Any]
    model_seconds: float = 0.0

    def score(self, batch: pa.RecordBatch, visible: list[str]) -> Scored:
        if not len(batch):
            return Scored(pa.table({}))
        result = self.call(batch.select(visible))
        if not isinstance(result, pa.RecordBatch | pa.Table | dict) and not hasattr(result, "__arrow_c_stream__"):
            raise SpecError(f"The Python step {self.name} must return an Arrow batch, not {type(result).__name__}.")
        table = pa.Table.from_batches([result]) if isinstance(result, pa.RecordBatch) else pa.table(result)
        if len(table) != len(batch):
            raise SpecError(
                f"The Python step {self.name} returned {len(table):,} rows for {len(batch):,}. "
                "A step must return one row for each that it is given, in order; it can raise to reject a row."
            )
        for name in set(visible).intersection(table.column_names):
            if _is_shuffled(batch.column(name), table[name]):
                raise SpecError(
                    f"The Python step {self.name} returned its rows in another order, as {name!r} shows. "
                    "A step must keep the order: after a join or a sort, restore it."
                )
        return Scored(table)


def _is_shuffled(given: pa.Array, returned: pa.ChunkedArray) -> bool:
    """Only a column of distinct keys can tell: any other may have been changed into its own values by chance."""
    is_key = pa.types.is_integer(given.type) or given.type in (pa.string(), pa.large_string())
    if not is_key or len(given) < MIN_TELLING_ROWS or returned.type != given.type:
        return False
    before = pa.chunked_array([given])
    return not returned.equals(before) and len(given.unique()) == len(given) and returned.sort().equals(before.sort())
