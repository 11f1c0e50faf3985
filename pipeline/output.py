"""Where a job keeps its files, and the few operations that change them."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow.fs as pafs

from .errors import SpecError
from .storage import Location

FORMAT_VERSION = 1
"""Of the plan, the status and the parts' footers. docs/guarantees.md describes them."""
READABLE_VERSIONS = (1, 2)


@dataclass(frozen=True)
class Output:
    """The folder of parts, and its sibling `<folder>.job`, which holds everything else."""

    folder: Location

    @classmethod
    def at(cls, uri: str) -> Self:
        folder = Location.parse(uri)
        if os.path.ismount(folder.path) if folder.is_local else "/" not in folder.path:
            raise SpecError(
                f"{folder} is the root of a mount or bucket, so the job's state has no place beside it. "
                f"Set output.path to a folder in it, such as {folder / 'scores'}."
            )
        if folder.is_local and Path(folder.path).is_symlink():
            return cls.at(os.path.realpath(folder.path))  # one folder, one lock, whatever it is called
        return cls(folder)

    @property
    def job(self) -> Location:
        return Location(self.folder.scheme, self.folder.path + ".job")

    @property
    def success(self) -> Location:
        return self.folder / "_SUCCESS"

    @property
    def rejected(self) -> Location:
        return self.job / "rejected"

    @property
    def staging(self) -> Location:
        return self.job / "staging"

    @property
    def cancel_request(self) -> Location:
        return self.job / "cancel"

    def new_staging_file(self) -> Location:
        return self.staging / f"{secrets.token_hex(12)}.staged"

    def clear_staging(self) -> None:
        for info in list_folder(self.staging):
            if info.base_name.endswith(".staged"):
                delete(self.staging / info.base_name)

    def write(self, target: Location, data: bytes, *, durable: bool = True) -> None:
        """Readers see the old content or the new, never a part of either."""
        draft = self.new_staging_file() if target.is_local else target
        with draft.fs.open_output_stream(draft.path, compression=None) as stream:
            stream.write(data)
        if target.is_local:
            if durable:
                sync(draft)
            move(draft, target)


def read(file: Location) -> bytes | None:
    try:
        with file.fs.open_input_stream(file.path, compression=None) as stream:
            return stream.read()
    except FileNotFoundError:
        return None


def list_folder(folder: Location) -> list[pafs.FileInfo]:
    return folder.fs.get_file_info(pafs.FileSelector(folder.path, allow_not_found=True))


def make_folder(folder: Location) -> None:
    if folder.is_local:
        Path(folder.path).mkdir(parents=True, exist_ok=True)


def move(source: Location, target: Location) -> None:
    """A rename, or an object store's copy: the target appears whole or not at all."""
    source.fs.move(source.path, target.path)


def delete(file: Location) -> None:
    try:
        file.fs.delete_file(file.path)
    except FileNotFoundError:
        return


def sync(location: Location) -> None:
    """Make a local file's content, or a folder's list of names, survive a loss of power."""
    if location.is_local:
        descriptor = os.open(location.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
