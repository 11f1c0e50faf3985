"""A user's function or class as a step of a job."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import pyarrow as pa
from pydantic import ConfigDict, Field

from ...errors import JobError, SpecError
from ...keys import Names, Options
from ...rows.arrays import one_batch
from ...rows.rows import Rows
from ...storage.digests import digest
from ...storage.locations import is_passing
from ..step import BoundStep, PreparedStep, Runner, StepOptions, Types, UserCodeError
from ..user_code import digest_sources, import_step
from ..watch import Digest, OwnFiles, Watch
from .describing import describe
from .files import StepFiles

MIN_TELLING_ROWS = 8


class StepRunOptions(Options):
    """How a Python step runs."""

    ignore_files: Names = Field(default_factory=list)
    """Files, folders or patterns that its arguments name and that may change between submits, such as a log."""


class PythonOptions(StepOptions):
    """A function or class from Arrow batch to Arrow batch. Other keys are its keyword arguments."""

    key = "python"
    model_config = ConfigDict(extra="allow")

    python: Any
    """`module:name`, or the object itself."""
    run: StepRunOptions = Field(default_factory=StepRunOptions)
    """How it runs. This key is not passed to the step."""

    def load(self, folder: str) -> "PythonStep":
        given, arguments = self.python, dict(self.model_extra or {})
        target = import_step(given, folder) if isinstance(given, str) else given
        name = given if isinstance(given, str) else getattr(given, "__qualname__", type(given).__qualname__)
        try:
            inspect.signature(target).bind(*([] if inspect.isclass(target) else ["batch"]), **arguments)
        except TypeError as error:
            raise SpecError(f"The Python step {name} cannot be called as the job file says: {error}.") from error
        return PythonStep(name, target, arguments, folder, self.run.ignore_files)


@dataclass
class PythonStep(BoundStep, PreparedStep, Runner):
    name: str
    target: Callable[..., Any]
    arguments: dict[str, Any]
    folder: str
    ignore_files: list[str]
    writes = None
    runs_users_code = True

    def bind(self, schema: pa.Schema | None) -> Self:
        return self

    def reads(self, schema: pa.Schema) -> Types:
        return dict.fromkeys(schema.names)

    def fingerprint(self) -> dict[str, str]:
        """Digests alone, as an argument may be a secret."""
        function = self.target.func if isinstance(self.target, partial) else self.target
        sources = digest_sources([getattr(function, "__module__", None) or "__main__"], self.folder)
        return {"code": digest(sources + describe(self.target).own), "arguments": digest(describe(self.arguments).own)}

    def watches(self, own: OwnFiles) -> dict[str, Watch]:
        _, further, modules = describe((self.target, self.arguments))
        return {
            "files": StepFiles(self.target, self.arguments, self.ignore_files, self.folder, own),
            "code that it uses": Digest(digest(digest_sources(modules, self.folder) + further)),
        }

    def explain(self) -> list[str]:
        return [f"Python: {self.name}"]

    def prepare(self, target: Any, *, thorough: bool) -> Self:
        return self

    def open(self, threads: int) -> Self:
        """A class is instantiated once in each process that scores."""
        is_class = inspect.isclass(self.target)
        return replace(self, target=self.target(**self.arguments), arguments={}) if is_class else self

    def __call__(self, rows: Rows, briefs: Mapping[str, Any]) -> Rows:
        batch, table = rows.columns, self._result(rows.columns)
        if len(table) != len(batch):
            raise SpecError(
                f"The Python step {self.name} returned {len(table):,} rows for {len(batch):,}. "
                "A step must return one row for each that it is given, in order; it can raise to reject a row."
            )
        for name in set(batch.schema.names).intersection(table.column_names):
            if _is_shuffled(batch.column(name), table[name]):
                raise SpecError(
                    f"The Python step {self.name} returned its rows in another order, as {name!r} shows. "
                    "A step must keep the order: after a join or a sort, restore it."
                )
        return Rows(one_batch(table), rows.origin)

    def _result(self, batch: pa.RecordBatch) -> pa.Table:
        try:
            result = self.target(batch, **self.arguments)
            if not isinstance(result, pa.RecordBatch | pa.Table | dict) and not hasattr(result, "__arrow_c_stream__"):
                raise SpecError(f"The Python step {self.name} must return an Arrow batch, not {type(result).__name__}.")
            return pa.Table.from_batches([result]) if isinstance(result, pa.RecordBatch) else pa.table(result)
        except (Exception, SystemExit) as error:
            # A step that opens a row's file, or decodes its bytes, may raise an OSError that no retry will mend.
            is_outage = isinstance(error, OSError) and is_passing(error)
            if is_outage or isinstance(error, ConnectionError | TimeoutError | JobError):
                raise
            raise UserCodeError(str(error)) from error


def _is_shuffled(given: pa.Array, returned: pa.ChunkedArray) -> bool:
    """Only a column of distinct keys can tell: any other may have been changed into its own values by chance."""
    is_key = pa.types.is_integer(given.type) or given.type in (pa.string(), pa.large_string())
    if not is_key or len(given) < MIN_TELLING_ROWS or returned.type != given.type:
        return False
    before = pa.chunked_array([given])
    return not returned.equals(before) and len(given.unique()) == len(given) and returned.sort().equals(before.sort())
