"""Reading small files of settings, with errors that name the file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import SpecError


@contextmanager
def reading(what: str, *errors: type[Exception]) -> Iterator[None]:
    """Blames the file for a key that is missing or a value of the wrong kind."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, *errors) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SpecError(f"Cannot use {what}: {reason}.") from error


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise SpecError(f"Cannot read {path}: {error}") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise SpecError(f"{path} is not valid JSON: {error}") from error


def read_config(path: Path | None) -> dict[str, Any]:
    config = read_json(path) if path else {}
    if not isinstance(config, dict):
        raise SpecError(f"{path} should hold a JSON object.")
    return config
