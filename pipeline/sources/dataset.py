"""The files of an input as one table, known from their metadata."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from operator import itemgetter

import pyarrow as pa

from ..errors import JobError, SpecError
from .drift import Drift
from .files import Listing, list_input
from .formats import Format, Hints, InputFile, Request
from .options import InputOptions
from .partitions import partition_of, partition_types
from .reader import PLACES, RENAMED, Reader
from .types import map_type, parse_type, without_views

REMOTE_PROBES = 32
"""How many files of an object store are looked at together."""


def open_dataset(options: InputOptions, wanted: Mapping[str, pa.DataType | None], exclude: Sequence[str]) -> "Dataset":
    """`wanted` has the columns or patterns that the job reads, and nothing under `exclude` is input."""
    declared = {column: parse_type(column, text) for column, text in options.types.items()}
    listing = list_input(options.path, options.format, exclude)
    try:
        return Dataset(listing.format(options), listing, Hints(wanted, declared))
    except OSError as error:
        raise JobError(f"Cannot read the input: {error}") from error


def _probe_all(format: Format, files: list[InputFile], hints: Hints) -> Iterator[tuple[pa.Schema, InputFile]]:
    def probe(some: list[InputFile]) -> Iterator[tuple[pa.Schema, InputFile]]:
        for file in some:
            with file.blamed():
                probed = format.probe(file, hints)
            yield probed

    (first,) = probe(files[:1])
    yield first
    hints = hints._replace(seen=first[0].names)
    if all(file.location.is_local for file in files):
        yield from probe(files[1:])
        return
    step = len(files) // (REMOTE_PROBES * 32) + 1
    with ThreadPoolExecutor(REMOTE_PROBES) as pool:
        for probed in pool.map(list, (probe(files[at : at + step]) for at in range(1, len(files), step))):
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
        self._drift = Drift(hints.declared)
        self.schema = self._unify()

    def schema_of(self, file: InputFile) -> pa.Schema:
        return next(schema for schema, files in self._groups if any(each.location == file.location for each in files))

    def reader(self, request: Request | None = None) -> Reader:
        """By default, of all the columns."""
        names = self.schema.names
        request, present = request or Request(names), set(names)
        for column in (name for name in request.columns if name not in PLACES.names):
            if column not in present:
                raise SpecError(f"The input has no column {column!r} (it has: {', '.join(map(repr, names))}).")
            if problem := self._drift.problems.get(RENAMED.get(column, column)):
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

    def _unify(self) -> pa.Schema:
        # Writers give a table of no rows arbitrary types, so such files count only if there are no others.
        filled = [(schema, file) for schema, files in self._groups if (file := _first_with_rows(files))]
        for schema, file in filled or [(schema, files[0]) for schema, files in self._groups]:
            self._drift.add(schema, file.location)
        fields = dict(self._drift.fields)
        for column, type in partition_types(file.name for file in self.files).items():
            fields[column] = fields.get(column, pa.field(column, type)).with_nullable(True)
        if not fields:
            raise SpecError(f"The input has no columns: {self.files[0].location} is empty.")
        for column, type in self._declared.items():
            if column not in fields:
                raise SpecError(f"input.types names {column!r}, but the input has: {', '.join(map(repr, fields))}.")
            fields[column] = pa.field(column, type)
        ours = {theirs: name for name, theirs in RENAMED.items()}
        return pa.schema(
            field.with_name(ours.get(name, name)).with_type(map_type(field.type, self._format.settle))
            for name, field in fields.items()
        )


def _without_views(schema: pa.Schema) -> pa.Schema:
    return pa.schema(field.with_type(without_views(field.type)) for field in schema)


def _first_with_rows(files: list[InputFile]) -> InputFile | None:
    return next((file for file in files if file.estimated_rows), None)
