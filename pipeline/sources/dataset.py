"""The files of an input as one table, known from their metadata."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from operator import itemgetter
from typing import Literal

import pyarrow as pa
from pydantic import Field

from ..errors import JobError, SpecError
from ..keys import FilePaths, Options
from ..storage import REMOTE_THREADS
from .drift import partition_types, unify
from .formats import FORMATS, Format, FormatOptions, Hints, InputFile, Request, partition_of
from .listing import Listing, list_input
from .reader import PLACES, RENAMED, Reader
from .types import map_type, parse_type, without_views


class FileOptions(Options):
    path: FilePaths
    """A file, folder or glob, or a list of them; local, `s3://` or `gs://`."""
    format: Literal[*FORMATS] | None = None  # pyright: ignore[reportInvalidTypeForm]
    """Default: told by the files' names."""


class InputOptions(FormatOptions, FileOptions):
    """The rows to score."""

    types: dict[str, str] = Field(default_factory=dict)
    """Column name to Arrow type, such as `int64`. Default: the columns of a CSV file are kept as text."""
    allow_missing: bool = False
    """Keep the scores of files that have gone since an earlier run, instead of refusing to go on."""


def open_dataset(options: InputOptions, wanted: Mapping[str, pa.DataType | None], exclude: Sequence[str]) -> "Dataset":
    """`wanted` has the columns or patterns that the job reads, and nothing under `exclude` is input."""
    declared = {column: parse_type(column, text) for column, text in options.types.items()}
    listing = list_input(options.path, options.format, exclude)
    try:
        return Dataset(listing.format(options), listing, Hints(wanted, declared))
    except OSError as error:
        raise JobError(f"Cannot read the input: {error}") from error


def _probe_all(format: Format, files: list[InputFile], hints: Hints) -> Iterator[tuple[pa.Schema, InputFile]]:
    def probe(file: InputFile) -> tuple[pa.Schema, InputFile]:
        with file.blamed():
            return format.probe(file, hints)

    yield (first := probe(files[0]))
    hints = hints._replace(seen=first[0].names)
    if all(file.location.is_local for file in files):
        yield from (probe(file) for file in files[1:])
        return
    step = len(files) // (REMOTE_THREADS * 32) + 1
    with ThreadPoolExecutor(REMOTE_THREADS) as pool:
        for probed in pool.map(lambda at: [probe(file) for file in files[at : at + step]], range(1, len(files), step)):
            yield from probed


class Dataset:
    def __init__(self, format: Format, listing: Listing, hints: Hints) -> None:
        self.skipped = listing.skipped
        """How many files in the input's folders are not read."""
        self.corrections = dict(listing.corrections)
        """Where format 1 read these files wrongly, for the columns of the readers that have been made."""
        self.naming = {"_file", *format.naming}
        """The columns that hold a file's path under the input root."""
        self._format, self._declared = format, hints.declared
        probed = groupby(_probe_all(format, listing.files, hints), itemgetter(0))
        runs = [(schema, [file for _, file in run]) for schema, run in probed]
        self.files = format.reconcile([file for _, files in runs for file in files])
        self._groups = [(_without_views(schema), files) for schema, files in runs]
        """Runs of files with one schema."""
        self.schema, self._problems = self._unify()

    def schema_of(self, file: InputFile) -> pa.Schema:
        return next(schema for schema, files in self._groups if any(each.location == file.location for each in files))

    def reader(self, request: Request | None = None) -> Reader:
        """Of columns that are in `schema` or `PLACES`. By default, of all in the schema."""
        request = request or Request(self.schema.names)
        for column in (name for name in request.columns if name not in PLACES.names):
            if problem := self._problems.get(RENAMED.get(column, column)):
                raise SpecError(problem)
        self._check_present([column for column in request.features if column not in RENAMED])
        reader = Reader(self._format, self.schema, request, self._declared)
        self.corrections |= self._format.corrections(self.files, reader.request)
        return reader

    def _check_present(self, required: list[str]) -> None:
        for schema, files in self._groups:
            names = set(schema.names)
            for column in (column for column in required if column not in names):
                for file in files:
                    if file.estimated_rows and column not in partition_of(file.name):
                        raise SpecError(
                            f"{file.location} has no column {column!r}, which the model needs (it has: "
                            f"{', '.join(map(repr, schema.names))}). Add it, or leave the file out of input.path."
                        )

    def _unify(self) -> tuple[pa.Schema, dict[str, str]]:
        # Writers give a table of no rows arbitrary types, so such files count only if there are no others.
        filled = [(schema, next((f for f in files if f.estimated_rows), None)) for schema, files in self._groups]
        schemas = [(schema, file.location) for schema, file in filled if file]
        fields, problems = unify(schemas or [(s, files[0].location) for s, files in self._groups], self._declared)
        for column, type in partition_types(self.files).items():
            fields[column] = fields.get(column, pa.field(column, type)).with_nullable(True)
        if not fields:
            raise SpecError(f"The input has no columns: {self.files[0].location} is empty.")
        for column, type in self._declared.items():
            if column not in fields:
                raise SpecError(f"input.types names {column!r}, but the input has: {', '.join(map(repr, fields))}.")
            fields[column] = pa.field(column, type)
        ours = {theirs: name for name, theirs in RENAMED.items()}
        named = (field.with_name(ours.get(name, name)) for name, field in fields.items())
        return pa.schema(field.with_type(map_type(field.type, self._format.settle)) for field in named), problems


def _without_views(schema: pa.Schema) -> pa.Schema:
    return pa.schema(field.with_type(without_views(field.type)) for field in schema)
