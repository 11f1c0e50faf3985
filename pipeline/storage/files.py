"""The few operations on whole files that a job's state needs, alike on a disk and in a store."""

import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TypeVar

import pyarrow.fs as pafs

from .locations import Location, digest_ends

T = TypeVar("T")
R = TypeVar("R")

STAGED = ".staged"
REMOTE_THREADS = 32
"""For small requests to a store."""
_FOLDER_NAME = re.compile("|.*=.*|_delta_log")


def map_requests(request: Callable[[T], R], items: Iterable[T], *, is_local: bool) -> list[R]:
    """In turn on a disk, and many at a time in a store."""
    if is_local:
        return list(map(request, items))
    with ThreadPoolExecutor(REMOTE_THREADS) as threads:
        return list(threads.map(request, items))


def new_file_in(staging: Location) -> Location:
    return staging / f"{secrets.token_hex(12)}{STAGED}"


def read(file: Location) -> bytes | None:
    """In one request, so the file may be replaced meanwhile."""
    with suppress(FileNotFoundError):
        if file.is_local:
            return Path(file.path).read_bytes()
        with file.in_store() as (store, key):
            return bytes(store.get(key).bytes())


def put(file: Location, data: bytes) -> None:
    if file.is_local:
        Path(file.path).write_bytes(data)
    else:
        with file.in_store() as (store, key):
            store.put(key, data, use_multipart=False)


def list_folder(folder: Location) -> list[pafs.FileInfo]:
    return folder.fs.get_file_info(pafs.FileSelector(folder.path, allow_not_found=True))


def files_under(folder: Location) -> Iterator[tuple[str, int]]:
    """The path from there and the size of each, a few at a time.

    A store's client shows a folder as an empty object, so those are left out where an output may have a folder.
    """
    if not folder.is_local:
        with folder.in_store() as (store, key):
            for each in chain.from_iterable(store.list(key, chunk_size=1000)):
                path, size = each["path"][len(key) + 1 :], each["size"]
                if size or not _FOLDER_NAME.fullmatch(path.rpartition("/")[2]):
                    yield path, size
        return
    waiting = [folder]
    while waiting:
        for info in list_folder(waiting.pop()):
            if info.is_file:
                yield info.path[len(folder.path) + 1 :], info.size
            elif info.type == pafs.FileType.Directory:
                waiting.append(Location("", info.path))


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
