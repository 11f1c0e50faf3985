"""Put the channels of images last, from a network's first node to its last.

Each convolution and pooling is wrapped in transposes. These then sink through the nodes between, meet, and cancel.
"""

from typing import Any

import numpy as np

from ..builder import GraphBuilder
from ..graph import ABSENT, Graph, Node, Value
from ..kernel import all_float32
from ..kernels.channelwise import WIDEST
from ..kernels.lanewise import LANEWISE, is_lanewise
from ..operators.define import axes_of, axis_of, operator_of, shape_of
from ..operators.fused import Layer
from ..operators.reduction import reduced_axes
from ..operators.reshaping import permutation
from ..operators.windows import Window, pooling_of, window_weight
from .driver import Op, Replacement, rewrite


def _is_image(node: Node, x: Value) -> bool:
    return operator_of(node) is not None and all_float32(x) and x.rank in (3, 4)


def _to_last(x: Value) -> Op:
    return Op("Transpose", x, perm=[0, *range(2, len(shape_of(x))), 1])


def _to_first(y: Op, like: Value) -> Op:
    rank = len(shape_of(like))
    return Op("Transpose", y, perm=[0, rank - 1, *range(1, rank - 1)])


@rewrite(Op("Conv", "x", "weight"))
def move_conv_channels(node: Node, x: Value, weight: Value) -> Replacement:
    """Conv -> WindowConv between transposes, or MatMul if it is 1x1."""
    if (
        not _is_image(node, x)
        or weight.constant is None
        or not all_float32(*filter(lambda v: v is not ABSENT, node.inputs))
    ):
        return None
    window, groups = Window.of(weight.constant.shape[2:], node.attributes), node.attributes.get("group", 1)
    moved = window_weight(weight.constant)
    if groups == 1 and {*window.kernel, *window.strides} == {1} and not any(window.pads):
        y = Op("MatMul", _to_last(x), moved.reshape(moved.shape[-2:]))
    else:
        y = Op("WindowConv", _to_last(x), moved, window=window, groups=groups, layers=(Layer(),))
    return _to_first(y if node.input(2) is ABSENT else Op("Add", y, node.inputs[2]), x)


@rewrite(Op("MaxPool|AveragePool", "x"))
def move_pool_channels(node: Node, x: Value) -> Replacement:
    """A pool -> WindowPool between transposes, or a reduction if one window covers the whole image."""
    if not _is_image(node, x):
        return None
    attributes, (_, channels, *sizes) = pooling_of(node.op, node.attributes), shape_of(x)
    window = attributes["window"]
    covers = all(isinstance(size, int) and size <= taps for size, taps in zip(sizes, window.kernel, strict=True))
    if covers and not any(window.pads) and set(window.dilations) == {1} and "SAME" not in window.auto_pad:
        return Op("ReduceMax" if node.op == "MaxPool" else "ReduceMean", x, list(range(2, 2 + len(sizes))))
    fits = max(window.kernel) <= WIDEST and isinstance(channels, int)
    return _to_first(Op("WindowPool", _to_last(x), **attributes), x) if fits else None


def transposed_source(value: Value, order: list[int]) -> Any:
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


def _transposed_sources(node: Node, values: list[Value]) -> tuple[list[int], list[Any]] | None:
    """An order, and operands such that the node's own are their transposes. Each try moves a transpose later."""
    for inner in (x.made_by("Transpose") for x in values if x.rank is not None and x.rank == node.output.rank):
        if inner and (not _moves_nothing(inner.inputs[0], permutation(inner)) or _alone(inner, values)):
            sources = [transposed_source(value, permutation(inner)) for value in values]
            if all(source is not None for source in sources):
                return permutation(inner), sources
    return None


def _alone(transpose: Node, values: list[Value]) -> bool:
    """A free transpose sinks only if that makes no new one, or two of them would chase each other for ever."""
    others = (value.made_by("Transpose") for value in values if value.varies)
    return all(other and permutation(other) == permutation(transpose) for other in others)


