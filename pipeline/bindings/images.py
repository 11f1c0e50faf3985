"""Image files as uint8 pixels, [rows, height, width, channels]."""

import io
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ..errors import SpecError
from ..storage import Location
from .arrays import decoded
from .calls import Loaded, Rows, Tensors
from .scored import Notes

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP")
MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 1 << 30
CALL_PIXELS = 16 * 224 * 224


class BadImageError(Exception):
    """This row's image cannot be used, however often it is tried."""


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

    @property
    def size(self) -> tuple[int, int] | None:
        return self.crop or (None if isinstance(self.resize, int) else self.resize)

    def pixels(self, data: bytes) -> np.ndarray:
        from PIL.Image import Resampling

        image = self._decode(data)
        if self.resize:
            size = self.resize
            width, height = (
                [size * side // min(image.size) for side in image.size] if isinstance(size, int) else size[::-1]
            )
            _check_size(width, height)
            image = image.resize((width, height), Resampling[self.resample.upper()])
        if self.crop:
            height, width = self.crop
            margins = image.width - width, image.height - height
            left, top = (margin // 2 if self.crop_rounds_down else round(margin / 2) for margin in margins)
            image = image.crop((left, top, left + width, top + height))
        return np.atleast_3d(np.asarray(image))

    def _decode(self, data: bytes) -> "Image":
        from PIL import Image, ImageOps, UnidentifiedImageError

        try:
            with warnings.catch_warnings(action="ignore"):
                image = Image.open(io.BytesIO(data), formats=FORMATS)
                _check_size(*image.size)
                ImageOps.exif_transpose(image, in_place=True)
                if image.mode.startswith("I;16"):  # Pillow would clip, not scale
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                elif image.mode in ("I", "F"):
                    raise BadImageError("its signed or 32-bit samples have no agreed range")
                if self.on_white and image.has_transparency_data:
                    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
                mode = "L" if self.grey else "RGB"
                return image if image.mode == mode else image.convert(mode)
        except UnidentifiedImageError as error:
            raise BadImageError(f"it is not one of {', '.join(FORMATS)}") from error
        except Image.DecompressionBombError as error:
            raise BadImageError(f"it is over the limit of {MAX_PIXELS:,} pixels") from error
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise BadImageError(error) from error


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadImageError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


@dataclass
class ImageFeed:
    columns: list[str]
    input_name: str
    transform: Transform
    folder: str
    """Where relative paths start."""
    description: str
    corrections: dict[str, str] = field(default_factory=dict)
    """Why this job's results differ from those that format 1's release gave, by a short name."""

    def explain(self) -> list[str]:
        return [self.description]

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        [name], images = self.columns, {}
        shapes = np.ones((len(batch), 2), np.int64)
        for row, cell in enumerate(decoded(batch.column(name)).to_pylist()):
            if isinstance(cell, dict):  # as Hugging Face's datasets store images
                cell = cell["bytes"] or cell.get("path")
            if cell is None:
                notes.count(name, "nulls", np.array([row]))
                notes.errors.setdefault(row, f"the image in {name!r} is null")
                continue
            try:
                images[row] = self.transform.pixels(self._read(cell))
                shapes[row] = images[row].shape[:2]
            except BadImageError as error:
                what = repr(cell[:200]) if isinstance(cell, str) else f"in {name!r}"
                notes.errors.setdefault(row, f"cannot decode the image {what}: {error}")

        def take(rows: Rows) -> Tensors:
            return {self.input_name: np.stack([images[row] for row in np.arange(len(batch))[rows].tolist()])}

        return Loaded(take, CALL_PIXELS / shapes.prod(axis=1), shapes)

    def _read(self, cell: Any) -> bytes:
        if not isinstance(cell, str):
            return cell
        try:
            location = Location.parse(cell if "://" in cell or cell.startswith("/") else f"{self.folder}/{cell}")
            info = location.info()
        except (SpecError, ValueError) as error:
            raise BadImageError(error) from error
        if not info.is_file:
            raise BadImageError(f"there is no such file (relative paths start at {self.folder})")
        if info.size > MAX_FILE_BYTES:
            raise BadImageError(f"the file is over the limit of {MAX_FILE_BYTES:,} bytes")
        with location.fs.open_input_file(location.path) as file:
            return file.read()
