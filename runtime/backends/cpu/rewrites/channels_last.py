"""Put the channels of images last, from a network's first node to its last.

Each convolution and pooling is wrapped in transposes. `transposes` then makes those meet and cancel.
"""

from ....editing import Op, Replacement, rewrite
from ....ir import ABSENT, Node, Value
from ....operators import Layer, all_float32, shape_of
from ....operators.networks.windows import Window, pooling_of, window_weight
from ..kernels.images.channelwise import WIDEST


def _to_last(x: Value) -> Op:
    return Op("Transpose", x, perm=[0, *range(2, len(shape_of(x))), 1])


def _to_first(y: Op, like: Value) -> Op:
    rank = len(shape_of(like))
    return Op("Transpose", y, perm=[0, rank - 1, *range(1, rank - 1)])


@rewrite(Op("Conv", "x", "weight"))
def move_conv_channels(node: Node, x: Value, weight: Value) -> Replacement:
    """Conv -> WindowConv between transposes, or MatMul if it is 1x1."""
    given = [value for value in node.inputs if value is not ABSENT]
    if not all_float32(*given) or x.rank not in (3, 4) or weight.constant is None:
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
    if not all_float32(x):
        return None
    attributes, (_, channels, *sizes) = pooling_of(node.op, node.attributes), shape_of(x)
    window = attributes["window"]
    covers = all(isinstance(size, int) and size <= taps for size, taps in zip(sizes, window.kernel, strict=True))
    if covers and not any(window.pads) and set(window.dilations) == {1} and "SAME" not in window.auto_pad:
        return Op("ReduceMax" if node.op == "MaxPool" else "ReduceMean", x, list(range(2, 2 + len(sizes))))
    fits = max(window.kernel) <= WIDEST and isinstance(channels, int)
    return _to_first(Op("WindowPool", _to_last(x), **attributes), x) if fits else None


MOVE_CHANNELS = (move_conv_channels, move_pool_channels)
