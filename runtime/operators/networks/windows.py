"""Convolution and pooling: operators that slide a window over one or two spatial axes.

ONNX puts channels first. Our kernels want them last, so a rewrite turns these into the `Window...` operators below.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from ...ir import Dim, Node, Shape, Size, Value, count, differ, larger, show, smaller
from ..composite import Apply, Tensor, cast, composite
from ..define import BYTES, FLOATS, OURS, reference, shape_of
from .fused import Layer, centred, check_epilogue, finish, layer_operations, with_operands

WINDOW_ATTRIBUTES = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis; `pads` has those before, then those after."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]
    auto_pad: str = "NOTSET"
    ceil_mode: int = 0

    @staticmethod
    def of(kernel: Any, attributes: dict[str, Any]) -> "Window":
        def listed(name: str, default: list[int]) -> tuple[int, ...]:
            given = tuple(map(int, attributes.get(name, default)))
            if len(given) != len(default) or min(given) < (name != "pads"):
                raise ValueError(f"{name} of {list(given)} do not fit a window of {list(kernel)}")
            return given

        ones, auto_pad = [1] * len(kernel), attributes.get("auto_pad") or "NOTSET"
        pads = listed("pads", [0, 0] * len(kernel)) if auto_pad == "NOTSET" else (0, 0) * len(kernel)
        sizes = listed("kernel_shape", list(kernel))
        if sizes != tuple(kernel) or auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
            raise ValueError(f"kernel_shape {list(sizes)} or auto_pad {auto_pad!r} is wrong")
        strides, dilations = listed("strides", ones), listed("dilations", ones)
        return Window(sizes, strides, dilations, pads, auto_pad, attributes.get("ceil_mode", 0))

    def span(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def output(self, sizes: Shape) -> Shape:
        if len(sizes) != len(self.kernel):
            raise ValueError(f"a window of {list(self.kernel)} does not fit sizes of {show(sizes)}")
        return tuple(map(self._positions, range(len(sizes)), sizes))

    def _positions(self, axis: int, size: Size) -> Size:
        stride, before, after = self.strides[axis], *self.pads[axis :: len(self.kernel)]
        if self.auto_pad.startswith("SAME"):
            return (size + (stride - 1)) // stride
        positions = (size + (before + after - self.span(axis) + stride + (stride - 1) * self.ceil_mode)) // stride
        if not isinstance(positions, Dim) and positions < 1:
            raise ValueError(f"a size of {size} is smaller than the window's {self.span(axis)}")
        if self.ceil_mode:  # no window starts in the padding
            return positions - smaller(larger((positions - 1) * stride - size - before + 1, 0), 1)
        return positions

    def padding(self, sizes: Shape) -> list[tuple[int, int]]:
        if not self.auto_pad.startswith("SAME"):
            return list(zip(self.pads[: len(sizes)], self.pads[len(sizes) :], strict=True))
        spans = zip(self.output(sizes), self.strides, map(self.span, range(len(sizes))), sizes, strict=True)
        totals = [max((positions - 1) * stride + span - size, 0) for positions, stride, span, size in spans]
        return [(total // 2, total - total // 2)[:: 1 if self.auto_pad == "SAME_UPPER" else -1] for total in totals]  # type: ignore[misc]

    def taps(
        self, x: np.ndarray, fill: float, beyond: float | None = None
    ) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        """For each place in the window, what it sees at every position. `x` is [n, *sizes, channels].

        The padding holds `fill`. With `ceil_mode`, a window can reach `beyond` it.
        """
        sizes = x.shape[1:-1]
        x = np.pad(x, [(0, 0), *self.padding(sizes), (0, 0)], constant_values=fill)
        reach = [(0, 0), *((0, stride) for stride in self.strides), (0, 0)]
        x = np.pad(x, reach, constant_values=fill if beyond is None else beyond)
        for tap in itertools.product(*map(range, self.kernel)):
            steps = zip(tap, self.dilations, self.strides, self.output(sizes), strict=True)
            yield tap, x[:, *(slice(at * gap, at * gap + n * stride, stride) for at, gap, stride, n in steps)]


def _convolved(x: Value, *operands: Value, window: Window, groups: int, layers: Sequence[Layer]) -> Value:
    ((_, weight, extras, _),) = with_operands(layers, operands)
    (rows, *sizes, channels), (*_, depth, width) = shape_of(x), shape_of(weight)
    if differ(channels, depth * groups) or groups < 1 or width % groups:
        raise ValueError(f"{channels} channels do not fit a weight for {groups} groups of {depth}")
    shape = (rows, *window.output(tuple(sizes)), width)
    check_epilogue(shape, extras)
    return Value(layers[0].dtype, shape)


@reference("WindowConv", _convolved, domain=OURS, glue=False, heavy=True, operations=layer_operations)
def window_conv(x: np.ndarray, *operands: Any, window: Window, groups: int, layers: Sequence[Layer]) -> np.ndarray:
    """The weight is [*kernel, channels of a group, output channels]."""
    ((layer, weight, extras, affine),) = with_operands(layers, operands)
    x, by_group = centred(layer, x), weight.reshape(*weight.shape[:-1], groups, -1)
    products = (
        np.einsum("...gc,cgm->...gm", seen.reshape(*seen.shape[:-1], groups, -1), by_group[tap])
        for tap, seen in window.taps(x, 0)
    )
    total: Any = sum(products)
    return finish(layer, total.reshape(*total.shape[:-2], -1), extras, affine)


Pooling = Literal["max", "mean", "mean with padding"]


def _pooled(x: Value, *, window: Window, pooling: Pooling) -> Value:
    rows, *sizes, channels = shape_of(x)
    return Value(x.dtype, (rows, *window.output(tuple(sizes)), channels))


@reference("WindowPool", _pooled, domain=OURS, glue=False)
def window_pool(x: np.ndarray, *, window: Window, pooling: Pooling) -> np.ndarray:
    if pooling == "max":
        return np.maximum.reduce([seen for _, seen in window.taps(x, -np.inf)])
    counts = sum(seen for _, seen in window.taps(np.ones_like(x), pooling != "mean", 0))
    return sum(seen for _, seen in window.taps(x, 0)) / counts  # type: ignore[return-value]


def channels_last(op: Apply, x: Tensor) -> Tensor:
    return op("Transpose", x, perm=[0, *range(2, len(x.shape)), 1])


def channels_first(op: Apply, y: Tensor, like: Tensor) -> Tensor:
    return op("Transpose", y, perm=[0, len(like.shape) - 1, *range(1, len(like.shape) - 1)])


_sliding = partial(composite, domain="", expands=False, glue=False, row_wise=True)


@_sliding(
    "Conv",
    types=FLOATS,
    when=lambda node: all(isinstance(size, int) for size in node.inputs[1].shape or [None]),
    attributes=WINDOW_ATTRIBUTES,
    heavy=True,
    operations=lambda y, x, weight, *_, **__: 2 * count(y.shape) * count(weight.shape[1:]),
)
def conv(op: Apply, x: Tensor, weight: Tensor, bias: Any = None, *, group: int = 1, **attributes: Any) -> Tensor:
    width, _, *kernel = weight.shape
    if bias is not None and any(map(differ, bias.shape, (width,))):
        raise ValueError(f"a bias of {show(bias.shape)} does not fit {width} channels")
    moved, window = op("Transpose", weight, perm=[*range(2, len(weight.shape)), 1, 0]), Window.of(kernel, attributes)
    y = op("WindowConv", channels_last(op, x), moved, window=window, groups=group, layers=[Layer(dtype=x.dtype)])
    return channels_first(op, y if bias is None else op("Add", y, bias), x)


def _unfolded(x: Value, *, strides: Sequence[int], trimmed: Sequence[int]) -> Value:
    rows, *sizes, channels = shape_of(x)
    if len(sizes) != 2 or channels % math.prod(strides):
        raise ValueError(f"{show(x.shape)} does not hold blocks of {list(strides)} pixels")
    sizes = [size * strides[axis] - sum(trimmed[axis::2]) for axis, size in enumerate(sizes)]
    return Value(x.dtype, (rows, *sizes, channels // math.prod(strides)))


@reference("Unfold", _unfolded, domain=OURS, glue=False, row_wise=True)
def unfold(x: np.ndarray, *, strides: Sequence[int], trimmed: Sequence[int]) -> np.ndarray:
    """Each pixel's channels are a block of pixels. `trimmed` is cut from the top, left, bottom and right."""
    (rows, height, width, channels), (top, left, bottom, right) = x.shape, trimmed
    height, width, channels = height * strides[0], width * strides[1], channels // math.prod(strides)
    blocks = x.reshape(*x.shape[:3], *strides, channels).swapaxes(2, 3).reshape(rows, height, width, channels)
    return blocks[:, top : height - bottom, left : width - right]


