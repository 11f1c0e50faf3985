"""Put the channels of images last, from a network's first node to its last.

Each convolution and pooling is wrapped in transposes. Those then move toward the outputs, so that the ones around one
layer cancel the ones around the next.
"""

from typing import Any

import numpy as np

from ....editing import GraphBuilder, Op, Replacement, rewrite
from ....ir import ABSENT, Graph, Node, Value
from ....operators import BYTES, Layer, all_float32, axes_of, axis_of, operand, permutation, shape_of, traits_of
from ....operators.networks.windows import Window, channels_first, channels_last, pooling_of
from ....operators.tensors.reduction import reduction_axes
from ..kernels.images.channelwise import WIDEST
from ..kernels.vectors.lanewise import is_lanewise


@rewrite(Op("Conv", "x", "weight"))
def move_conv_channels(node: Node, x: Value, weight: Value) -> Replacement:
    """Conv -> WindowConv between transposes, or MatMul if it is 1x1."""
    given = [value for value in node.inputs if value is not ABSENT]
    if not all_float32(*given) or x.rank not in (3, 4) or weight.constant is None:
        return None
    window, groups = Window.of(weight.constant.shape[2:], node.attributes), node.attributes.get("group", 1)
    moved = np.moveaxis(weight.constant, (0, 1), (-1, -2))
    if groups == 1 and {*window.kernel, *window.strides} == {1} and not any(window.pads):
        y = Op("MatMul", channels_last(Op, x), moved.reshape(moved.shape[-2:]))
    else:
        y = Op("WindowConv", channels_last(Op, x), moved, window=window, groups=groups, layers=(Layer(),))
    return channels_first(Op, y if node.input(2) is ABSENT else Op("Add", y, node.inputs[2]), x)


@rewrite(Op("MaxPool|AveragePool", "x"))
def move_pool_channels(node: Node, x: Value) -> Replacement:
    """A pool -> WindowPool between transposes, or a reduction if one window covers the whole image."""
    if not all_float32(x):
        return None
    attributes, (_, channels, *sizes) = pooling_of(node.op, node.attributes), shape_of(x)
    window = attributes["window"]
    covers = all(isinstance(size, int) and size <= taps for size, taps in zip(sizes, window.kernel, strict=True))
    if covers and not any(window.pads) and set(window.dilations) == {1} and "SAME" not in window.auto_pad:
        return Op("ReduceMax" if node.op == "MaxPool" else "ReduceMean", x, list(range(2, 2 + len(sizes))))
    fits = max(window.kernel) <= WIDEST and isinstance(channels, int)
    return channels_first(Op, Op("WindowPool", channels_last(Op, x), **attributes), x) if fits else None


MOVE_CHANNELS = (move_conv_channels, move_pool_channels)


_TRANSPOSED = Op("Transpose", "x", named="transpose")


def _transposed_source(value: Value, order: list[int]) -> Any:
    """What gives `value` when transposed by `order`, if that costs nothing to have."""
    if value is ABSENT or (value.scalar is not None and value.rank == 0):
        return value
    rank, back = len(order), np.argsort(order).tolist()
    if value.constant is not None:
        return value.constant.reshape((1,) * (rank - value.constant.ndim) + value.constant.shape).transpose(back)
    if value.rank != rank:
        return None
    if (inner := value.made_by("Transpose")) and permutation(inner) == order:
        return inner.inputs[0]
    return Op("Transpose", value, perm=back) if _moves_nothing(value, back) else None


def _moves_nothing(x: Value, order: list[int]) -> bool:
    moved = [axis for axis in order if shape_of(x)[axis] != 1]
    return moved == sorted(moved)


def _alone(transpose: Node, values: list[Value]) -> bool:
    """A free transpose sinks only if that makes no new one, or two of them would chase each other for ever."""
    others = (value.made_by("Transpose") for value in values if value.varies)
    return all(other and permutation(other) == permutation(transpose) for other in others)


@rewrite(Op(lambda traits: traits.elementwise or traits.joins))
def sink_through_elementwise(node: Node) -> Replacement:
    """f(Transpose(a), Transpose(b), constant) -> Transpose(f(a, b, constant')), and Concat likewise."""
    joins = traits_of(node).joins
    if not (joins or is_lanewise(node) or all_float32(node.inputs[0], node.output)):  # which transpose fast
        return None
    for inner in (x.made_by("Transpose") for x in node.inputs if x.rank is not None and x.rank == node.output.rank):
        if inner and (not _moves_nothing(inner.inputs[0], permutation(inner)) or _alone(inner, node.inputs)):
            order = permutation(inner)
            sources = [_transposed_source(value, order) for value in node.inputs]
            if all(source is not None for source in sources):
                attributes = _along(node, order) if joins else node.attributes
                return Op("Transpose", Op(node.op, *sources, **attributes), perm=order)
    return None


def _along(node: Node, order: list[int]) -> dict[str, Any]:
    """The attributes with which it does to a tensor what it did to that tensor's transpose."""
    return node.attributes | {"axis": order[axis_of(node.attributes.get("axis", 0), len(order))]}


