"""The keys of `input`."""

from typing import Literal

from pydantic import Field

from ..keys import FilePaths, Options
from .formats import FORMATS, FormatOptions


class FileOptions(Options):
    path: FilePaths
    """A file, folder or glob, or a list of them; local, `s3://` or `gs://`."""
    format: Literal[*FORMATS] | None = None  # pyright: ignore[reportInvalidTypeForm]
    """Default: told by the files' names."""


class InputOptions(FormatOptions, FileOptions):
    """The rows to score."""

    types: dict[str, str] = Field(default_factory=dict)
    """Column name to Arrow type, such as `int64`. Default: the columns of a CSV file are kept as text."""
    allow_missing: bool = False
    """Keep the scores of files that have gone since an earlier run, instead of refusing to go on."""
