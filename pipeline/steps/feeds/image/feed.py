"""Image files as uint8 pixels, [rows, height, width, channels]."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ....rows.names import sole_column
from ...step import Types
from .. import Feed, Loaded, Notes, Selection, Tensors
from ..files import check_column, contents, fitting_columns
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
        return dict.fromkeys(self.columns if self.is_named else [*self.columns, *fitting_columns(schema)])

    def bind(self, schema: pa.Schema) -> Feed:
        [name] = self.columns
        if not self.is_named:
            found = sole_column(name, fitting_columns(schema), schema.names, "model.image.column")
            lines = [line.replace(repr(name), repr(found)) for line in self.description]
            return replace(self, columns=[found], description=lines, is_named=True).bind(schema)
        check_column(name, schema, "model.image")
        return self

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        from .decoding import BadImageError, prepare  # only jobs with images load Pillow

        [name], transform, images, shapes = self.columns, self.transform, {}, np.ones((len(batch), 2), np.int64)
        frames = {}
        for row, content in enumerate(contents(batch.column(name), self.folder)):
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
