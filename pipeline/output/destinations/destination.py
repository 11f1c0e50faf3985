"""What a destination is. A new kind is a module in this folder with a subclass of Destination.

It only keeps parts. The plan, resuming, rejected rows, the lock, the status and `_SUCCESS` are the same for all.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pyarrow as pa
from pydantic import Field, ValidatorFunctionWrapHandler, model_validator

from ...errors import SpecError
from ...keys import FilePath, Names, Options
from ...rows.names import listed
from ...storage import Location, Lock, files_under
from ..folders import Output
from ..parts import Part
from ..writer import PartWriter, open_writer


class OutputOptions(Options):
    """Where the results go."""

    path: FilePath
    """A folder; local, `s3://`, `gs://` or `az://`."""
    format: Literal["parquet", "delta"] = "parquet"
    """A folder of Parquet files, or a Delta table."""
    partition_by: Names = Field(default_factory=list)
    """Columns whose values become Hive folders, such as `day=2027-01-31`. They are kept."""
    keep: Names | None = None
    """Input columns to carry over; also `_file`, `_row` and `_model`. Default: all but a model's images and tensors."""
    drop: Names = Field(default_factory=list)
    """Columns to leave out, such as those that steps make only for later steps. `f*` is a pattern."""

    @model_validator(mode="wrap")
    @classmethod
    def _of_their_kind(cls, keys: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        own = _kind_for(keys).Keys if isinstance(keys, dict) else cls
        return validate(keys) if issubclass(cls, own) else own.model_validate(keys)

    def destination(self) -> "Destination":
        return _kind_for(dict(self))(Output.at(self.path).with_state_apart(), self)


@dataclass(frozen=True)
class Destination(ABC):
    """It pickles. Its changes are fenced by the lock that they are given, and may come from several threads."""

    output: Output
    options: OutputOptions
    Keys: ClassVar[type[OutputOptions]] = OutputOptions
    """Those that it adds are part of the fingerprint."""

    @staticmethod
    @abstractmethod
    def claims(keys: Mapping[str, Any]) -> bool:
        """Whether a job's `output` asks for this kind. If several claim it, the one with most keys has it."""

    @abstractmethod
    def check(self) -> None:
        """Raises SpecError if the folder holds anything that is not ours."""

    def accept(self, kept: pa.Schema, schema: pa.Schema | None) -> None:
        """Raises SpecError if it cannot hold the kept columns, or all of them if those are known."""
        try:
            open_writer(pa.MockOutputStream(), pa.Table.from_batches([], kept)).close()
        except pa.ArrowException as error:
            raise SpecError(
                f"Parquet cannot hold one of the kept columns ({error}). Leave it out of output.keep."
            ) from error

    def warnings(self, sample: pa.Table) -> list[str]:
        """Where its readers would not get these rows back as they are."""
        return []

    @abstractmethod
    def names(self) -> list[str]:
        """Of the parts that are committed, in order."""

    @abstractmethod
    def committed(self) -> dict[str, Part | None]:
        """By those names. A part that has been damaged since it was written is None."""

    @abstractmethod
    def writer(self, schema: pa.Schema | None) -> PartWriter:
        """For one attempt at a part, which most often is a worker's."""

    @abstractmethod
    def publish(self, lock: Lock, part: Part, staged: Any, *, again: bool) -> None:
        """Commit what its writer gave, all at once. A part with no rows may come `again`, with another schema."""

    @abstractmethod
    def discard(self, lock: Lock, names: Sequence[str]) -> None:
        """Durably. They are on record as discarded, and some may have gone already."""

    @abstractmethod
    def flush(self, lock: Lock) -> None:
        """What has been published must now survive a loss of power. A run ends with this."""

    def _refusal(self, names: Sequence[str]) -> SpecError:
        return SpecError(
            f"{self.output.folder} holds {listed(sorted(names), 5)}, which batchinfer did not write to this kind of "
            "output and will not delete, even with --overwrite. Set output.path to a new or empty folder."
        )

    def _folder(self) -> Location:
        if (folder := self.output.folder).info().is_file:
            raise SpecError(f"{folder} is a file. Set output.path to a new or empty folder.")
        return folder

    def _files(self) -> Iterator[tuple[str, int]]:
        """The path and size of each but `_SUCCESS`. There may be too many to hold."""
        return (each for each in files_under(self._folder()) if each != (self.output.success.name, 0))


def _kind_for(keys: Mapping[str, Any]) -> type[Destination]:
    claimants = (kind for kind in Destination.__subclasses__() if kind.claims(keys))
    return max(claimants, key=lambda kind: len(kind.Keys.model_fields))
