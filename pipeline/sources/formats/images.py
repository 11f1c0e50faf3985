"""Image files, a row each. They are decoded where they meet the model."""

from collections.abc import Iterator

import pyarrow as pa

from ..arrays import binaries, strings
from ..format import Chunk, Format, Hints, InputFile, Request

MAX_IMAGE_BYTES = 256 << 20

SCHEMA = pa.schema({"path": pa.string(), "image": pa.binary()})


class Images(Format):
    name = "images"
    suffixes = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".tif", ".tiff", ".bmp")

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        return SCHEMA, file.counted(1, file.size, (0,))

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        image, errors = pa.nulls(1, pa.binary()), {}
        if file.size > MAX_IMAGE_BYTES:
            errors[0] = f"the file is over the limit of {MAX_IMAGE_BYTES >> 20} MiB"
        elif "image" in request.types:
            with file.open() as handle:
                image = binaries([handle.read()])
        yield Chunk(pa.RecordBatch.from_arrays([strings([file.name]), image], schema=SCHEMA), errors)
