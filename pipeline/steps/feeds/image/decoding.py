"""An image file's bytes as the upright, 8-bit pixels that a model takes.

Pillow's readers are called directly. `Image.open` would need HEIC registered, and its limit on pixels raised, for the
whole life of the process.
"""

import io
import re
import struct
import threading
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import cast

import numpy as np
from PIL import AvifImagePlugin, BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2, TiffImageFile

from ....errors import SpecError
from ....overlapping import Overlapping
from .preprocessor import Transform
from .resizing import resized

MAX_PIXELS = 250_000_000
MAX_PREPARED_PIXELS = 64_000_000
MAX_SIDE = 100_000
CODEC_BYTES_PER_PIXEL = 12
"""The most that a codec needs beside the picture: WebP's three copies, or a progressive JPEG's coefficients."""
MAX_TIFF_DIRECTORIES = 64

DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, TypeError, ArithmeticError)
DAMAGE += (struct.error, zlib.error, Image.DecompressionBombError)
READERS = {
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,  # also of an MPO: the rest are previews, depth maps or a second eye
    b"\x89PNG\r\n\x1a\n": PngImagePlugin.PngImageFile,
    b"RIFF....WEBP": WebPImagePlugin.WebPImageFile,
    b"GIF8": GifImagePlugin.GifImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LIFTING = threading.RLock()
_NO_WARNINGS = Overlapping(lambda: warnings.catch_warnings(action="ignore"))


class BadImageError(Exception):
    """This row's image cannot be used, however often it is tried."""


def prepare(data: bytes, transform: Transform) -> tuple[np.ndarray, bool, list[float]]:
    """[height, width, channels]; whether the file has more frames; and the left, top, width and height of what those
    pixels show of the upright image."""
    image, has_more_frames = decode(data, transform)
    size = transform.resized(*image.size) if transform.resize else image.size
    height, width = transform.crop or size[::-1]
    margins = size[0] - width, size[1] - height
    left, top = (margin // 2 if transform.crop_rounds_down else round(margin / 2) for margin in margins)
    box = left, top, left + width, top + height
    frame = [each * image.size[at % 2] / size[at % 2] for at, each in enumerate((left, top, width, height))]
    if size == image.size or (pixels := resized(image, size, transform.resample, box)) is None:
        image = image if size == image.size else image.resize(size, Image.Resampling[transform.resample.upper()])
        image = image.crop(box) if transform.crop else image
        pixels = np.atleast_3d(np.asarray(image if transform.grey or image.mode == "RGB" else image.convert("RGB")))
    return pixels[..., ::-1] if transform.bgr else pixels, has_more_frames, frame


def decode(data: bytes, transform: Transform) -> tuple[Image.Image, bool]:
    """As `L` if that is asked for or it has no colour, else `RGB`. Sizes are checked before memory is spent on them."""
    width, height = _canvas(data)
    _check_size(width, height)
    with _blaming_the_file(width * height):
        file = _open(data)
    _check_size(*file.size)
    _check_size(*transform.resized(*file.size), MAX_PREPARED_PIXELS, "its size for the model")
    with _blaming_the_file(file.width * file.height):
        _load(file, data)
        image = _eight_bit(file)
        if transform.on_white and image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        mode = "L" if transform.grey or image.mode in ("1", "L", "LA") else "RGB"
        image = image if image.mode == mode else image.convert(mode)
        with suppress(*DAMAGE):  # EXIF that cannot be read gives no orientation
            if file.format != "JPEG" or not file.info.keys().isdisjoint(("exif", "xmp")):
                image = image.transpose(TURNS[file.getexif()[Tag.Orientation]])
        return image, _has_more_frames(file, data)


def _check_size(width: int, height: int, most: int = MAX_PIXELS, what: str = "its size") -> None:
    if width * height > most or max(width, height) > MAX_SIDE:
        raise BadImageError(
            f"{what}, {width:,} x {height:,}, is over the limit of {most:,} pixels and {MAX_SIDE:,} a side"
        )


@contextmanager
def _blaming_the_file(pixels: int) -> Iterator[None]:
    try:
        with _NO_WARNINGS:
            yield
    except DAMAGE as error:
        # Codecs report a failed allocation as damage. This raises MemoryError if that can be the cause.
        np.empty(0 if "truncated" in str(error) else pixels * CODEC_BYTES_PER_PIXEL, np.uint8)
        raise BadImageError(error) from error


def _canvas(data: bytes) -> tuple[int, int]:
    """The size of a PNG or a WebP, whose readers allocate an animation's canvas as they open it. Otherwise 0 x 0."""

    def bits(start: int, skip: int, count: int) -> int:
        return int.from_bytes(data[start : start + 4], "little") >> skip & ((1 << count) - 1)

    match data[:4] + data[12:16]:
        case b"\x89PNGIHDR":
            return int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
        case b"RIFFVP8 ":
            return bits(26, 0, 14), bits(28, 0, 14)
        case b"RIFFVP8L":
            return bits(21, 0, 14) + 1, bits(21, 14, 14) + 1
        case b"RIFFVP8X":
            return bits(24, 0, 24) + 1, bits(27, 0, 24) + 1
    return 0, 0


def _open(data: bytes) -> ImageFile:
    reader = _reader(data)
    try:
        return reader(io.BytesIO(data))
    except Image.DecompressionBombError:
        if reader not in (JpegImagePlugin.JpegImageFile, _Tiff):
            raise
        with _LIFTING:  # Pillow 13.1 applies its limit to these headers, so it is lifted while this one is read
            limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            try:
                return _open(data)
            finally:
                Image.MAX_IMAGE_PIXELS = limit
    except DAMAGE:  # some readers give up on junk in the EXIF block, which they skip under another name
        return reader(io.BytesIO(data.replace(b"Exif", b"Junk", 1)))


def _reader(data: bytes) -> Callable[[io.BytesIO], ImageFile]:
    for start, reader in READERS.items():
        if re.match(start, data, re.DOTALL):
            return reader
    if data.startswith(tuple(PREFIXES)):
        return _Tiff
    brands = data[8 : min(int.from_bytes(data[:4]), 256)] if data[4:8] == b"ftyp" else b""
    if b"avif" in brands or b"avis" in brands:
        return AvifImagePlugin.AvifImageFile
    if any(brand in brands for brand in (b"hei", b"hev", b"mif1", b"msf1")):
        try:
            from pillow_heif import HeifImageFile
        except ImportError as error:
            raise SpecError("To read HEIC images, run: pip install 'batchinfer[heic]'") from error
        return HeifImageFile
    raise BadImageError("it is not one of JPEG, PNG, WebP, GIF, TIFF, BMP, AVIF and HEIC")


def _load(file: ImageFile, data: bytes) -> None:
    """Where a JPEG's or a PNG's data ends tidily but early, Pillow leaves the rest of the picture blank."""
    width, height = file.size
    is_short = file.format == "JPEG" and width * height > max(512 * len(data), 1 << 24)  # under a bit for 8 x 8 pixels
    if not is_short:
        file.load()
    if file.format == "PNG" and not np.asarray(file.crop((0, max(0, height - 2), width, height))).any(axis=1).all():
        pixel_bits = data[24] * {2: 3, 4: 2, 6: 4}.get(data[25], 1)
        is_short = not _png_holds(data, height * (1 + (width * pixel_bits + 7) // 8))
    if is_short:
        raise BadImageError(f"it is truncated: it holds too little data for {width:,} x {height:,} pixels")


def _png_holds(data: bytes, needed_bytes: int) -> bool:
    inflater, start = zlib.decompressobj(), 8
    while start < len(data) and needed_bytes > 0:
        end = start + 8 + int.from_bytes(data[start : start + 4])
        for at in range(start + 8, end, 1 << 14) if data[start + 4 : start + 8] == b"IDAT" else ():
            if needed_bytes > 0 and not inflater.eof:
                needed_bytes -= len(inflater.decompress(data[at : min(at + (1 << 14), end)], needed_bytes))
        start = end + 4
    return needed_bytes <= 0


def _eight_bit(file: ImageFile) -> Image.Image:
    """Pillow scales deep colour samples itself, but would clip grey ones."""
    if not file.mode.startswith("I;16"):
        return file
    bits, zero_is_white = (file.bits, file.zero_is_white) if isinstance(file, _Tiff) else (16, False)
    samples = (np.asarray(file) >> (bits - 8)).astype(np.uint8)
    return Image.fromarray(~samples if zero_is_white else samples)


def _has_more_frames(file: ImageFile, data: bytes) -> bool:
    if isinstance(file, _Tiff):
        return file.has_more_pages
    if file.format == "GIF":  # it finds out by seeking, which would drop the pixels
        try:
            return GifImagePlugin.GifImageFile(io.BytesIO(data)).is_animated
        except DAMAGE:
            return True
    return getattr(file, "is_animated", False)


class _Tiff(TiffImageFile):
    """The first page that is not a thumbnail, as it lies. It mends the layouts that Pillow misreads."""

    def __init__(self, file: io.BytesIO) -> None:
        pages = list(islice(_tiff_pages(file.getvalue()), 2))
        self.has_more_pages = len(pages) > 1
        super().__init__(file)
        if pages:
            self.seek(pages[0])
        elif Tag.SubIFDs in self.tag_v2:
            raise BadImageError("only its thumbnail can be read, as in a camera's raw file")

    def _setup(self) -> None:
        tags = self.tag_v2
        if set(tags.get(Tag.SampleFormat, [1])) != {1} or tags.get(Tag.BitsPerSample, [1])[0] > 16:
            raise BadImageError("its signed, floating-point or 32-bit samples have no agreed range")
        _check_size(tags.get(Tag.TileWidth, 1), tags.get(Tag.TileLength, 1), what="the size of its tiles")
        self.bits = tags.get(Tag.BitsPerSample, [1])[0]
        self.zero_is_white = self.bits > 8 and tags.get(Tag.PhotometricInterpretation) == 0
        if self.bits > 8 and not tags.get(Tag.PhotometricInterpretation):
            tags[Tag.PhotometricInterpretation] = 1
        if tags.get(Tag.SamplesPerPixel, 1) == 1:
            tags[Tag.PlanarConfiguration] = 1
        tags.pop(Tag.Orientation, None)
        super()._setup()
        if self.bits == 16 and tags.get(Tag.PlanarConfiguration) == 2 and not self.use_load_libtiff:
            depth = ";16L" if tags.prefix == b"II" else ";16B"
            for number, tile in enumerate(self.tile):
                band, *layout = cast(tuple, tile.args)
                self.tile[number] = tile._replace(args=(band[0] + depth, *layout))

    def load_prepare(self) -> None:
        ImageFile.load_prepare(self)  # without Pillow's limit on pixels

    def load_end(self) -> None:
        with suppress(*DAMAGE):
            self.getexif()  # while the file is still open


def _tiff_pages(data: bytes) -> Iterator[int]:
    """The numbers of the directories that are neither a smaller copy of a page nor its mask."""
    file, tags = io.BytesIO(data), ImageFileDirectory_v2(data[: 16 if data[2] == 43 else 8])
    for number in range(MAX_TIFF_DIRECTORIES):
        if not tags.next:
            return
        file.seek(min(tags.next, len(data)))
        tags.load(file)
        if not tags.get(Tag.NewSubfileType, 0) & 0b101 and tags.get(Tag.SubfileType) != 2:
            yield number
