"""Objects that are slow to make, kept on disk between jobs. Their arrays are mapped, so processes share them.

An entry is a pickle, and loading one runs code. So the folder is used only if it is this user's alone. An entry is
renamed into place and never changed, and one that fails its checksum counts as missing. It is laid out as:

    checksum | the large arrays | the pickle | the size of each of those | their number
"""

import copyreg
import io
import os
import pickle
import secrets
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ...runtime.debug import cache_gigabytes, raises_crashes
from ...runtime.execute.memory import ALIGNMENT, Weight, round_up
from ..errors import SpecError
from .digests import cache_folder, digest, own_code, own_files

T = TypeVar("T")

LEAST_MAPPED_BYTES = 4096
LIBRARIES = ("llvmlite", "numpy", "onnx", "onnxruntime", "tflite")
"""Those that read, compile or prove a model."""
_IMPORTED_NS = time.time_ns()


def once(key: str, make: Callable[[], T]) -> T:
    if not (found := recall(key)):
        remember(key, found := [make()])
    return found[0]


def recall(key: str) -> Any:
    """None if there is no such entry."""
    key = f"{_makers()} {key}"
    try:
        with pa.memory_map(str(path := _folder() / digest(key))) as file:  # which, unlike mmap, holds no descriptor
            content = memoryview(file.read_buffer()).cast("B")
    except OSError:
        return None
    if content[:ALIGNMENT] != _checksum(key, [content[ALIGNMENT:]]):
        return None
    with suppress(OSError):
        os.utime(path)  # the least recently used go first
    words = content.cast("q")
    sizes = words[-1 - words[-1] : -1].tolist()
    starts = accumulate((round_up(size, ALIGNMENT) for size in sizes), initial=ALIGNMENT)
    *arrays, pickled = (content[start : start + size] for start, size in zip(starts, sizes, strict=False))
    return pickle.loads(pickled, buffers=arrays)


def remember(key: str, value: Any) -> None:
    """Does nothing where there is no room: a job must not fail for its cache."""
    key = f"{_makers()} {key}"
    try:
        parts = _pickled(value)
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError):
        if raises_crashes():
            raise
        return
    pieces = [piece for part in parts for piece in (part, bytes(-len(part) % ALIGNMENT))]
    pieces.append(np.array([*map(len, parts), len(parts)], np.int64).tobytes())
    if (room := _limit_bytes() - ALIGNMENT - sum(map(len, pieces))) < 0:
        return
    with suppress(OSError):
        _shrink(folder := _folder(), room)
        partial = folder / f"partial-{secrets.token_hex(8)}"
        try:
            with partial.open("xb") as file:
                partial.chmod(0o600)
                file.writelines([_checksum(key, pieces), *pieces])
            partial.replace(folder / digest(key))
        finally:
            partial.unlink(missing_ok=True)


@cache
def _makers() -> str:
    """Our code, and each library by when it was installed, which takes no import to tell."""
    files = [os.stat(spec.origin) for spec in map(find_spec, LIBRARIES) if spec and spec.origin]  # noqa: PTH116
    if any(file.st_ctime_ns > _IMPORTED_NS for file in [*files, *map(Path.stat, own_files())]):
        return secrets.token_hex()  # upgraded while this process ran, so what it runs may not be what is on disk
    return f"{own_code()} {sys.version} {[(file.st_size, file.st_ctime_ns) for file in files]}"


def _limit_bytes() -> int:
    with suppress(ValueError, OverflowError):
        if (limit := int(float(cache_gigabytes()) * 1e9)) >= 0:
            return limit
    raise SpecError(f"BATCHINFER_CACHE_GB is a number of gigabytes, or 0 for no cache, not {cache_gigabytes()!r}.")


def _folder() -> Path:
    folder = cache_folder() / "prepared"
    if _limit_bytes():
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if (found := folder.lstat()).st_uid == os.geteuid() and not found.st_mode & 0o077:
            return folder
    raise PermissionError(f"{folder} is not to be used")


def _shrink(folder: Path, most_bytes: int) -> None:
    """A job that has an entry mapped keeps it, and what a killed one left half written ages like any other."""
    entries = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    for found, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        if (most_bytes := most_bytes - found.st_size) < 0:
            path.unlink(missing_ok=True)


def _checksum(key: str, pieces: list[Any]) -> bytes:
    total = zlib.crc32(key.encode())
    for piece in pieces:
        total = zlib.crc32(piece, total)
    return total.to_bytes(ALIGNMENT)


def _pickled(value: Any) -> list[Any]:
    """The large arrays, which are not copied, and then the pickle."""

    def is_in_band(array: pickle.PickleBuffer) -> bool:
        if is_large := array.raw().nbytes >= LEAST_MAPPED_BYTES:
            arrays.append(array.raw())
        return not is_large

    arrays, stream = [], io.BytesIO()
    pickler = pickle.Pickler(stream, 5, buffer_callback=is_in_band)
    pickler.dispatch_table = copyreg.dispatch_table | {Weight: lambda weight: (Weight, (weight.array,))}
    pickler.dump(value)
    return [*arrays, stream.getbuffer()]