def _is_whole_blocks(node: Node) -> bool:
    """Whether its kernel is a whole number of strides, so that each output pixel has as many terms."""
    given, (x, weight, *_) = node.attributes, node.inputs
    if x.rank != 4 or weight.rank != 4 or not all(isinstance(size, int) for size in shape_of(weight)):
        return False
    is_dense = {given.get("group", 1), *given.get("dilations", ())} == {1}
    is_plain = is_dense and given.get("auto_pad", "NOTSET") == "NOTSET" and not any(given.get("output_padding", ()))
    strides = zip(shape_of(weight)[2:], given.get("strides", (1, 1)), strict=False)
    return is_plain and all(s > 0 and k % s == 0 for k, s in strides)


@composite(
    "ConvTranspose",
    domain="",
    types=FLOATS,
    when=_is_whole_blocks,
    attributes=(*WINDOW_ATTRIBUTES, "group", "output_padding"),
    glue=False,
    row_wise=True,
    heavy=True,
)
def conv_transpose(op: Apply, x: Tensor, weight: Tensor, bias: Any = None, **attributes: Any) -> Tensor:
    """A convolution, with the kernel turned round, gives the block of output pixels that starts at each input pixel."""
    depth, width, *kernel = weight.shape
    window = Window.of(kernel, attributes)
    strides, (tall, wide) = window.strides, np.floor_divide(kernel, window.strides).tolist()
    by_tap = op("Reshape", weight, [depth, width, tall, strides[0], wide, strides[1]])
    turned = op("Slice", by_tap, [-1, -1], [-tall - 1, -wide - 1], [2, 4], [-1, -1])
    blocks = op("Reshape", op("Transpose", turned, perm=[3, 5, 1, 0, 2, 4]), [-1, depth, tall, wide])
    biases = [] if bias is None else [op("Concat", *[bias] * math.prod(strides), axis=0)]
    y = op("Conv", x, blocks, *biases, pads=[tall - 1, wide - 1] * 2)
    return channels_first(op, op("Unfold", channels_last(op, y), strides=strides, trimmed=window.pads), x)


