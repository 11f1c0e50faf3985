"""Short digests, for fingerprints and for places in what we keep between jobs."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path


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
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "batchinfer", digest(key)[:24])
