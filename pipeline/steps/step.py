"""What a step is. A new kind is a module in this folder with a subclass of StepOptions.

StepOptions -> load() -> Step -> bind(schema) -> BoundStep -> prepare(target) -> PreparedStep -> open() -> Runner
(on the driver)                                                                  (sent to the workers)
"""

import pkgutil
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from types import CodeType, MappingProxyType
from typing import Any, ClassVar, Protocol, Self, TypeVar

import pyarrow as pa

from ...runtime import Target
from ..keys import Options
from ..rows import Rows
from .steward import Steward
from .watch import OwnFiles, Watch

F = TypeVar("F", bound=Callable[..., Any])
Types = Mapping[str, pa.DataType | None]
"""Columns, each with its type if that is known."""


class RowError(Exception):
    """Some row of the batch cannot be scored, for this reason. No other exception rejects a row."""


class UserCodeError(RowError):
    """Its cause is an exception in the user's own code."""


WAITING: set[CodeType] = set()


def waiting(function: F) -> F:
    """While it runs, a worker that uses no CPU has not hung."""
    WAITING.add(function.__code__)
    return function


class Runner(Protocol):
    model_seconds: float = 0.0
    """So far, in an engine."""
    tokens: Mapping[str, int] = MappingProxyType({})
    """So far, of a language model: `prompt` and `generated`."""

    def parses(self, schema: pa.Schema) -> Types:
        """The types in which it takes those of these columns that are text."""
        return {}

    def __call__(self, rows: Rows, briefs: Mapping[str, Any]) -> Rows:
        """Is given some rows numbered from 0, and gives only the columns that it makes of them."""
        ...


class PreparedStep(Protocol):
    """It pickles."""

    repeats_rows: bool = False

    def reads(self, schema: pa.Schema) -> Types:
        """Those of these columns that it needs."""
        ...

    def open(self, threads: int) -> Runner: ...


class BoundStep(Protocol):
    writes: Types | None
    """None if only scoring can tell. Such a step may also read or replace any column."""
    wanted: Types = MappingProxyType({})
    """The columns and patterns that it will look for."""
    replaces: tuple[str, ...] = ()
    """The columns that it may write although they are kept."""
    cuts: tuple[str, ...] = ()
    """The columns that it cuts into rows. By default they are not kept, as each row would repeat the whole."""
    name: str
    """What a summary calls it."""
    gpus: float = 0
    """For each worker."""
    runs_users_code: bool = False
    least_rows: int = 1
    """How many it needs in a call to be kept busy. Over 1, its rows are also too dear to score twice on a guess."""
    waits: bool = False
    """Whether its work is done elsewhere. Its runner is then `waiting`, and keeps its own time."""
    leeway: float = 0.0
    """How far apart two right results may be, relative to their norm."""

    def reads(self, schema: pa.Schema) -> Types:
        """Those of these columns that it needs, each with the type that text is best parsed to, if any."""
        ...

    def fingerprint(self) -> dict[str, str]:
        """Everything that changes its results, part by part."""
        ...

    def watches(self, own: OwnFiles) -> Mapping[str, Watch]:
        """What else changes its results, and may change between submits while the job does not."""
        return {}

    def explain(self) -> list[str]: ...

    def stewards(self, decided: Mapping[str, Any], *, thorough: bool) -> Mapping[str, Steward]:
        """Of what the workers must agree on. Its runner gets a brief from each, under the same name."""
        return {}

    def prepare(self, target: Target, *, thorough: bool) -> PreparedStep:
        """`thorough` is for a dry run, which takes the time to show more."""
        ...


class Step(Protocol):
    def bind(self, schema: pa.Schema | None) -> BoundStep:
        """Without a schema, the first batch tells what columns there are."""
        ...


class StepOptions(Options):
    key: ClassVar[str]
    """The key by which a job file's step is known to be of this kind."""

    def resumed(self, decided: Mapping[str, Any]) -> Self:
        """As it must be loaded to keep to what its stewards decided in an earlier run."""
        return self

    def load(self, folder: str) -> Step:
        """`folder` is the job's. Raises SpecError, and compiles nothing."""
        raise NotImplementedError


def step_kinds() -> list[type[StepOptions]]:
    """One that takes any further keys comes first, since those may be the keys of another."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"..{module.name}", __name__)
    return sorted(StepOptions.__subclasses__(), key=lambda kind: (kind.model_config.get("extra") != "allow", kind.key))
