import io
import struct
import subprocess
import sys
import zlib
from collections import namedtuple
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.steps.feeds.image.decoding import BadImageError, decode
from batchinfer.pipeline.steps.feeds.image.preprocessor import Transform

RANDOM = np.random.default_rng(0)
PHOTO = Image.fromarray(RANDOM.integers(0, 256, (3, 4, 3), np.uint8)).resize((64, 48), Image.Resampling.BICUBIC)
DEEP = RANDOM.integers(0, 1 << 16, (6, 4, 3), np.uint16)
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIC"]


def saved(image, format, **options):
    file = io.BytesIO()
    if format == "HEIC":
        heif = pytest.importorskip("pillow_heif").from_pillow(image)
        for other in options.pop("append_images", []):
            heif.add_from_pillow(other)
        heif.save(file, **options)
    else:
        image.save(file, format, **options)
    return file.getvalue()


Picture = namedtuple("Picture", ["image", "has_more_frames"])


def read(data):
    return Picture(*decode(data, Transform(resize=(8, 8))))


def seen(data):
    return np.asarray(read(data).image).astype(int)


def tiff(*pages, order="<"):
    """Each page is its strips and its tags."""
    data, link = bytearray(b"II*\0" if order == "<" else b"MM\0*") + bytes(4), 4
    for strips, tags in pages:
        offsets = len(data) + np.cumsum([0, *map(len, strips[:-1])])
        data += b"".join(strips)
        entries = b""
        for tag, values in sorted(({259: 1, 273: offsets, 279: list(map(len, strips))} | tags).items()):
            values = np.atleast_1d(values).astype(f"{order}u4")
            field = values.tobytes() if len(values) == 1 else struct.pack(f"{order}I", len(data))
            entries += struct.pack(f"{order}HHI", tag, 4, len(values)) + field
            data += values.tobytes()
        struct.pack_into(f"{order}I", data, link, len(data))
        data += struct.pack(f"{order}H", len(entries) // 12) + entries + bytes(4)
        link = len(data) - 4
    return bytes(data)


def page(samples, photometric, order="<", planar=False, deflate=False, tags=None):
    samples = np.atleast_3d(samples).astype(samples.dtype.newbyteorder(order))
    height, width, count = samples.shape
    strips = [plane.tobytes() for plane in (samples.transpose(2, 0, 1) if planar else [samples])]
    kind = "uif".index(samples.dtype.kind) + 1
    own = {256: width, 257: height, 258: [8 * samples.itemsize] * count, 262: photometric, 277: count, 278: height}
    own |= {259: 8 if deflate else 1, 284: 2 if planar else 1, 339: [kind] * count}
    return [zlib.compress(strip) if deflate else strip for strip in strips], own | (tags or {})


@pytest.mark.parametrize("order", ["<", ">"], ids=["intel", "motorola"])
@pytest.mark.parametrize("planar", [False, True], ids=["chunky", "planar"])
@pytest.mark.parametrize("deflate", [False, True], ids=["raw", "deflate"])
@pytest.mark.parametrize(
    ("samples", "photometric", "expected"),
    [
        pytest.param(DEEP[..., 0], 1, DEEP[..., 0] >> 8, id="grey"),
        pytest.param(DEEP[..., 0], 0, 255 - (DEEP[..., 0] >> 8), id="white-is-zero"),
        pytest.param(DEEP, 2, DEEP >> 8, id="rgb"),
        pytest.param(DEEP[..., 0].astype(np.uint8), 0, 255 - DEEP[..., 0] % 256, id="8-bit-white-is-zero"),
    ],
)
def test_tiff_samples_keep_their_brightness(samples, photometric, expected, order, planar, deflate):
    np.testing.assert_array_equal(seen(tiff(page(samples, photometric, order, planar, deflate), order=order)), expected)


def test_12_bit_tiff_is_scaled_from_its_own_range():
    packed = bytes.fromhex("000fff800400")
    np.testing.assert_array_equal(seen(tiff(([packed], {256: 4, 257: 1, 258: 12, 262: 1}))), [[0, 255, 128, 64]])


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize("channels", [1, 3])
def test_samples_with_no_agreed_range_are_rejected(dtype, channels):
    with pytest.raises(BadImageError, match="no agreed range"):
        read(tiff(page(np.ones((2, 2, channels), dtype), 1 if channels == 1 else 2)))


FULL, OTHER = page(DEEP, 2), page(~DEEP, 2)
THUMBNAIL = page(DEEP[:2, :2], 2, tags={254: 1})
MASK = page(np.zeros((6, 4), np.uint8), 4, tags={254: 4})


@pytest.mark.parametrize(
    ("pages", "has_more"),
    [
        pytest.param([FULL, OTHER], True, id="two-pages"),
        pytest.param([FULL, THUMBNAIL, MASK], False, id="thumbnail-and-mask"),
        pytest.param([THUMBNAIL, FULL], False, id="thumbnail-first"),
        pytest.param([FULL, THUMBNAIL, OTHER], True, id="a-page-behind-a-thumbnail"),
        pytest.param([page(DEEP, 2, tags={254: 1})], False, id="a-smaller-copy-saved-alone"),
    ],
)
def test_only_whole_pages_of_a_tiff_count(pages, has_more):
    picture = read(tiff(*pages))
    assert picture.has_more_frames == has_more
    np.testing.assert_array_equal(picture.image, DEEP >> 8)


def test_the_thumbnail_of_a_raw_photo_is_not_taken_for_it():
    with pytest.raises(BadImageError, match="thumbnail"):
        read(tiff(page(DEEP, 2, tags={254: 1, 330: 8})))


@pytest.mark.parametrize("format", ["PNG", "WEBP", "GIF", "TIFF", "AVIF", "HEIC", "MPO"])
def test_further_frames_are_told_of_unless_they_are_views_of_one_photo(format):
    several = saved(PHOTO, format, save_all=True, append_images=[PHOTO.rotate(180)], quality=95)
    assert (read(several).has_more_frames, read(saved(PHOTO, format)).has_more_frames) == (format != "MPO", False)
    assert np.abs(seen(several) - PHOTO).mean() < 8


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIC"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, np.fliplr), (3, lambda a: a[::-1, ::-1]), (4, np.flipud), (5, lambda a: a.swapaxes(0, 1)), (6, np.rot90),
     (7, lambda a: a[::-1, ::-1].swapaxes(0, 1)), (8, lambda a: np.rot90(a, -1))],
)  # fmt: skip
def test_orientation_is_applied_once(format, orientation, stored):
    exif = Image.Exif()
    exif[274] = orientation
    data = saved(Image.fromarray(stored(np.asarray(PHOTO))), format, exif=exif.tobytes(), quality=95)
    assert np.abs(seen(data) - PHOTO).mean() < 8


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF", "HEIC"])
def test_no_damage_to_exif_loses_the_picture(format):
    exif = Image.Exif()
    exif.update({270: "a caption", 282: 72.0, 296: 2, 34665: {36867: "2020:01:01 00:00:00"}})
    block = exif.tobytes()[6:]
    data = saved(PHOTO, format, exif=exif.tobytes())
    expected, random = seen(data), np.random.default_rng(0)
    assert block in data
    for place in range(len(block)):
        junk = block[:place] + random.bytes(1) + block[place + 1 :]
        np.testing.assert_array_equal(seen(data.replace(block, junk)), expected)


