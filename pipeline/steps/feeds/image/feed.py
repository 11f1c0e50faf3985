"""Image files as uint8 pixels, [rows, height, width, channels]."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ....errors import SpecError
from ....rows.arrays import decoded, is_bytes, is_text
from ....rows.names import require
from ....sources.formats.images import MAX_IMAGE_BYTES, without_path
from ....storage.locations import Location, read_objects
from ..calls import Loaded, Selection, Tensors
from ..feed import Feed
from ..notes import Notes

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PREPARED_PIXELS = 64_000_000
CALL_PIXELS = 16 * 224 * 224


@dataclass(frozen=True)
class Transform:
    """A pixel is `(value * scale - mean) / std` of the resized and cropped image. Sizes are height, width."""

    resize: int | tuple[int, int] | None = None
    """One number is the shorter side."""
    crop: tuple[int, int] | None = None
    resample: str = "bilinear"
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    crop_rounds_down: bool = False
    """As Hugging Face's does, where the margin is odd. torchvision's rounds to even."""
    on_white: bool = False
    """Whether transparency shows a white ground, or is dropped."""
    grey: bool = False
    bgr: bool = field(default=False, repr=False)

    def __str__(self) -> str:
        """As stored fingerprints have it."""
        return f"{self!r}, BGR" if self.bgr else repr(self)

    @property
    def size(self) -> tuple[int, int] | None:
        return self.crop or (None if isinstance(self.resize, int) else self.resize)

    def pixels(self, image: "Image") -> np.ndarray:
        from PIL.Image import Resampling

        if self.resize:
            image = image.resize(self.resized(*image.size), Resampling[self.resample.upper()])
        if self.crop:
            height, width = self.crop
            margins = image.width - width, image.height - height
            left, top = (margin // 2 if self.crop_rounds_down else round(margin / 2) for margin in margins)
            image = image.crop((left, top, left + width, top + height))
        pixels = np.atleast_3d(np.asarray(image if self.grey or image.mode == "RGB" else image.convert("RGB")))
        return pixels[..., ::-1] if self.bgr else pixels

    def resized(self, width: int, height: int) -> tuple[int, int]:
        """Width and height. Without a resize, those of what the model gets."""
        if isinstance(self.resize, int):
            return self.resize * width // min(width, height), self.resize * height // min(width, height)
        height, width = self.resize or self.crop or (height, width)
        return width, height


@dataclass
class ImageFeed(Feed):
    at_once = 32

    transform: Transform
    folder: str
    """Where relative paths start."""

    def bind(self, schema: pa.Schema) -> Feed:
        [name] = self.columns
        type_ = schema.field(require(name, schema.names, "model.image.column")).type
        if not (holds_files(type_) or is_text(type_) or pa.types.is_null(type_)):
            raise SpecError(f"Column {name!r} is {type_}, but model.image needs the bytes or the paths of files.")
        return self

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        from .decoding import BadImageError, check_size, decode  # only jobs with images load Pillow

        def check(width: int, height: int) -> None:
            check_size(*transform.resized(width, height), MAX_PREPARED_PIXELS, "its size for the model")

        def prepare(row: int, data: bytes) -> None:
            image, has_more_frames = decode(data, transform.grey, transform.on_white, check)
            images[row] = transform.pixels(image)
            shapes[row] = images[row].shape[:2]
            if has_more_frames:
                notes.count(name, "frames", np.array([row]))

        [name], transform, images, shapes = self.columns, self.transform, {}, np.ones((len(batch), 2), np.int64)
        for row, content in enumerate(self._contents(decoded(batch.column(name)).to_pylist())):
            if content is None:
                notes.count(name, "nulls", np.array([row]))
                notes.errors.setdefault(row, f"the image in {name!r} is null")
            elif isinstance(content, str):
                notes.errors.setdefault(row, f"cannot read the image in {name!r}: {content}")
            else:
                try:
                    prepare(row, content)
                except BadImageError as error:
                    notes.errors.setdefault(row, f"cannot decode the image in {name!r}: {error}")

        def take(rows: Selection) -> Tensors:
            return {self.inputs[0]: np.stack([images[row] for row in np.arange(len(batch))[rows].tolist()])}

        return Loaded(take, CALL_PIXELS / shapes.prod(axis=1), shapes)

    def _contents(self, cells: list[Any]) -> Iterator[bytes | str | None]:
        """Each one's bytes, or why it has none. A reason never quotes a path, whose column may not be kept."""
        cells = [cell["bytes"] or cell.get("path") if isinstance(cell, dict) else cell for cell in cells]
        cells = [self._locate(cell) if isinstance(cell, str) else cell for cell in cells]
        fetched = read_objects((cell for cell in cells if isinstance(cell, Location)), MAX_IMAGE_BYTES)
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


def holds_files(type_: pa.DataType) -> bool:
    """Hugging Face's datasets store them as structs."""
    return is_bytes(type_) or (isinstance(type_, pa.StructType) and "bytes" in type_.names)
