"""A Delta table. A part is an entry in the log, and its rows bear its label wherever OPTIMIZE puts them."""

import json
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from posixpath import basename
from typing import Any

import pyarrow as pa

from ...errors import JobError, SpecError
from ...rows.arrays import strings
from ...sources.tables import library
from ...storage import Lock, sync
from ..partitions import PartitionWriter, Slice, check_keys, place_all
from ..parts import Part
from .delta_log import OURS, DeltaLog
from .delta_types import widened
from .destination import Destination

LABEL = "_batchinfer_part"
DATA_NAME = re.compile(r"part-\d{9}-\d{13}-[0-9a-f]{16}\.parquet")


class DeltaFolder(Destination):
    @staticmethod
    def claims(keys: Mapping[str, Any]) -> bool:
        return keys.get("format") == "delta"

    def __getstate__(self) -> dict[str, Any]:
        return {"output": self.output, "options": self.options}

    @cached_property
    def _log(self) -> DeltaLog:
        return DeltaLog(self.output.folder)

    def check(self) -> None:
        """Before the first commit, only files that were meant for it may be there."""
        library("deltalake", "delta")
        self._log.refresh()
        if self._log.table is None:
            names = (basename(path) for path, _ in self._files() if "/_delta_log/" not in f"/{path}")
            if strangers := [name for name in names if not DATA_NAME.fullmatch(name)]:
                raise self._refusal(strangers)
        elif OURS not in self._log.entries:
            raise self._refusal(["a Delta table"])

    def accept(self, kept: pa.Schema, schema: pa.Schema | None) -> None:
        _stored(kept if schema is None else schema)
        if schema is not None:
            check_keys(self.options.partition_by, schema)

    def warnings(self, sample: pa.Table) -> list[str]:
        self.accept(sample.schema, sample.schema)
        return []

    def names(self) -> list[str]:
        self._log.refresh()
        return sorted(self._entries())

    def committed(self) -> dict[str, Part | None]:
        self._log.refresh()
        return {name: Part.from_footer(entry.split(" ", 2)[2], name) for name, entry in sorted(self._entries().items())}

    def writer(self, schema: pa.Schema | None) -> PartitionWriter:
        return _Writer(self.output, self.options.partition_by, schema)

    def publish(self, lock: Lock, part: Part, staged: tuple[pa.Schema, list[Slice]], *, again: bool) -> None:
        (schema, slices), waiting, folder = staged, self._log.waiting, self.output.folder
        paths = place_all(lock, folder, slices, f"part-{_label(part.name)}-{secrets.token_hex(8)}.parquet")
        for parent in {(folder / path).parent for path in paths}:
            sync(parent)
        adds = [_add(path, each, _label(part.name)) for path, each in zip(paths, slices, strict=True)]
        waiting.append(own := (f"{OURS} {part.name} {part.footer}", adds))
        with self._log.turn:
            if own in (group := list(waiting)):
                self._append(lock, schema, {entry: 1 for entry, _ in group}, [add for _, each in group for add in each])
                del waiting[: len(group)]

    def discard(self, lock: Lock, names: Sequence[str]) -> None:
        log, entries = self._log, self._entries()
        going = {name: entries[name] for name in names if name in entries}
        labels = ", ".join(f"'{_label(name)}'" for name in going)
        rows, ended = (
            "IS NOT NULL" if len(going) == len(entries) else f"IN ({labels})",
            dict.fromkeys(going.values(), 0),
        )
        if going and not log.commit(
            lock, ended, lambda own: log.table.delete(f"{LABEL} {rows}", commit_properties=own)
        ):
            log.commit(lock, ended, partial(self._write, []))
        self.flush(lock)

    def flush(self, lock: Lock) -> None:
        if self._log.table is not None:
            sync(self.output.folder / "_delta_log")

    def _entries(self) -> dict[str, str]:
        """By the names of their parts."""
        live = (entry for entry, state in self._log.entries.items() if state and entry.startswith(f"{OURS} "))
        return {entry.split(" ", 2)[1]: entry for entry in live}

    def _append(self, lock: Lock, schema: pa.Schema, entries: dict[str, int], adds: list[Any]) -> None:
        """A table with no rows takes any columns. With rows, it may have gained some of the user's."""
        log, deltalake = self._log, library("deltalake", "delta")
        ours, keys = deltalake.Schema.from_arrow(schema), [k for k in self.options.partition_by if k in schema.names]
        if log.table is None:
            folder, create = self.output.folder, library("deltalake.transaction", "delta").create_table_with_add_actions
            how = {"partition_by": keys, "storage_options": folder.library_options()}
            log.commit(lock, entries, lambda own: create(str(folder), ours, adds, **how, commit_properties=own))
            return
        wanted, found, about = _columns(ours), _columns(log.table.schema()), log.table.metadata()
        is_mapped = about.configuration.get("delta.columnMapping.mode", "none") != "none"
        if (wanted != found or keys != about.partition_columns) and not (is_mapped or log.table.file_uris()):
            how = {"mode": "overwrite", "schema_mode": "overwrite", "partition_by": keys}
            reshape = partial(deltalake.write_deltalake, data=schema.empty_table(), **how)
            log.commit(lock, {}, lambda own: reshape(log.table, commit_properties=own))
        elif is_mapped or keys != about.partition_columns or any(each not in found for each in wanted):
            raise JobError(
                f"The Delta table {self.output.folder} has been given column mapping, or other columns or partitions "
                "than this job's. Choose another output."
            )
        log.commit(lock, entries, partial(self._write, adds))

    def _write(self, adds: list[Any], properties: Any) -> None:
        table = self._log.table
        keys = table.metadata().partition_columns
        table.create_write_transaction(adds, "append", table.schema(), keys, commit_properties=properties)


class _Writer(PartitionWriter):
    def finished(self, table: pa.Table, part: Part) -> pa.Table:
        self._stored = _stored(table.schema)
        table = table.append_column(LABEL, pa.repeat(strings([_label(part.name)])[0], len(table)))
        return table if table.schema == self._stored else table.cast(self._stored)

    def seal(self, part: Part) -> tuple[pa.Schema, list[Slice]]:
        slices = super().seal(part)
        if key := next((key for each in slices for key, value in each.values.items() if value == ""), None):
            raise SpecError(
                f"{key!r} has empty text, which in a Delta partition means null. Partition by another column."
            )
        return self._stored, slices


def _stored(schema: pa.Schema) -> pa.Schema:
    if LABEL in schema.names:
        raise SpecError(f"{LABEL} is a column of ours in a Delta output. Leave the input's out with output.drop.")
    return widened(schema).append(pa.field(LABEL, pa.string()))


def _label(name: str) -> str:
    """A part's first row."""
    return name[len("part-") :][:23]


def _add(path: str, file: Slice, label: str) -> Any:
    ends = {LABEL: label}
    stats = json.dumps({"numRecords": file.rows, "minValues": ends, "maxValues": ends, "nullCount": {LABEL: 0}})
    kind = library("deltalake.transaction", "delta").AddAction
    return kind(path, file.size, file.values, int(time.time() * 1000), True, stats)


def _columns(schema: Any) -> list[tuple[str, Any]]:
    return [(field["name"], field["type"]) for field in json.loads(schema.to_json())["fields"]]