@rewrite(Op("ReduceMax|ReduceMean", _TRANSPOSED), duplicates=True)
def sink_through_reduction(node: Node, transpose: Node, x: Value) -> Replacement:
    order, axes = permutation(transpose), sorted(reduction_axes(node))
    if not axes:
        return None
    reduced = Op("Transpose", Op(node.op, x, [order[axis] for axis in axes]), perm=order)
    return reduced if node.attributes.get("keepdims", 1) else Op("Squeeze", reduced, axes)


def _listed_axes(node: Node, order: list[int], count: int) -> list[int]:
    """Where a Pad's or a Slice's axes are before the transpose. If it lists none, they are the first `count`."""
    given = operand(node, "axes", 3)
    return [order[axis] for axis in (range(count) if given is None else axes_of(given, len(order)))]


@rewrite(Op("Pad", _TRANSPOSED), duplicates=True)
def sink_through_pad(node: Node, transpose: Node, x: Value) -> Replacement:
    order, pads, value = permutation(transpose), operand(node, "pads", 1), operand(node, "value", 2)
    axes = _listed_axes(node, order, len(order))
    return Op("Transpose", Op("Pad", x, pads, value, axes, mode=node.attributes.get("mode", "constant")), perm=order)


@rewrite(Op("Slice", _TRANSPOSED), duplicates=True)
def sink_through_slice(node: Node, transpose: Node, x: Value) -> Replacement:
    order, starts, ends = permutation(transpose), operand(node, "starts", 1), operand(node, "ends", 2)
    if not starts.shape or not isinstance(starts.shape[0], int):
        return None
    axes = _listed_axes(node, order, starts.shape[0])
    return Op("Transpose", Op("Slice", x, starts, ends, axes, *node.inputs[4:]), perm=order)


@rewrite(Op("Resize", _TRANSPOSED), duplicates=True)
def sink_through_resize(node: Node, transpose: Node, x: Value) -> Replacement:
    back = np.argsort(order := permutation(transpose))
    factors = [None if each is ABSENT or each.shape == (0,) else Op("Gather", each, back) for each in node.inputs[2:]]
    return Op("Transpose", Op("Resize", x, None, *factors[: 2 if factors[-1] else 1], **node.attributes), perm=order)


@rewrite(Op("Reshape", _TRANSPOSED), duplicates=True)
def sink_through_flattening(node: Node, transpose: Node, x: Value) -> Replacement:
    """[n, c, h, w] -> [n, c, h * w] on a transpose -> the transpose of [n, h * w, c], as a patch embedding wants."""
    if permutation(transpose) != [0, 3, 1, 2]:
        return None
    images, height, width, channels = shape_of(x)
    if node.output.shape != (images, channels, height * width) or not isinstance(channels, int):
        return None
    return Op("Transpose", Op("Reshape", x, [0, -1, channels]), perm=[0, 2, 1])


@rewrite(Op("Transpose", "x"))
def view_free_transpose(node: Node, x: Value) -> Replacement:
    """A transpose that moves only axes of size 1 -> a view."""
    if not _moves_nothing(x, permutation(node)):
        return None
    before, after = ([axis for axis, size in enumerate(shape_of(y)) if size == 1] for y in (x, node.output))
    return Op("Unsqueeze", Op("Squeeze", x, before), after) if before else None


@rewrite(Op("Split", _TRANSPOSED), duplicates=True)
def sink_through_split(graph: Graph, node: Node, transpose: Node, x: Value) -> Replacement:
    """Split(Transpose(x)) -> the transposes of the parts of Split(x)."""
    order = permutation(transpose)
    parts = GraphBuilder(graph).ops("Split", x, *node.inputs[1:], outputs=len(node.outputs), **_along(node, order))
    return [Op("Transpose", part, perm=order) for part in parts]


SINK = (
    sink_through_elementwise,
    sink_through_reduction,
    sink_through_pad,
    sink_through_slice,
    sink_through_resize,
    sink_through_flattening,
    sink_through_split,
)


@rewrite(Op("Transpose", "x"))
def transpose_before_quantizing(node: Node, x: Value) -> Replacement:
    """Transpose(f(x)) -> f(Transpose(x)), where f goes through bytes, so that a network's first product reads those."""
    chain, order = [], permutation(node)
    while (inner := x.producer) and x.is_private and is_lanewise(inner) and inner.inputs[0].shape == x.shape:
        if any(value.varies for value in inner.inputs[1:]):
            break
        chain.append(inner)
        x = inner.inputs[0]
    feeds_product = any(traits_of(reader).heavy for reader in node.output.consumers)
    if not feeds_product or x.dtype != np.float32 or not any(each.output.dtype in BYTES for each in chain):
        return None
    moved, back = Op("Transpose", x, perm=order), np.argsort(order).tolist()
    for each in reversed(chain):
        moved = Op(each.op, moved, *(_transposed_source(value, back) for value in each.inputs[1:]), **each.attributes)
    return moved
