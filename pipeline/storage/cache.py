"""What we keep between jobs."""

import hashlib
import os
from pathlib import Path


def cache_for(key: str) -> Path:
    """The place in our own cache for whatever has this key. Nothing may be there yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "batchinfer", short_digest(key))


def short_digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:24]