@pytest.mark.parametrize("tag", [34665, 34853, 40965], ids=["exif", "gps", "interoperability"])
def test_a_tiff_whose_metadata_points_nowhere_is_read(tag):
    np.testing.assert_array_equal(seen(tiff(page(DEEP, 2, tags={tag: 1 << 31}))), DEEP >> 8)


@pytest.mark.parametrize("format", FORMATS)
def test_damage_gives_a_picture_or_a_reason(format):
    data, random = np.frombuffer(saved(PHOTO, format), np.uint8), np.random.default_rng(0)
    for _ in range(60):
        damaged = data[: random.integers(1, 2 * len(data))].copy()
        damaged[random.integers(0, min(len(damaged), 300), 2)] = random.integers(0, 256, 2)
        with suppress(BadImageError):
            assert read(damaged.tobytes()).image.mode in ("L", "RGB")
    with pytest.raises(BadImageError):
        read(data[: len(data) // 2].tobytes())


def test_heic_needs_its_extra_and_registers_nothing(monkeypatch):
    data = saved(PHOTO, "HEIC")
    assert read(data).image.size == PHOTO.size
    assert "HEIF" not in Image.OPEN
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(SpecError, match=r"pip install 'batchinfer\[heic\]'"):
        read(data)


def png(width, height, animated=False):
    """It declares a size, and holds one row."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)]
    if animated:
        chunks += [
            b"acTL" + struct.pack(">II", 2, 0),
            b"fcTL" + struct.pack(">5I2H2B", 0, width, height, 0, 0, 1, 1, 1, 0),
        ]
    chunks += [b"IDAT" + zlib.compress(bytes(5)), b"IEND"]
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def declaring(format, marker, offset, size):
    data = saved(PHOTO, format)
    start = data.index(marker) + offset
    return data[:start] + size + data[start + len(size) :]


def test_a_picture_that_declares_more_than_it_holds_is_not_filled_in():
    assert read(png(1, 1)).image.size == (1, 1)
    for data in (png(1, 2), png(15_000, 15_000), declaring("JPEG", b"\xff\xc0", 5, struct.pack(">HH", 9000, 9000))):
        with pytest.raises(BadImageError, match="truncated"):
            read(data)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"])
def test_a_blank_png_is_whole(mode):
    assert not seen(saved(Image.new(mode, (13, 7)), "PNG")).any()


SHORT_OF_MEMORY = """
import resource, sys, psutil
from pathlib import Path
from batchinfer.pipeline.steps.feeds.image.decoding import decode
from batchinfer.pipeline.steps.feeds.image.preprocessor import Transform
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (200 << 20),) * 2)
for name in sys.argv[1:]:
    try:
        print(decode(Path(name).read_bytes(), Transform(resize=(8, 8)))[0].size)
    except Exception as error:
        print(type(error).__name__, error)
