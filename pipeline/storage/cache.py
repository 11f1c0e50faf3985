"""What we keep between jobs."""

import os
from pathlib import Path

from .digests import digest


def cache_for(key: str) -> Path:
    """The place in our own cache for whatever has this key. Nothing may be there yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "batchinfer", digest(key)[:24])
