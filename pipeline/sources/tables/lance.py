"""Lance tables. A fragment stands for a file, and its library leaves out the deleted rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from ...storage import Location
from ..formats import NEVER_CHANGES, Format, FormatOptions, Hints, InputFile, Request
from ..formats.format import Chunk
from .lakes import first_names, location_of
from .table import Snapshot, library


def _open(folder: Location, version: int | None) -> Any:
    return library("lance", "lance").dataset(str(folder), version, storage_options=folder.library_options())


class Lance(Snapshot):
    kind = "a Lance"

    @staticmethod
    def claims(uri: str) -> bool:
        return bool(
            (folder := location_of(uri))
            and any(name.endswith(".manifest") for name in first_names(folder / "_versions"))
        )

    def __init__(self, uri: str, version: str | None) -> None:
        folder = Location.parse(uri)
        table = _open(folder, None if version is None else int(version))
        self.place, self.version = folder.real, str(table.version)
        self.schema, self.format = table.schema.remove_metadata(), Fragments(FormatOptions(), folder, table.version)
        self._ids = _ids_of(table.lance_schema.fields())
        self.files = []
        for fragment in table.get_fragments():
            (first, *others), rows = (about := fragment.metadata).files, fragment.count_rows()
            size = sum(each.file_size_bytes or 0 for each in about.files)
            changes = [*(each.path for each in others), fragment.deletion_file(), getattr(about, "overlays", None)]
            file = InputFile(
                first.path, folder, size, NEVER_CHANGES, version=" ".join(map(str, filter(None, changes))), partition={}
            )
            self.files.append(file.counted(rows, size, None, fragment.fragment_id))

    def column_ids(self, file: InputFile) -> Mapping[str, object]:
        return self._ids


def _ids_of(fields: list[Any]) -> dict[str, object]:
    return {each.name(): (each.id(), _ids_of(each.children())) for each in fields}


@dataclass(frozen=True)
class Fragments(Format):
    folder: Location
    version: int

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "_table"}

    @cached_property
    def _table(self) -> Any:
        return _open(self.folder, self.version)

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        return self._table.schema, file

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        names = [name for name in self._table.schema.names if name in request.columns]
        scanner = self._table.get_fragment(file.layout).scanner(
            columns={name: f"`{name}`" for name in names} if any("." in name for name in names) else names,
            offset=start,
            limit=(stop or file.rows or 0) - start,
            batch_size=request.batch_rows(file.bytes_per_row),
            batch_readahead=1,
            blob_handling="all_binary",
            with_row_id=not names,
        )
        return map(Chunk, scanner.to_batches())
