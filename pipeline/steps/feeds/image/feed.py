"""Image files as uint8 pixels, [rows, height, width, channels]."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ....errors import SpecError
from ....rows.arrays import decoded, is_bytes, is_text
from ....rows.names import require, sole_column
from ....sources.formats.files import MAX_FILE_BYTES, without_path
from ....storage.locations import Location, read_objects
from ...step import Types
from .. import Feed, Loaded, Notes, Selection, Tensors
from .preprocessor import Transform

CALL_PIXELS = 16 * 224 * 224


@dataclass
class ImageFeed(Feed):
    at_once = 32

    transform: Transform
    folder: str
    """Where relative paths start."""

    is_named: bool = True

    def reads(self, schema: pa.Schema) -> Types:
        return dict.fromkeys(self.columns if self.is_named else [*self.columns, *_fitting(schema)])

    def bind(self, schema: pa.Schema) -> Feed:
        [name] = self.columns
        if not self.is_named:
            found = sole_column(name, _fitting(schema), schema.names, "model.image.column")
            lines = [line.replace(repr(name), repr(found)) for line in self.description]
            return replace(self, columns=[found], description=lines, is_named=True).bind(schema)
        type_ = schema.field(require(name, schema.names, "model.image.column")).type
        if not (holds_files(type_) or is_text(type_) or pa.types.is_null(type_)):
            raise SpecError(f"Column {name!r} is {type_}, but model.image needs the bytes or the paths of files.")
        return self

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        from .decoding import BadImageError, prepare  # only jobs with images load Pillow

        [name], transform, images, shapes = self.columns, self.transform, {}, np.ones((len(batch), 2), np.int64)
        frames = {}
        for row, content in enumerate(self._contents(decoded(batch.column(name)).to_pylist())):
            if content is None:
                notes.count(name, "nulls", [row])
                notes.errors.setdefault(row, f"the image in {name!r} is null")
            elif isinstance(content, str):
                notes.errors.setdefault(row, f"cannot read the image in {name!r}: {content}")
            else:
                try:
                    images[row], has_more_frames, frames[row] = prepare(content, transform)
                    shapes[row] = images[row].shape[:2]
                    notes.count(name, "frames", [row] * has_more_frames)
                except BadImageError as error:
                    notes.errors.setdefault(row, f"cannot decode the image in {name!r}: {error}")

        def take(rows: Selection) -> Tensors:
            return {self.inputs[0]: np.stack([images[row] for row in np.arange(len(batch))[rows].tolist()])}

        return Loaded(take, CALL_PIXELS / shapes.prod(axis=1), shapes, context=frames.__getitem__)

    def _contents(self, cells: list[Any]) -> Iterator[bytes | str | None]:
        """Each one's bytes, or why it has none. A reason never quotes a path, whose column may not be kept."""
        cells = [cell["bytes"] or cell.get("path") if isinstance(cell, dict) else cell for cell in cells]
        cells = [self._locate(cell) if isinstance(cell, str) else cell for cell in cells]
        fetched = read_objects((cell for cell in cells if isinstance(cell, Location)), MAX_FILE_BYTES)
        for cell in cells:
            match next(fetched) if isinstance(cell, Location) else cell:
                case FileNotFoundError() if cell.is_local:
                    yield f"there is no such file (relative paths start at {self.folder})"
                case OSError() as error:
                    yield without_path(error)
                case content:
                    yield content

    def _locate(self, path: str) -> Location | OSError:
        try:
            return Location.parse(path if "://" in path or path.startswith("/") else f"{self.folder}/{path}")
        except SpecError:
            return OSError("it is not a valid local path, s3://BUCKET/KEY or gs://BUCKET/KEY")


def _fitting(schema: pa.Schema) -> list[str]:
    """Text may hold their paths, but is less likely to."""
    return [each.name for each in schema if holds_files(each.type)] or [
        each.name for each in schema if is_text(each.type)
    ]


def holds_files(type_: pa.DataType) -> bool:
    """Hugging Face's datasets store them as structs."""
    return is_bytes(type_) or (isinstance(type_, pa.StructType) and "bytes" in type_.names)
