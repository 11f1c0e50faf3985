"""Where a job keeps its files."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..errors import SpecError
from ..storage import FileLock, Lease, Location, Lock
from ..storage.files import delete, list_folder, make_folder, move, new_file_in, put, read, sync

FORMAT_VERSION = 2
"""Of the plan, the status and the parts' footers. docs/guarantees.md describes them."""
READABLE_VERSIONS = (1, 2)


@dataclass
class Output:
    """The folder of parts, and the folder that holds everything else."""

    folder: Location
    job: Location
    table: Location
    """What users read as one table: `folder`, or the folder above it of which it is a Hive partition."""

    def __post_init__(self) -> None:
        self.success = self.folder / "_SUCCESS"
        self.plan = self.job / "plan.json"
        self.rejected = self.job / "rejected"
        self.staging = self.job / "staging"
        self.cancel_request = self.job / "cancel"
        self.pending = self.job / "pending.json"
        self.discarded = self.job / "discarded"
        """Names the parts that no longer count, from before the first of them is deleted until after the last."""

    @classmethod
    def at(cls, uri: str) -> Self:
        """As it lies now. A driver takes it `with_state_apart`."""
        folder = Location.parse(uri)
        if _is_root(folder):
            raise SpecError(
                f"{folder} is the root of a mount or bucket, so the job's state has no place beside it. "
                f"Set output.path to a folder in it, such as {folder / 'scores'}."
            )
        if folder.is_local and Path(folder.path).is_symlink():
            return cls.at(os.path.realpath(folder.path))  # one folder, one lock, whatever it is called
        if not _is_partition(folder):
            return cls(folder, _beside(folder), folder)
        table = folder = Location.parse(os.path.realpath(folder.path)) if folder.is_local else folder
        while _is_partition(table) and not _is_root(table):
            table = table.parent
        output = cls(folder, _beside(folder), table)
        try:
            return output if output.plan.info().is_file else output.with_state_apart()
        except OSError as error:
            raise SpecError(f"Cannot use {folder} as the output: {error}") from error

    def with_state_apart(self) -> Self:
        partitions = self.folder.path.removeprefix(self.table.path).lstrip("/")
        return replace(self, job=self.states / partitions) if partitions else self

    def with_state_beside(self) -> Self:
        """As in format 1, which put a partition's state in its table."""
        return replace(self, job=_beside(self.folder))

    @property
    def states(self) -> Location:
        """The state of all the table's jobs: beside it or, where nothing can be, under a name that readers skip."""
        beside, inside = _beside(self.table), self.table / "_job"
        if self.table == self.folder:
            return beside
        if _is_root(self.table):
            return inside
        if not beside.is_local or Path(beside.path).exists():
            return beside
        is_barred = Path(self.table.path).exists() and not os.access(beside.parent.path, os.W_OK)
        return inside if is_barred or Path(inside.path).exists() else beside

    def rejected_file(self, part_name: str) -> Location:
        """Within the table it must not match `**/*.parquet`."""
        is_inside = self.job.path.startswith((self.table / "_job/").path)
        return self.rejected / (part_name.replace(".parquet", ".pq") if is_inside else part_name)

    def new_staging_file(self) -> Location:
        return new_file_in(self.staging)

    def write(self, target: Location, data: bytes) -> None:
        """Readers see the old content or the new, never a part of either. What rows depend on takes `Lock.write`."""
        if not target.is_local:
            return put(target, data)
        put(staged := self.new_staging_file(), data)
        move(staged, target)

    def save_record(self, name: str, record: dict[str, Any]) -> None:
        self.write(self.job / name, json.dumps({"version": FORMAT_VERSION} | record).encode())

    def read_record(self, name: str) -> dict[str, Any] | None:
        """None if it is missing, of a later format, or cut short by a loss of power."""
        with suppress(ValueError):
            record = json.loads(read(self.job / name) or "")
            return record if record.pop("version", None) in READABLE_VERSIONS else None

    def read_discarded(self) -> set[str]:
        return set((read(self.discarded) or b"").decode().split())

    def save_discarded(self, lock: Lock, names: Iterable[str]) -> None:
        lock.write(self.discarded, "\n".join(sorted(names)).encode())

    def lock(self) -> Lock:
        return (FileLock if self.folder.is_local else Lease)(self.job / "lock", self.staging, self.folder)

    @contextmanager
    def holding(self) -> Iterator[Lock]:
        with self.lock().held() as lock:
            delete(self.cancel_request)
            if (former := self.with_state_beside()) != self and former.job.info().type:
                self._take_state(former, lock)
            yield lock

    def _take_state(self, former: Self, lock: Lock) -> None:
        """Out of the user's table. Until its plan is deleted, the former state is the one that counts."""
        with former.holding():
            if former.plan.info().is_file:
                make_folder(self.rejected)
                for info in list_folder(former.rejected):
                    lock.write(self.rejected_file(info.base_name), read(former.rejected / info.base_name) or b"")
                for info in list_folder(former.job):
                    if info.is_file and info.base_name not in ("lock", "cancel"):
                        lock.write(self.job / info.base_name, read(former.job / info.base_name) or b"")
                delete(former.plan)
                sync(former.job)
        former.job.fs.delete_dir(former.job.path)


def _beside(folder: Location) -> Location:
    return Location(folder.scheme, folder.path + ".job")


def _is_root(folder: Location) -> bool:
    return os.path.ismount(folder.path) if folder.is_local else "/" not in folder.path


def _is_partition(folder: Location) -> bool:
    return "=" in folder.name[1:]
