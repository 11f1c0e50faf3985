"""The files of an input as one table, known from their metadata."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, Field, model_validator

from ..errors import JobError, SpecError
from ..keys import FilePaths, Options
from ..storage import REMOTE_THREADS, Location, digest
from ..storage.hub import DATASETS, pin_dataset
from .drift import partition_types, unify
from .formats import FORMATS, NEVER_CHANGES, Format, FormatOptions, Hints, InputFile, Request, for_each, partition_of
from .listing import Listing, list_input
from .reader import PLACES, RENAMED, Reader
from .tables import Snapshot, open_snapshot
from .types import map_type, parse_type, without_views
from .where import Box, Values, from_json, parse_where, verdict


class FileOptions(Options):
    path: FilePaths
    """A file, folder or glob, or a list of them; local, `s3://`, `gs://` or `az://`. Or a table."""
    format: Literal[*FORMATS] | None = None  # pyright: ignore[reportInvalidTypeForm]
    """Default: told by the files' names."""


class InputOptions(FormatOptions, FileOptions):
    """The rows to score."""

    types: dict[str, str] = Field(default_factory=dict)
    """Column name to Arrow type, such as `int64`. Default: the columns of a CSV file are kept as text."""
    where: dict[str, Any] = Field(default_factory=dict)
    """Score only the rows that have, in each of these columns, a value, one of a list, or one from `min` to `max`."""
    version: Annotated[str, BeforeValidator(str)] | None = None
    """Of a table: its version, snapshot id or commit. Default: the latest when the job starts."""
    allow_missing: bool = False
    """Keep the scores of files that have gone since an earlier run, instead of refusing to go on."""
    drop_missing: bool | None = None
    """Delete the scores of files that have gone. Default: for a table, unless `allow_missing` is set."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.allow_missing and self.drop_missing:
            raise ValueError("It can have allow_missing or drop_missing, not both")
        return self


def open_dataset(
    options: InputOptions, wanted: Mapping[str, pa.DataType | None], exclude: Sequence[str], begun: str = ""
) -> "Dataset":
    """`wanted` has the columns or patterns that the job reads, and nothing under `exclude` is input.

    `begun` is the version of a table that an unfinished run was reading. It is kept to while all of it is there.
    """
    hints = Hints(wanted, {column: parse_type(column, text) for column, text in options.types.items()})
    dataset = _open(options, hints, exclude, options.version)
    if begun and not options.version and dataset.version not in ("", begun):
        with suppress(SpecError):
            former, names = _open(options, hints, exclude, begun), {file.name for file in dataset.files}
            removed = [file for file in former.files if file.name not in names]
            return former if all(for_each(lambda file: file.location.info().type, removed)) else dataset
    return dataset


def _open(options: InputOptions, hints: Hints, exclude: Sequence[str], version: str | None) -> "Dataset":
    paths = options.path
    try:
        if len(paths) == 1 and paths[0].startswith(DATASETS):
            path, version = pin_dataset(paths[0], version)
            dataset = Files(options, list_input([path], options.format, exclude), hints)
            dataset.place, dataset.version, dataset.is_table = re.sub(r"@.*", "", path), version, True
            return dataset
        if len(paths) == 1 and (snapshot := open_snapshot(paths[0], version)):
            return Table(options, snapshot, hints)
        if options.version:
            raise SpecError(f"input.version needs one table, and {', '.join(paths)} is none.")
        return Files(options, list_input(paths, options.format, exclude), hints)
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
    files: list[InputFile]
    """One that has not been `opened` may know nothing of its rows."""
    schema: pa.Schema
    where: Box
    place = version = ""
    """Of a table."""
    is_table = False
    skipped = 0
    """How many files in the input's folders are not read."""

    def __init__(self, options: InputOptions, format: Format, hints: Hints) -> None:
        self.options = options
        self.corrections: dict[str, str] = {}
        """Where format 1 read these files wrongly, for the columns of the readers that have been made."""
        self.naming = {"_file", *format.naming}
        """The columns that hold a file's path under the input root."""
        self._format, self._hints, self._declared = format, hints, hints.declared

    def schema_of(self, file: InputFile) -> pa.Schema:
        return self.schema

    def reader(self, request: Request | None = None) -> Reader:
        """Of columns that are in `schema` or `PLACES`. By default, of all in the schema."""
        return Reader(self._format, self.schema, request or Request(self.schema.names), self._declared)

    def partition(self, name: str) -> Box:
        """What a file's name tells."""
        return {}

    def bounds(self, file: InputFile, columns: Collection[str]) -> Box:
        """What is known without opening it."""
        return self.partition(file.name)

    def opened(self, file: InputFile) -> InputFile:
        with file.blamed():
            return file if file.rows is not None or file.estimated_rows else self._format.probe(file, self._hints)[1]

    def live_rows(self, file: InputFile) -> np.ndarray | None:
        return None

    def version_of(self, file: InputFile, columns: Collection[str]) -> str:
        """What decides its values in these columns, beside its bytes."""
        return file.version

    def statistics(self, file: InputFile, columns: Collection[str]) -> list[tuple[int, Box]]:
        with file.blamed():
            types = {name: self.schema.field(name).type for name in columns if name not in self._declared}
            return self._format.statistics(file, types) if types else []


