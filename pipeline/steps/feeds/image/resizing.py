"""Resizing and cropping in one, with Pillow's pixels to the bit. Only those inside the crop are computed.

Pillow resamples across and then down, rounding to bytes each time, with weights that are integers of 22 bits.
"""

from contextlib import suppress
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa
from PIL import Image

from .....runtime.backends.cpu.jit import Expr, Function, MachineCode, Type, maximum, minimum
from .....runtime.execute import Target, Threads, round_up
from ....storage.cache import once

BITS = 22
FILTERS = {
    "bilinear": (1, lambda x: np.maximum(1 - x, 0)),
    "bicubic": (
        2,
        lambda x: np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2)),
    ),
}
"""Each one's reach, and its weight at a distance."""
WORD = Type(np.dtype(np.int32), 16)  # four pixels of four bytes, as Pillow stores RGB

Box = tuple[int, int, int, int]


def resized(image: Image.Image, size: tuple[int, int], resample: str, crop: Box) -> np.ndarray | None:
    """[height, width, 3]. None for what is left to Pillow."""
    left, top, right, bottom = crop
    is_inside = min(left, top) >= 0 and right <= size[0] and bottom <= size[1]
    if not is_inside or image.mode != "RGB" or resample not in FILTERS or _may_go_down_first(image.size, size):
        return None
    lefts, across = _taps(image.width, size[0], left, right, resample, 4)
    tops, down = _taps(image.height, size[1], top, bottom, resample, 1)
    if lefts.min() < 0:  # it is narrower than a whole number of vectors of taps
        return None
    width, height, first = right - left, bottom - top, int(tops[0])
    rows = int(tops[-1]) + down.shape[1] - first
    out, between = np.empty(3 * height * width + WORD.lanes, np.uint8), np.empty(rows * width + WORD.lanes, np.float32)
    arrays = _bytes_of(image)[4 * first * image.width :], lefts, across, tops - first, down, out
    _kernel()([*arrays, image.width, rows, width, height, across.shape[1], down.shape[1]], between, Threads(1))
    return out[: -WORD.lanes].reshape(height, width, 3)


def _may_go_down_first(old: tuple[int, int], new: tuple[int, int]) -> bool:
    """As some versions of Pillow do, with an image that is very tall or that loses far more rows than columns."""
    return old[1] > 100 * old[0] or old[1] - new[1] > max(0, 2 * (old[0] - new[0]))


def _bytes_of(image: Image.Image) -> np.ndarray:
    if Image.core.get_alignment() == 1:  # with PILLOW_ALIGNMENT, Pillow 11 lends the gaps between rows as pixels
        with suppress(ValueError):  # a large image lies in several blocks, and cannot be lent
            return np.frombuffer(pa.array(image).values.buffers()[1], np.uint8, 4 * image.width * image.height)
    return np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8)


@lru_cache(maxsize=256)
def _taps(old: int, new: int, start: int, stop: int, resample: str, multiple: int) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel from `start` to `stop`: the first old one that it reads, and the weights from there on."""
    (reach, weigh), scale = FILTERS[resample], old / new
    spread, centres = max(scale, 1.0), (np.arange(start, stop)[:, None] + 0.5) * scale
    lows, highs = ((centres + sign * (reach * spread) + 0.5).astype(int).clip(0, old) for sign in (-1, 1))
    count = round_up(int((highs - lows).max()), multiple)
    firsts = np.minimum(lows, old - count)
    places = firsts + np.arange(count)
    weights = weigh(np.abs((places - centres + 0.5) * (1.0 / spread))) * ((lows <= places) & (places < highs))
    weights /= weights.cumsum(axis=1)[:, -1:]
    return firsts.ravel(), (weights * (1 << BITS) + np.copysign(0.5, weights)).astype(np.int32)


@cache
def _kernel() -> MachineCode:
    return once(f"resizing {Target.host().identity}", _compile)


# for each old row that is needed, and each new column: sum the taps, four at a time, into the workspace
# for each new row, and each four of its pixels: sum the rows of the workspace, and drop each pixel's fourth byte
def _compile() -> MachineCode:
    f = Function(Target.host())
    pixels, lefts, across, tops, down = map(f.array, (np.uint8, np.int64, np.int32, np.int64, np.int32))
    out, between = f.array(np.uint8, written=True), f.workspace.view(np.uint8)
    old_width, rows, width, height, taps_across, taps_down = (f.size() for _ in range(6))

    def rounded(total: Expr) -> Expr:
        return minimum(maximum((total + (1 << BITS - 1)) >> BITS, 0), 255).to(np.uint8)

    for row in f.range(0, rows):
        for x in f.range(0, width):
            total, source = f.variable(f.literal(0, WORD)), pixels + (row * old_width + lefts[x]) * 4
            for tap in f.range(0, taps_across, 4):
                weights = across.load(x * taps_across + tap, lanes=4).shuffle(np.arange(4).repeat(4).tolist())
                total.set(total.value + source.load(tap * 4, lanes=WORD.lanes).to(np.int32) * weights)
            halves = total.value.shuffle(range(8)) + total.value.shuffle(range(8, 16))
            between.store((row * width + x) * 4, rounded(halves.shuffle(range(4)) + halves.shuffle(range(4, 8))))
    for y in f.range(0, height):
        for x in f.range(0, width, 4):  # what runs past a row's end is overwritten by the next, or is spare
            total = f.variable(f.literal(0, WORD))
            for tap in f.range(0, taps_down):
                values = between.load(((tops[y] + tap) * width + x) * 4, lanes=WORD.lanes)
                total.set(total.value + values.to(np.int32) * down[y * taps_down + tap])
            out.store((y * width + x) * 3, rounded(total.value).shuffle([at for at in range(16) if at % 4 < 3]))
    return f.compile()
