"""Paths and URIs, whole objects read from them, and local copies of the files that a model needs."""

import errno
import os
import posixpath
import re
import stat
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pyarrow.fs as pafs

from ..errors import SpecError
from .digests import cache_for, digest
from .hub import DATASETS, fetch_from_hub

if TYPE_CHECKING:
    from obstore.store import AzureStore, GCSStore, S3Store

OBJECTS_AHEAD = 32
BYTES_AHEAD = 8 << 20
"""A larger object waits for its turn, so no more than the product of these two is held."""
END_BYTES = 64 << 10

_FAULTS_OF_A_PATH = (errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)

_DISK = pafs.LocalFileSystem()


@dataclass(frozen=True, slots=True)
class Location:
    """A file or folder. It holds no credentials: each process that opens it finds its own."""

    scheme: str
    """`s3`, `gs`, `az`, `hf` for a data set on the hub, or empty for a local path."""
    path: str
    """As `fs` takes it: absolute if local, else `bucket/key`. It never ends in a slash."""

    @classmethod
    def parse(cls, uri: str | os.PathLike[str]) -> Self:
        """Every character of a path is literal: `%20`, `?` and `#` are parts of a name."""
        scheme, separator, path = os.fspath(uri).partition("://")
        if not separator or "/" in scheme:
            return cls("", utf8_path(os.path.abspath(uri)))  # noqa: PTH100 (Path.resolve would follow links)
        if scheme == "file":
            return cls.parse(path)
        if scheme not in ("s3", "gs", "az") and not os.fspath(uri).startswith(DATASETS):
            raise SpecError(f"{scheme}:// is not supported here. Use a local path, s3://, gs:// or az://.")
        if not re.fullmatch(r"\w[\w.-]*", path.partition("/")[0], re.ASCII):
            raise SpecError(
                f"Write {scheme}://BUCKET/KEY, with no credentials or host in it. "
                "Those come from the provider's standard environment variables and files."
            )
        return cls(scheme, path.rstrip("/"))

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def fs(self) -> pafs.FileSystem:
        if self.is_local:
            return _DISK
        if self.scheme == "hf":
            from huggingface_hub import HfFileSystem

            return pafs.PyFileSystem(pafs.FSSpecHandler(HfFileSystem()))
        from .buckets import open_bucket

        return open_bucket(self.scheme, self.path.partition("/")[0]).fs

    def library_options(self) -> dict[str, str] | None:
        """What leads deltalake and Lance to it, with the credentials that we have found. They are never stored."""
        if self.is_local:
            return None
        from .buckets import open_bucket

        return open_bucket(self.scheme, self.path.partition("/")[0]).options()

    @contextmanager
    def in_store(self) -> "Iterator[tuple[S3Store | GCSStore | AzureStore, str]]":
        """obstore's client and this object's key. What the client raises comes out as an `OSError`."""
        from .buckets import open_bucket, os_errors

        name, _, key = self.path.partition("/")
        if self.scheme == "hf":
            raise PermissionError("the hub can only be read from")
        if not key:
            raise IsADirectoryError("it is a bucket")
        bucket = open_bucket(self.scheme, name)
        with os_errors(bucket):
            yield bucket.store, key

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.scheme, posixpath.dirname(self.path))

    @property
    def real(self) -> str:
        """With no links in it."""
        return os.path.realpath(self.path) if self.is_local else str(self)

    def info(self) -> pafs.FileInfo:
        info = self.fs.get_file_info(self.path)
        if self.scheme == "az" and not info.type and "/" in self.path:  # Arrow misses `a/` where `a.job/` sorts first
            with self.in_store() as (store, key):
                is_folder = next(iter(store.list(key, chunk_size=1)), None)
            return pafs.FileInfo(self.path, pafs.FileType.Directory) if is_folder else info
        return info

    def __truediv__(self, name: str) -> "Location":
        return Location(self.scheme, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.scheme}://{self.path}"


def utf8_path(path: str) -> str:
    """Arrow spells local paths in UTF-8 and Python in the locale's encoding. Refuses one on which they differ."""
    with suppress(UnicodeError):
        if path.isascii() or os.fsencode(path) == path.encode():
            return path
    raise SpecError(f"The path {path!a} is not UTF-8 here. Rename it or, if the locale is the cause, set PYTHONUTF8=1.")


def is_same_time(one_ns: int, other_ns: int) -> bool:
    """A store's listing may give a file's time to the millisecond, where a request for the file gives whole seconds."""
    second = 10**9
    return abs(one_ns - other_ns) < (1 if one_ns % second and other_ns % second else second)


