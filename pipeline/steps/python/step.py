"""A user's function or class as a step of a job."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator, ConfigDict, Field, PositiveInt

from ...errors import JobError, SpecError
from ...keys import Names, Options
from ...rows.arrays import one_batch
from ...rows.rows import Rows
from ...storage.digests import digest
from ...storage.locations import is_passing
from ..event_loop import Loop, together
from ..step import BoundStep, PreparedStep, Runner, StepOptions, Types, UserCodeError
from ..user_code import digest_sources, import_step
from ..watch import Digest, OwnFiles, Watch
from .calling import as_table, has_shuffled_index, is_async
from .describing import describe
from .files import StepFiles

MIN_TELLING_ROWS = 8


def _share_or_whole(gpus: float) -> float:
    if gpus > 1 and gpus % 1:
        raise ValueError("Above 1, it should be a whole number")
    return gpus


class StepRunOptions(Options):
    """How a Python step runs."""

    ignore_files: Names = Field(default_factory=list)
    """Files, folders or patterns that its arguments name and that may change between submits, such as a log."""
    batch_rows: PositiveInt | None = None
    """The most rows in one call. Default: as many as take about a second."""
    gpus: Annotated[float, Field(ge=0), AfterValidator(_share_or_whole)] = 0
    """How many GPUs each worker has to itself, or its share of one."""
    concurrency: PositiveInt = 1
    """For an `async def`: how many calls each worker has going at once."""


class PythonOptions(StepOptions):
    """A function or class from an Arrow batch to columns; it may be `async`. Other keys are its keyword arguments."""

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
        if self.run.concurrency > 1 and not is_async(target):
            raise SpecError(f"run.concurrency needs an `async def`, and the Python step {name} is none.")
        return PythonStep(name, target, arguments, folder, self.run)


@dataclass
class PythonStep(BoundStep, PreparedStep, Runner):
    name: str
    target: Callable[..., Any]
    arguments: dict[str, Any]
    folder: str
    run: StepRunOptions
    loop: Loop | None = None
    writes = None
    runs_users_code = True

    def __post_init__(self) -> None:
        self.gpus = self.run.gpus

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
            "files": StepFiles(self.target, self.arguments, self.run.ignore_files, self.folder, own),
            "code that it uses": Digest(digest(digest_sources(modules, self.folder) + further)),
        }

    def explain(self) -> list[str]:
        run = self.run
        ways = {f"at most {run.batch_rows} rows a call": run.batch_rows, f"{run.gpus:g} GPU a worker": run.gpus}
        ways[f"async, {run.concurrency} at once in a worker"] = is_async(self.target)
        return [", ".join([f"Python: {self.name}", *(way for way, holds in ways.items() if holds)])]

    def prepare(self, target: Any, *, thorough: bool) -> Self:
        return self

    def open(self, threads: int) -> Self:
        """A class is instantiated once in each process that scores."""
        loop = Loop() if is_async(self.target) else None
        if not inspect.isclass(self.target):
            return replace(self, loop=loop)
        make = partial(self.target, **self.arguments)
        return replace(self, target=loop.run(make) if loop else make(), arguments={}, loop=loop)

    def __call__(self, rows: Rows, briefs: Mapping[str, Any]) -> Rows:
        size = self.run.batch_rows or -(-len(rows) // self.run.concurrency)
        batches = [rows.columns[start : start + size] for start in range(0, len(rows), size)]
        try:
            if self.loop:
                tables = self.loop.wait(together(self._awaited, batches, self.run.concurrency))
            else:
                tables = [self._table(batch, self.target(batch, **self.arguments)) for batch in batches]
        except (Exception, SystemExit) as error:
            # A step that opens a row's file, or decodes its bytes, may raise an OSError that no retry will mend.
            is_outage = isinstance(error, OSError) and is_passing(error)
            if is_outage or isinstance(error, ConnectionError | TimeoutError | JobError):
                raise
            raise UserCodeError(str(error)) from error
        try:
            table = pa.concat_tables(tables, promote_options="permissive") if tables[1:] else tables[0]
            return Rows(one_batch(table), rows.origin)
        except pa.ArrowException as error:
            raise SpecError(f"The Python step {self.name} must always return the same types ({error}).") from error

    async def _awaited(self, batch: pa.RecordBatch) -> pa.Table:
        """A result is read before the next call can fill its arrays again."""
        return self._table(batch, await self.target(batch, **self.arguments))

    def _table(self, batch: pa.RecordBatch, result: Any) -> pa.Table:
        if inspect.iscoroutine(result):
            result.close()
            raise SpecError(f"The Python step {self.name} returned a coroutine. Make it an `async def` that awaits it.")
        for name, values in result.items() if isinstance(result, Mapping) else ():
            if np.isscalar(values) or values is None:
                raise SpecError(f"The Python step {self.name} returned one value for {name!r}. Give one for each row.")
        if (table := as_table(result, batch)) is None:
            raise SpecError(
                f"The Python step {self.name} must return an Arrow batch, not {type(result).__name__}. "
                'A pandas frame will do, and so will a dict of arrays, such as {"score": scores}.'
            )
        if len(table) != len(batch):
            raise SpecError(
                f"The Python step {self.name} returned {len(table):,} rows for {len(batch):,}. "
                "A step must return one row for each that it is given, in order; it can raise to reject a row."
            )
        common = set(batch.schema.names).intersection(table.column_names)
        signs = [repr(name) for name in common if _is_shuffled(batch.column(name), table[name])]
        if has_shuffled_index(result):
            signs.append("its index")
        if signs:
            raise SpecError(
                f"The Python step {self.name} returned its rows in another order, as {signs[0]} shows. "
                "A step must keep the order: after a join or a sort, restore it."
            )
        return table


def _is_shuffled(given: pa.Array, returned: pa.ChunkedArray) -> bool:
    """Only a column of distinct keys can tell: any other may have been changed into its own values by chance."""
    is_key = pa.types.is_integer(given.type) or given.type in (pa.string(), pa.large_string())
    if not is_key or len(given) < MIN_TELLING_ROWS or returned.type != given.type:
        return False
    before = pa.chunked_array([given])
    return not returned.equals(before) and len(given.unique()) == len(given) and returned.sort().equals(before.sort())