"""


def short_of_memory(folder, files):
    """What comes of each file with 200 MiB to spare."""
    for name, data in files.items():
        (folder / name).write_bytes(data)
    lines = subprocess.check_output([sys.executable, "-c", SHORT_OF_MEMORY, *files], cwd=folder, text=True)
    return dict(zip(files, lines.splitlines(), strict=True))


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on address space")


@needs_linux
def test_sizes_past_the_limits_are_refused_before_memory_is_spent(tmp_path):
    files = {
        "tall.png": png(1, 100_000_000),
        "wide.png": png(100_000_000, 1),
        "square.png": png(16_000, 16_000),
        "animated.png": png(50_000, 50_000, animated=True),
        "jpeg": declaring("JPEG", b"\xff\xc0", 5, struct.pack(">HH", 60_000, 60_000)),
        "gif": declaring("GIF", b"GIF", 6, struct.pack("<HH", 60_000, 60_000)),
        "bmp": declaring("BMP", b"BM", 18, struct.pack("<ii", 2, 90_000_000)),
        "webp": declaring("WEBP", b"\x9d\x01\x2a", 3, struct.pack("<HH", 16_383, 16_383)),
        "avif": declaring("AVIF", b"ispe", 8, struct.pack(">II", 16_000, 16_000)),
        "tiff": tiff(page(DEEP, 2, deflate=True, tags={257: 50_000_000})),
        "tiles.tiff": tiff(page(DEEP, 2, deflate=True, tags={322: 16_384, 323: 16_384})),
    }
    for name, outcome in short_of_memory(tmp_path, files).items():
        assert outcome.startswith("BadImageError") and "limit" in outcome, name


@needs_linux
def test_a_lack_of_memory_is_not_blamed_on_the_file(tmp_path):
    large = Image.new("RGB", (6000, 5000))
    files = {
        "png": png(9000, 9000),
        "progressive.jpeg": saved(large, "JPEG", progressive=True, subsampling=0),
        "webp": saved(large, "WEBP", lossless=True, method=0, quality=0),
    }
    for name, outcome in short_of_memory(tmp_path, files).items():
        assert "MemoryError" in outcome, name


@pytest.mark.parametrize(
    ("format", "size"),
    [("JPEG", (16_320, 12_240)), ("TIFF", (16_320, 12_240)), ("PNG", (90_000, 500))],
    ids=["200-megapixel-photo", "scan", "panorama"],
)
def test_large_pictures_that_people_make_are_read(format, size):
    limit = Image.MAX_IMAGE_PIXELS
    assert read(saved(Image.new("L", size), format, compression="packbits")).image.size == size
    assert limit == Image.MAX_IMAGE_PIXELS
