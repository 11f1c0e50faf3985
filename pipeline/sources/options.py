"""The keys of `input`."""

from typing import Literal

from pydantic import Field

from ..keys import FilePaths, Options


class InputOptions(Options):
    """The rows to score."""

    path: FilePaths
    """A file, folder or glob, or a list of them; local, `s3://` or `gs://`."""
    format: Literal["parquet", "csv", "tsv", "jsonl", "arrow", "npy", "images"] | None = None
    """Default: told by the files' names."""
    delimiter: str | None = None
    """The character between the fields of a CSV file. Default: found from the header."""
    quoted: bool = True
    """Whether `"` encloses the fields of a CSV file. False reads it as an ordinary character."""
    escape: Literal["doubled", "backslash"] | None = None
    """How a CSV file writes a quote inside a quoted field. Default: found from the first lines."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a CSV file. Default: found from the numbers."""
    encoding: str | None = None
    """The encoding of a text file, such as `cp1252`. Default: UTF-8."""
    names: list[str] | None = None
    """The column names of a CSV file that has no header row."""
    types: dict[str, str] = Field(default_factory=dict)
    """Column name to Arrow type, such as `int64`. Default: the columns of a CSV file are kept as text."""
    allow_missing: bool = False
    """Keep the scores of files that have gone since an earlier run, instead of refusing to go on."""
