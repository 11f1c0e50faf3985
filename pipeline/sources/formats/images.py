"""Image files, a row each. They are decoded where they meet the model."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from ...rows.arrays import binaries, strings
from ...storage.locations import read_objects
from .format import Chunk, Format, Hints, InputFile, Request

MAX_IMAGE_BYTES = 1 << 30

SCHEMA = pa.schema({"path": pa.string(), "image": pa.binary()})


class Images(Format):
    name = "images"
    suffixes = (
        ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".tif", ".tiff", ".bmp",
        ".avif", ".heic", ".heif", ".hif",
    )  # fmt: skip
    hidden_marks = (".",)  # cameras name photos `_DSC0001.JPG`
    has_sidecars = True
    naming = ("path",)

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        return SCHEMA, file.counted(1, file.size, (0,))

    def fetch_ahead(self, files: Sequence[InputFile], request: Request) -> Iterable[InputFile]:
        """A file's layout becomes its content, or the error that is its own fault."""
        if "image" not in request.columns:
            return files
        contents = read_objects((file.location for file in files), MAX_IMAGE_BYTES)
        return (replace(file, layout=content) for file, content in zip(files, contents, strict=True))

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        if file.layout is None:
            [file] = self.fetch_ahead([file], request)
        image, errors = pa.nulls(1, pa.binary()), {}
        match file.layout:
            case FileNotFoundError() if file.location.is_local:  # a whole disk may have gone
                raise file.layout
            case OSError():
                errors[0] = f"cannot read the file: {without_path(file.layout)}"
            case bytes() if len(file.layout) != file.size:
                raise ValueError("it has changed since the job started")
            case bytes():
                image = binaries([file.layout])
        yield Chunk(pa.RecordBatch.from_arrays([strings([file.name]), image], schema=SCHEMA), errors)


def without_path(error: OSError) -> str:
    """Why an object cannot be read. Of the store's own words, which may quote its name, only the code is kept."""
    reason, _, said = (error.strerror or str(error)).partition(" (")
    return f"{reason} ({code[1]})" if (code := re.match(r"(\w+): ", said)) else reason