def is_passing(error: Exception) -> bool:
    """Whether trying again may help. Arrow also raises `OSError`, with no errno, for damaged contents."""
    if not isinstance(error, OSError) or isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
        return False
    if isinstance(error, ConnectionError) or error.errno is not None:
        return error.errno not in _FAULTS_OF_A_PATH
    return "AWS Error" in str(error) or "google::cloud" in str(error)


def read_objects(locations: Iterable[Location], max_bytes: int) -> Iterator[bytes | OSError]:
    """In order, each one's content, or the error that is its own fault: missing, forbidden, archived or too large.

    An outage is raised, and `is_passing`. Objects in stores are fetched ahead, many at a time.
    """

    def read(location: Location, most_now: int) -> bytes | OSError | None:
        try:
            with _opened(location) as (size, chunks):
                if size > max_bytes:
                    return OSError(f"it is over the limit of {max_bytes:,} bytes")
                return b"".join(chunks) if size <= most_now else None
        except OSError as error:
            if is_passing(error):
                raise ConnectionError(f"Cannot read {location}: {error}") from error
            return error

    def take() -> bytes | OSError:
        location, early = waiting.popleft()
        result = early.result() if early else None
        while result is None:
            result = read(location, max_bytes)
        return result

    waiting = deque[tuple[Location, Future[bytes | OSError | None] | None]]()
    threads = ThreadPoolExecutor(OBJECTS_AHEAD, "batchinfer-store")
    try:
        for location in locations:
            waiting.append((location, None if location.is_local else threads.submit(read, location, BYTES_AHEAD)))
            if len(waiting) == OBJECTS_AHEAD:
                yield take()
        while waiting:
            yield take()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _opened(location: Location) -> Iterator[tuple[int, Iterable[bytes]]]:
    """Its size, and its content, which is not read until it is asked for."""
    if location.scheme == "hf":
        with location.fs.open_input_file(location.path) as remote:
            yield remote.size(), map(remote.read, [remote.size()])
        return
    if not location.is_local:
        with location.in_store() as (store, key):
            response = store.get(key)
            yield response.meta["size"], response.stream()
        return
    if "\0" in location.path:
        raise FileNotFoundError("no file's name has a NUL in it")
    path = Path(location.path)
    if not stat.S_ISREG((info := path.stat()).st_mode):
        raise OSError("it is not a regular file")
    with path.open("rb") as file:
        yield info.st_size, map(file.read, [info.st_size])


def digest_ends(location: Location, size: int) -> str:
    """Of a file's first and last bytes, which hold a table's header and footer."""
    length = min(size, END_BYTES)
    if not size:
        ends = []
    elif location.is_local:
        with Path(location.path).open("rb") as file:
            ends = [os.pread(file.fileno(), length, start) for start in (0, size - length)]
    else:
        with location.in_store() as (store, key):
            ends = [bytes(store.get_range(key, start=start, length=length)) for start in (0, size - length)]
    return digest(b"".join(ends))


def fetch(uri: str) -> Path:
    """A local copy of a file. Files that lie side by side at the source do so here too."""
    if (path := fetch_if_present(uri)) is None:
        raise SpecError(f"There is no file at {uri}.")
    return path


def fetch_if_present(uri: str) -> Path | None:
    if uri.startswith("hf://"):
        return fetch_from_hub(uri)
    location = Location.parse(uri)
    try:
        if not location.info().is_file:
            return None
        return Path(location.path) if location.is_local else _download(location)
    except OSError as error:
        raise SpecError(f"Cannot fetch {location}: {error}") from error


def _download(location: Location) -> Path:
    """Beside the copy lies a note of the object's ETag. Its size and time can stay the same when it is replaced."""
    copy = cache_for(str(location.parent)) / location.name
    note = copy.with_name(f".{digest(copy.name)[:24]}.etag")
    with location.in_store() as (store, key):
        tag = store.head(key)["e_tag"]
    if copy.is_file() and note.is_file() and note.read_text() == f"{tag} {copy.stat().st_mtime_ns}":
        return copy
    copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
        partial = Path(scratch, "partial")
        with partial.open("wb") as target, location.in_store() as (store, key):
            response = store.get(key)
            tag = response.meta["e_tag"]
            target.writelines(response.stream())
        note.write_text(f"{tag} {partial.stat().st_mtime_ns}")
        return partial.replace(copy)