def pooling_of(op: str, attributes: dict[str, Any]) -> dict[str, Any]:
    pooling = "max" if op == "MaxPool" else "mean with padding" if attributes.get("count_include_pad") else "mean"
    return {"window": Window.of(attributes["kernel_shape"], attributes), "pooling": pooling}


def _define_pool(name: str, reduction: str, own_attribute: str) -> None:
    known = (own_attribute, "ceil_mode", *WINDOW_ATTRIBUTES)

    @_sliding(name, types=FLOATS | BYTES, when=lambda node: node.inputs[0].rank in (3, 4), attributes=known)
    def pool(op: Apply, x: Tensor, **attributes: Any) -> Tensor:
        pixels = channels_last(op, cast(op, x, np.promote_types(x.dtype, np.float32)))
        return cast(op, channels_first(op, op("WindowPool", pixels, **pooling_of(name, attributes)), x), x.dtype)

    @composite(f"Global{name}", domain="", types=FLOATS, when=lambda node: node.inputs[0].rank > 2, row_wise=True)
    def global_pool(op: Apply, x: Tensor) -> Tensor:
        return op(reduction, x, list(range(2, len(x.shape))))


_define_pool("MaxPool", "ReduceMax", "storage_order")  # which orders only the indices, an output that is not covered
_define_pool("AveragePool", "ReduceMean", "count_include_pad")