class Table(Dataset):
    is_table = True

    def __init__(self, options: InputOptions, snapshot: Snapshot, hints: Hints) -> None:
        super().__init__(options, snapshot.format, hints)
        self._snapshot, self.place, self.version = snapshot, snapshot.place, snapshot.version
        self.schema = _finished(unify([(snapshot.schema, snapshot.place)], hints.declared)[0], hints.declared)
        self.files = snapshot.files or [InputFile("", Location("", "/"), 0, NEVER_CHANGES, 0, partition={})]
        self.where, self.live_rows = parse_where(options.where, self.schema), snapshot.live_rows

    def bounds(self, file: InputFile, columns: Collection[str]) -> Box:
        own = {name: Values.of(value) for name, value in (file.partition or {}).items() if name not in self._declared}
        others = [name for name in columns if name not in own and name not in self._declared and name not in RENAMED]
        return {**self._snapshot.bounds(file, others), **own} if others and file.name else own

    def version_of(self, file: InputFile, columns: Collection[str]) -> str:
        ids = sorted(each for each in self._snapshot.column_ids(file).items() if each[0] in columns)
        return f"{file.version} {digest(repr(ids))[:8]}" if ids else file.version


class Files(Dataset):
    def __init__(self, options: InputOptions, listing: Listing, hints: Hints) -> None:
        """A partition that `where` leaves out is not opened."""
        super().__init__(options, format := listing.format(options), hints)
        self.skipped, self.corrections = listing.skipped, dict(listing.corrections)
        self.place, self.is_table = listing.saved, bool(listing.saved)
        self._partitions = partition_types(listing.files)
        self.schema = pa.schema({name: hints.declared.get(name, type) for name, type in self._partitions.items()})
        early = parse_where(
            {name: each for name, each in options.where.items() if name in self._partitions}, self.schema
        )
        needed = [
            file for file in listing.files if not early or verdict(self.partition(file.name), [early]) is not False
        ]
        probed = groupby(_probe_all(format, needed or listing.files[-1:], hints), itemgetter(0))
        runs = [(schema, [file for _, file in run]) for schema, run in probed]
        self.files = self._probed = format.reconcile([file for _, files in runs for file in files])
        if len(self.files) < len(listing.files):
            by_location = {file.location: file for file in self.files}
            self.files = [by_location.get(file.location, file) for file in listing.files]
        self._groups = [(_without_views(schema), files) for schema, files in runs]
        """Runs of files with one schema."""
        self.schema, self._problems = self._unify()
        self.where = parse_where(options.where, self.schema)

    def schema_of(self, file: InputFile) -> pa.Schema:
        own = (schema for schema, files in self._groups if any(each.location == file.location for each in files))
        return next(own, self.schema)

    def partition(self, name: str) -> Box:
        stated = {
            key: [[[value, value]] * (value is not None), value is None] for key, value in partition_of(name).items()
        }
        return from_json(stated, self.schema)

    def reader(self, request: Request | None = None) -> Reader:
        request = request or Request(self.schema.names)
        for column in (name for name in request.columns if name not in PLACES.names):
            if problem := self._problems.get(RENAMED.get(column, column)):
                raise SpecError(problem)
        self._check_present([column for column in request.features if column not in RENAMED])
        reader = super().reader(request)
        self.corrections |= self._format.corrections(self._probed, reader.request)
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
        for column, type in self._partitions.items():
            fields[column] = fields.get(column, pa.field(column, type)).with_nullable(True)
        if not fields:
            raise SpecError(f"The input has no columns: {self.files[0].location} is empty.")
        settled = {name: field.with_type(map_type(field.type, self._format.settle)) for name, field in fields.items()}
        return _finished(settled, self._declared), problems


def _finished(fields: dict[str, pa.Field], declared: Mapping[str, pa.DataType]) -> pa.Schema:
    for column, type in declared.items():
        if column not in fields:
            raise SpecError(f"input.types names {column!r}, but the input has: {', '.join(map(repr, fields))}.")
        fields[column] = pa.field(column, type)
    ours = {theirs: name for name, theirs in RENAMED.items()}
    return pa.schema(field.with_name(ours.get(name, name)) for name, field in fields.items())


def _without_views(schema: pa.Schema) -> pa.Schema:
    return pa.schema(field.with_type(without_views(field.type)) for field in schema)
