"""Where a job keeps its files, and the few operations that change them."""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pyarrow.fs as pafs

from ..errors import SpecError
from ..storage.locations import Location, digest_ends

FORMAT_VERSION = 2
"""Of the plan, the status and the parts' footers. docs/guarantees.md describes them."""
READABLE_VERSIONS = (1, 2)


@dataclass(frozen=True)
class Output:
    """The folder of parts, and the folder that holds everything else."""

    folder: Location
    job: Location
    table: Location
    """What users read as one table: `folder`, or the folder above it of which it is a Hive partition."""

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

    @property
    def success(self) -> Location:
        return self.folder / "_SUCCESS"

    @property
    def plan(self) -> Location:
        return self.job / "plan.json"

    @property
    def discarded(self) -> Location:
        """Names the parts that no longer count, from before the first of them is deleted until after the last."""
        return self.job / "discarded"

    @property
    def rejected(self) -> Location:
        return self.job / "rejected"

    @property
    def staging(self) -> Location:
        return self.job / "staging"

    @property
    def cancel_request(self) -> Location:
        return self.job / "cancel"

    def rejected_file(self, part_name: str) -> Location:
        """Within the table it must not match `**/*.parquet`."""
        is_inside = self.job.path.startswith((self.table / "_job/").path)
        return self.rejected / (part_name.replace(".parquet", ".pq") if is_inside else part_name)

    def new_staging_file(self) -> Location:
        return self.staging / f"{secrets.token_hex(12)}.staged"

    def stage(self, data: bytes) -> Location:
        _put(draft := self.new_staging_file(), data)
        return draft

    def write(self, target: Location, data: bytes, *, durable: bool = True) -> None:
        """Readers see the old content or the new, never a part of either. What rows depend on takes `Lock.write`."""
        if not target.is_local:
            return _put(target, data)
        draft = self.stage(data)
        if durable:
            sync(draft)
        move(draft, target)


def _beside(folder: Location) -> Location:
    return Location(folder.scheme, folder.path + ".job")


def _is_root(folder: Location) -> bool:
    return os.path.ismount(folder.path) if folder.is_local else "/" not in folder.path


def _is_partition(folder: Location) -> bool:
    return "=" in folder.name[1:]


def read(file: Location) -> bytes | None:
    """In one request, so the file may be replaced meanwhile."""
    with suppress(FileNotFoundError):
        if file.is_local:
            return Path(file.path).read_bytes()
        with file.in_store() as (store, key):
            return bytes(store.get(key).bytes())


def _put(file: Location, data: bytes) -> None:
    if file.is_local:
        Path(file.path).write_bytes(data)
    else:
        with file.in_store() as (store, key):
            store.put(key, data, use_multipart=False)


def list_folder(folder: Location) -> list[pafs.FileInfo]:
    return folder.fs.get_file_info(pafs.FileSelector(folder.path, allow_not_found=True))


def make_folder(folder: Location) -> None:
    if folder.is_local:
        Path(folder.path).mkdir(parents=True, exist_ok=True)


def move(source: Location, target: Location, *, is_new: bool = False) -> None:
    """A rename, or a store's copy in one request: the target appears whole, and only while the source exists.

    A store also refuses to put what `is_new` in the place of something else.
    """
    if source.is_local:
        Path(source.path).replace(target.path)
        return
    try:
        with source.in_store() as (store, key):
            store.copy(key, target.path.partition("/")[2], overwrite=not is_new)
    except FileExistsError:
        ours, theirs = (digest_ends(file, file.info().size or 0) for file in (source, target))
        if ours != theirs:  # else it was this very request, sent again
            raise FileExistsError(f"Another submit has written {target}.") from None
    delete(source)


def delete(file: Location) -> None:
    with suppress(FileNotFoundError):
        if file.is_local:
            return Path(file.path).unlink()
        with file.in_store() as (store, key):
            store.delete(key)


def sync(location: Location) -> None:
    """Make a local file's content, or a folder's list of names, survive a loss of power."""
    if location.is_local:
        descriptor = os.open(location.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
