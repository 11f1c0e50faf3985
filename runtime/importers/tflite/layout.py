"""TFLite's operators that move elements. Their operands describe a batch of 1."""

from typing import Any

import numpy as np

from ...ir import Dim, Value, count
from ...operators import shape_of
from ...operators.composite import cast
from ...operators.tensors import reshaping
from .operation import Operation, Tensor, UnbatchableError, UnsupportedError, converts, for_one_row


def reshaped(o: Operation, x: Value, shape: Any) -> Value:
    """Each row of the batch takes this shape, and they lie one after another along its first axis."""
    total, old = count(shape_of(x)), shape_of(x)
    new = reshaping.reshaped((for_one_row(total),), np.array(shape, np.int64), allowzero=1)
    if isinstance(total, Dim):
        if not new:
            raise UnbatchableError
        new = (0 if new[0] == for_one_row(old[0]) else -1, *new[1:])
    return o.op("Reshape", x, np.array(new, np.int64))


@converts("RESHAPE")
def reshape(o: Operation, x: Tensor, shape: Tensor | None = None) -> Value:
    return reshaped(o, x.value, shape.constant if shape and len(shape.shape) == 1 else o.option("NewShapeAsNumpy"))


@converts("SQUEEZE")
def squeeze(o: Operation, x: Tensor) -> Value:
    axes = o.option("SqueezeDimsAsNumpy") if o.option("SqueezeDimsLength") else None
    return reshaped(o, x.value, reshaping.squeezed(x.shape, axes))


@converts("EXPAND_DIMS")
def expand_dims(o: Operation, x: Tensor, axis: Tensor) -> Value:
    return reshaped(o, x.value, reshaping.unsqueezed(x.shape, axis.constant))


@converts("SHAPE")
def shape(o: Operation, x: Tensor) -> Value:
    return o.build.constant(np.array(x.shape, o.output.dtype))


@converts("TRANSPOSE")
def transpose(o: Operation, x: Tensor, order: Tensor) -> Value:
    return o.op("Transpose", x.value, perm=order.constant.tolist())


@converts("PAD")
@converts("PADV2")
def pad(o: Operation, x: Tensor, pads: Tensor, fill: Tensor | None = None) -> Value:
    if (pads.constant < 0).any():
        raise ValueError("its padding is negative")
    value = np.array(fill.constant.item() if fill else x.zero_point, x.dtype)
    return o.op("Pad", x.value, pads.constant.T.ravel().astype(np.int64), value)


@converts("CONCATENATION")
def concatenation(o: Operation, *xs: Tensor) -> Value:
    grid = o.output.scale, o.output.zero_point
    parts = (x.value if x.scale is not None and (x.scale, x.zero_point) == grid else o.from_real(o.real(x)) for x in xs)
    return o.op("Concat", *parts, axis=o.option("Axis"))


@converts("PACK")
def pack(o: Operation, *xs: Tensor) -> Value:
    axis = o.option("Axis")
    return o.op("Concat", *(reshaped(o, x.value, reshaping.unsqueezed(x.shape, [axis])) for x in xs), axis=axis)


@converts("SPLIT")
def split(o: Operation, axis: Tensor, x: Tensor) -> list[Value]:
    parts = len(o.outputs)
    return o.build.ops("Split", x.value, outputs=parts, axis=axis.constant.item(), num_outputs=parts)


def _sliced(o: Operation, x: Tensor, parts: list[slice]) -> Value:
    """Whole axes are left out, so that one which takes all of a batch of 1 takes all of any."""
    kept = [range(size)[part] for size, part in zip(x.shape, parts, strict=False)]
    bounds = [
        (each.start, each.stop if each.stop >= 0 else -size - 1, axis, each.step)
        for axis, (size, each) in enumerate(zip(x.shape, kept, strict=False))
        if each != range(size)
    ]
    if any(axis == 0 for _, _, axis, _ in bounds) and isinstance(shape_of(x.value)[0], Dim):
        raise UnbatchableError
    return o.op("Slice", x.value, *np.transpose(bounds)) if bounds else x.value


@converts("SLICE")
def slice_(o: Operation, x: Tensor, starts: Tensor, sizes: Tensor) -> Value:
    bounds = zip(starts.constant.tolist(), sizes.constant.tolist(), strict=True)
    return _sliced(o, x, [slice(start, None if size == -1 else start + size) for start, size in bounds])


@converts("STRIDED_SLICE")
def strided_slice(o: Operation, x: Tensor, *bounds: Tensor) -> Value:
    if o.option("EllipsisMask") or o.option("NewAxisMask") or o.option("Offset"):
        raise UnsupportedError("an ellipsis, a new axis or an offset is not supported")

    def is_set(mask: str, axis: int) -> bool:
        return bool(o.option(mask) >> axis & 1)

    parts, dropped = [], [axis for axis in range(len(x.shape)) if is_set("ShrinkAxisMask", axis)]
    for axis, (start, stop, step) in enumerate(zip(*(each.constant.tolist() for each in bounds), strict=True)):
        part = slice(None if is_set("BeginMask", axis) else start, None if is_set("EndMask", axis) else stop, step)
        parts.append(slice(part.start, (part.start or 0) + 1 or None) if axis in dropped else part)
    sizes = [len(range(size)[part]) for size, part in zip(x.shape, parts, strict=False)] + [*x.shape[len(parts) :]]
    return reshaped(o, _sliced(o, x, parts), [size for axis, size in enumerate(sizes) if axis not in dropped])


@converts("RESIZE_BILINEAR", mode="linear")
@converts("RESIZE_NEAREST_NEIGHBOR", mode="nearest")
def resize(o: Operation, x: Tensor, size: Tensor, *, mode: str) -> Value:
    centred, aligned = o.option("HalfPixelCenters"), o.option("AlignCorners")
    if centred and aligned:
        raise UnsupportedError("half_pixel_centers with align_corners is not supported")
    sizes = o.op("Concat", o.op("Shape", x.value, end=1), [*size.constant.tolist(), x.shape[3]], axis=0)
    attributes = {
        "coordinate_transformation_mode": "half_pixel" if centred else "align_corners" if aligned else "asymmetric",
        "nearest_mode": "round_prefer_ceil" if centred or aligned else "floor",
    }
    resized = o.op("Resize", o.floats(x), None, None, sizes, mode=mode, **attributes)
    return resized if x.scale is None else o.from_floats(o.op("RoundHalfAway", resized))


@converts("CAST")
def cast_(o: Operation, x: Tensor) -> Value:
    return cast(o.op, x.value, o.output.dtype)
