"""Short digests, for fingerprints and for places in what we keep between jobs."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ...runtime import debug


def digest_files(paths: Iterable[Path]) -> str:
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest("".join(digests))


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:32]


def cache_for(key: str) -> Path:
    """The place in our own cache for whatever has this key. Nothing may be there yet."""
    return cache_folder() / digest(key)[:24]


def cache_folder() -> Path:
    folder = Path(debug.cache_folder() or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "batchinfer"))
    try:
        return folder.expanduser()
    except RuntimeError as error:  # no HOME, and a user whom the system does not list, as in some containers
        raise FileNotFoundError(f"There is no home folder for {folder}. Set BATCHINFER_CACHE to a folder.") from error


@cache
def own_code() -> str:
    return digest(b"".join(map(Path.read_bytes, own_files())))


@cache
def own_files() -> list[Path]:
    """All our source that runs in a worker."""
    root = Path(__file__).parents[2]
    return sorted(file for layer in ("pipeline", "runtime") for file in (root / layer).rglob("*.py"))
