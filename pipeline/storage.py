"""Paths and URIs as pyarrow file systems, and local copies of the files that a model needs."""

import hashlib
import os
import posixpath
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Self

import pyarrow.fs as pafs

from .errors import SpecError
from .hub import fetch_from_hub

S3_ATTEMPTS = 6
GCS_RETRY_TIME = timedelta(seconds=60)


@dataclass(frozen=True, slots=True)
class Location:
    """A file or folder. It holds no credentials: each process that opens it finds its own."""

    scheme: str
    """`s3`, `gs`, or empty for a local path."""
    path: str
    """As `fs` takes it: absolute if local, else `bucket/key`. It never ends in a slash."""

    @classmethod
    def parse(cls, uri: str | os.PathLike[str]) -> Self:
        """Every character of a path is literal: `%20`, `?` and `#` are parts of a name."""
        uri = os.fspath(uri)
        scheme, separator, path = uri.partition("://")
        if not separator or "/" in scheme:
            return cls("", utf8_path(os.path.abspath(uri)))  # noqa: PTH100 (Path.resolve would follow links)
        if scheme == "file":
            return cls.parse(path)
        if scheme not in ("s3", "gs"):
            raise SpecError(f"{scheme}:// is not supported here. Use a local path, s3:// or gs://.")
        bucket = path.partition("/")[0]
        if not bucket or "@" in bucket or ":" in bucket:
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
            return pafs.LocalFileSystem()
        if self.scheme == "gs":
            return _gcs(os.environ.get("STORAGE_EMULATOR_HOST"))
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return _s3(self.path.partition("/")[0], endpoint)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.scheme, posixpath.dirname(self.path))

    def info(self) -> pafs.FileInfo:
        return self.fs.get_file_info(self.path)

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


@cache
def _s3(bucket: str, endpoint: str | None) -> pafs.FileSystem:
    return pafs.S3FileSystem(
        endpoint_override=endpoint,
        region=None if endpoint else pafs.resolve_s3_region(bucket),
        retry_strategy=pafs.AwsStandardS3RetryStrategy(max_attempts=S3_ATTEMPTS),
        connect_timeout=10,
        request_timeout=60,
    )


@cache
def _gcs(emulator: str | None) -> pafs.FileSystem:
    if not emulator:
        return pafs.GcsFileSystem(retry_time_limit=GCS_RETRY_TIME)
    scheme, _, host = emulator.rpartition("://")
    return pafs.GcsFileSystem(
        anonymous=True, scheme=scheme or "http", endpoint_override=host, retry_time_limit=GCS_RETRY_TIME
    )


def is_passing(error: Exception) -> bool:
    """Whether trying again may help. Arrow also raises `OSError`, with no errno, for damaged contents."""
    if not isinstance(error, OSError) or isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
        return False
    return error.errno is not None or "AWS Error" in str(error) or "google::cloud" in str(error)


def fetch(uri: str) -> Path:
    """A local copy of a file. Files that lie side by side at the source do so here too."""
    path = fetch_if_present(uri)
    if path is None:
        raise SpecError(f"There is no file at {uri}.")
    return path


def fetch_if_present(uri: str) -> Path | None:
    if uri.startswith("hf://"):
        return fetch_from_hub(uri)
    location = Location.parse(uri)
    try:
        info = location.info()
        if not info.is_file:
            return None
        return Path(location.path) if location.is_local else _download(location, info)
    except OSError as error:
        raise SpecError(f"Cannot fetch {location}: {error}") from error


def _download(location: Location, info: pafs.FileInfo) -> Path:
    """The copy is given the object's modification time, which later tells whether it is current."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    copy = caches / "batchinfer" / hashlib.sha256(str(location.parent).encode()).hexdigest()[:24] / location.name
    if copy.is_file() and (copy.stat().st_size, copy.stat().st_mtime_ns) == (info.size, info.mtime_ns):
        return copy
    copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
        partial = Path(scratch, "partial")
        with location.fs.open_input_stream(location.path, compression=None) as source, partial.open("wb") as target:
            shutil.copyfileobj(source, target, 16 << 20)
        os.utime(partial, ns=(info.mtime_ns, info.mtime_ns))
        return partial.replace(copy)
