"""Hive folders of Parquet files. A part has a file in several, and is committed by its receipt in the job's state."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from posixpath import basename
from typing import Any

import pyarrow as pa

from ...rows.arrays import decoded, is_text
from ...storage import Location, Lock, delete, list_folder, make_folder, map_requests, read, sync
from ..partitions import PartitionWriter, Slice, check_keys, column_name, place_all, spelled
from ..parts import PART_NAME, Part
from .destination import Destination

GUESSES = {
    "numbers": r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?",
    "dates or times": r"\d{4}-\d\d?-\d\d?([ T]\d\d:.*)?",
    "booleans": "(?i)true|false",
}


class HiveFolder(Destination):
    @staticmethod
    def claims(keys: Mapping[str, Any]) -> bool:
        return keys.get("format") != "delta" and bool(keys.get("partition_by"))

    def check(self) -> None:
        """With no plan, parts may be those of jobs that each write one partition."""
        files, has_plan = self._files(), self.output.plan.info().is_file
        if strangers := [path for path, _ in files if not (has_plan and PART_NAME.fullmatch(basename(path)))]:
            raise self._refusal(strangers)

    def accept(self, kept: pa.Schema, schema: pa.Schema | None) -> None:
        super().accept(kept, schema)
        if schema is not None:
            check_keys(self.options.partition_by, schema)

    def warnings(self, sample: pa.Table) -> list[str]:
        check_keys(self.options.partition_by, sample.schema)
        lines = [
            f"DuckDB and Polars will call the column {key!r} {column_name(key)!r}, as its folders must."
            for key in self.options.partition_by
            if column_name(key) != key
        ]
        for key in (key for key in self.options.partition_by if is_text(sample[key].type)):
            values = spelled(decoded(sample[key].combine_chunks()).drop_null().unique())
            for kind, pattern in GUESSES.items():
                if values and all(re.fullmatch(pattern, value) for value in values):
                    odd = next((each for each in values if re.match(r"0\d", each)), values[0])
                    lines.append(
                        f"{key!r} is text such as {odd!r}, but readers guess a partition's type from its folders, and "
                        f"may give {kind}. Tell them its type, or write output.format: delta."
                    )
            lines += [f"{key!r} has empty text, and Spark cannot read the folder {key}=."] * ("" in values)
        return lines

    def names(self) -> list[str]:
        found = {basename(path) for path, _ in self._files()}
        return sorted({*found, *(name for name in self._receipt_names() - found if not self._receipt(name)[1])})

    def committed(self) -> dict[str, Part | None]:
        """A part's files are set beside its receipt by a sum of hashes, so none is held."""
        found, receipted = Counter[str](), self._receipt_names()
        for path, size in self._files():
            found[basename(path)] += _mark(path, size)

        def whole(name: str) -> Part | None:
            part, sizes = self._receipt(name) if name in receipted else (None, {})
            return part if sum(_mark(path, size) for path, size in sizes.items()) == found[name] else None

        names = sorted({*found, *receipted})
        return dict(zip(names, map_requests(whole, names, is_local=self.output.folder.is_local), strict=True))

    def writer(self, schema: pa.Schema | None) -> PartitionWriter:
        return PartitionWriter(self.output, self.options.partition_by, schema)

    def publish(self, lock: Lock, part: Part, staged: list[Slice], *, again: bool) -> None:
        sizes = place_all(lock, self.output.folder, staged, part.name)
        make_folder(self._receipts)
        lock.write(self._receipt_file(part.name), json.dumps({"part": part.footer, "files": sizes}).encode())

    def discard(self, lock: Lock, names: Sequence[str]) -> None:
        folder, going, parents = self.output.folder, set(names), set[Location]()
        for name in names:
            delete(self._receipt_file(name))
        for file in (folder / path for path, _ in self._files() if basename(path) in going):
            delete(file)
            parents.add(file.parent)
        for parent in parents if folder.is_local else ():
            sync(parent)
            with suppress(OSError):  # it is not empty
                while parent != folder:
                    Path(parent.path).rmdir()
                    parent = parent.parent

    def flush(self, lock: Lock) -> None:
        """A file whose name is lost with the power does not match its receipt, and so is scored again."""
        sync(self.output.folder)

    @property
    def _receipts(self) -> Location:
        return self.output.job / "parts"

    def _receipt_file(self, name: str) -> Location:
        return self._receipts / name.replace(".parquet", ".json")

    def _receipt_names(self) -> set[str]:
        names = (info.base_name.replace(".json", ".parquet") for info in list_folder(self._receipts))
        return set(filter(PART_NAME.fullmatch, names))

    def _receipt(self, name: str) -> tuple[Part | None, dict[str, int]]:
        with suppress(ValueError, KeyError):
            record = json.loads(read(self._receipt_file(name)) or "")
            return Part.from_footer(record["part"], name), record["files"]
        return None, {}


def _mark(path: str, size: int) -> int:
    """Of text, since the hashes of tuples may cancel in a sum. It holds only within this process."""
    return hash(f"{size} {path}")
