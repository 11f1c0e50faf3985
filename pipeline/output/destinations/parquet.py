"""A flat folder of Parquet files. Each is a part, says so in its footer, and is committed by its move there."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq

from ...storage import Location, Lock, delete, is_passing, list_folder, map_requests, sync
from ..parts import PART_NAME, Part
from ..writer import FOOTER_KEY, ParquetWriter
from .destination import Destination


class ParquetFolder(Destination):
    @staticmethod
    def claims(keys: Mapping[str, Any]) -> bool:
        return keys.get("format") != "delta" and not keys.get("partition_by")

    def check(self) -> None:
        others = (info for info in list_folder(self._folder()) if not _is_part(info))
        if strangers := [info.base_name for info in others if (info.path, info.size) != (self.output.success.path, 0)]:
            raise self._refusal(strangers)

    def names(self) -> list[str]:
        return sorted(info.base_name for info in list_folder(self.output.folder) if _is_part(info))

    def committed(self) -> dict[str, Part | None]:
        names = self.names()
        return dict(zip(names, map_requests(self._read, names, is_local=self.output.folder.is_local), strict=True))

    def writer(self, schema: pa.Schema | None) -> ParquetWriter:
        return ParquetWriter(self.output.new_staging_file(), schema)

    def publish(self, lock: Lock, part: Part, staged: Location, *, again: bool) -> None:
        lock.place(staged, self.output.folder / part.name, is_new=not again)

    def discard(self, lock: Lock, names: Sequence[str]) -> None:
        for name in names:
            delete(self.output.folder / name)
        sync(self.output.folder)

    def flush(self, lock: Lock) -> None:
        sync(self.output.folder)

    def _read(self, name: str) -> Part | None:
        file = self.output.folder / name
        try:
            with file.fs.open_input_file(file.path) as source:
                footer = (pq.read_metadata(source).metadata or {}).get(FOOTER_KEY)
        except (pa.ArrowInvalid, OSError) as error:
            if is_passing(error) or isinstance(error, PermissionError):
                raise
            if self.output.plan.info().is_file:
                return None
            footer = None
        if not footer or ((part := Part.from_footer(footer, name)).job and part.name != name):
            raise self._refusal([name])
        return part


def _is_part(info: pafs.FileInfo) -> bool:
    return info.is_file and bool(PART_NAME.fullmatch(info.base_name))
