"""The environment variables, which docs/engine.md and docs/cache.md list."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path

_serial = itertools.count()


def dump(name: str, text: Callable[[], str]) -> None:
    """With BATCHINFER_DUMP=FOLDER, save the graph after each rewrite and the code of each kernel."""
    if folder := os.environ.get("BATCHINFER_DUMP"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{next(_serial):03}-{name}").write_text(text(), encoding="utf-8")


def is_switched_off(rewrite: str) -> bool:
    return rewrite in os.environ.get("BATCHINFER_SKIP_REWRITES", "").split(",")


def raises_crashes() -> bool:
    """With BATCHINFER_RAISE_CRASHES=1, a rewrite that crashes ends `prepare`, where it would do without rewrites."""
    return bool(os.environ.get("BATCHINFER_RAISE_CRASHES"))


def cache_folder() -> str | None:
    return os.environ.get("BATCHINFER_CACHE")


def cache_gigabytes() -> str:
    """Of the prepared models that are kept. None is while their making is being watched or changed."""
    if os.environ.get("BATCHINFER_DUMP") or os.environ.get("BATCHINFER_SKIP_REWRITES"):
        return "0"
    return os.environ.get("BATCHINFER_CACHE_GB") or "10"