@rewrite(Op("|".join([*LANEWISE, "Concat"])))
def sink_through_elementwise(node: Node) -> Replacement:
    """f(Transpose(a), Transpose(b), constant) -> Transpose(f(a, b, constant')), and Concat likewise."""
    joins = node.op == "Concat" and operator_of(node) is not None
    if not (joins or is_lanewise(node)) or not (found := _transposed_sources(node, node.inputs)):
        return None
    order, sources = found
    attributes = {"axis": order[axis_of(node.attributes["axis"], len(order))]} if joins else node.attributes
    return Op("Transpose", Op(node.op, *sources, **attributes), perm=order)


@rewrite(Op("Pad|ReduceMax|ReduceMean|Resize|Slice", Op("Transpose", "x")), duplicates=True)
def sink_through_axes(node: Node, x: Value) -> Replacement:
    """f(Transpose(x)) -> Transpose(f(x)), with the axes that f names renumbered."""
    if operator_of(node) is None or x.shape is None or not node.inputs[0].producer:
        return None
    order, given = permutation(node.inputs[0].producer), node.attributes
    rank, back = len(order), np.argsort(order)
    if node.op == "Resize":
        empty = (value is ABSENT or value.shape == (0,) for value in (node.input(2), node.input(3)))
        scales, sizes = (None if absent else Op("Gather", node.inputs[at], back) for at, absent in enumerate(empty, 2))
        return Op("Transpose", Op("Resize", x, None, scales, *filter(None, [sizes]), **given), perm=order)
    if node.input(1 if node.op.startswith("Reduce") else 3).varies:
        return None
    if node.op.startswith("Reduce"):
        axes = reduced_axes(rank, node.ints("axes", 1), given.get("noop_with_empty_axes", 0))
        reduced = Op("Transpose", Op(node.op, x, [order[axis] for axis in axes]), perm=order)
        return None if not axes else reduced if given.get("keepdims", 1) else Op("Squeeze", reduced, axes)
    operands = [
        given.get(name, node.input(at))
        for at, name in enumerate(("pads", "value") if node.op == "Pad" else ("starts", "ends"), 1)
    ]
    named = node.ints("axes", 3) or range(
        rank if node.op == "Pad" else np.shape(operands[0])[0] if "starts" in given else shape_of(operands[0])[0]
    )
    axes = [order[axis] for axis in axes_of(list(named), rank)]
    mode = {"mode": given["mode"]} if "mode" in given else {}
    return Op("Transpose", Op(node.op, x, *operands, axes, *node.inputs[4:], **mode), perm=order)


@rewrite(Op("Reshape", Op("Transpose", "x")), duplicates=True)
def sink_through_flattening(node: Node, x: Value) -> Replacement:
    """[n, c, h, w] -> [n, c, h * w] on a transpose -> the transpose of [n, h * w, c], as a patch embedding wants."""
    if x.rank != 4 or not node.inputs[0].producer or permutation(node.inputs[0].producer) != [0, 3, 1, 2]:
        return None
    images, height, width, channels = shape_of(x)
    if node.output.shape != (images, channels, height * width) or not isinstance(channels, int):
        return None
    return Op("Transpose", Op("Reshape", x, [0, -1, channels]), perm=[0, 2, 1])


@rewrite(Op("Transpose", "x"))
def view_free_transpose(node: Node, x: Value) -> Replacement:
    """A transpose that moves only axes of size 1 -> a view."""
    if x.shape is None or not _moves_nothing(x, permutation(node)):
        return None
    before, after = ([axis for axis, size in enumerate(shape_of(y)) if size == 1] for y in (x, node.output))
    return Op("Unsqueeze", Op("Squeeze", x, before), after) if before else None


@rewrite(Op("Split", Op("Transpose", "x")), duplicates=True)
def sink_through_split(graph: Graph, node: Node, x: Value) -> Replacement:
    """Split(Transpose(x)) -> the transposes of the parts of Split(x)."""
    if operator_of(node) is None or x.shape is None or not node.inputs[0].producer:
        return None
    order = permutation(node.inputs[0].producer)
    attributes = node.attributes | {"axis": order[axis_of(node.attributes.get("axis", 0), len(order))]}
    parts = GraphBuilder(graph).ops("Split", x, *node.inputs[1:], outputs=len(node.outputs), **attributes)
    return [Op("Transpose", part, perm=order) for part in parts]


MOVE_CHANNELS = (move_conv_channels, move_pool_channels)
SINK = (sink_through_elementwise, sink_through_axes, sink_through_flattening, sink_through_split)
