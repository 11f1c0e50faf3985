"""The traits of ONNX's operators that have no reference here."""

from ..ir import Node
from .define import state
from .tensors.reduction import reduction_axes
from .traits import along_axis, from_axis


def _hardmax_axes(node: Node) -> list[int]:
    return list((along_axis(-1) if node.opset >= 13 else from_axis(1))(node))


def _statistics_axes(node: Node) -> range:
    return range(0 if node.attributes.get("training_mode") else 1, node.inputs[0].rank or 0)


state("Attention", row_wise=True, heavy=True)
state("DepthToSpace", "GroupNormalization", "InstanceNormalization", "LRN", row_wise=True)
state("ConvInteger", "MatMulInteger", heavy=True)
state("GRU", "LSTM", "RNN", states=(5, 6), heavy=True)
state("BatchNormalization", axes=_statistics_axes, mixes=True)
state("DynamicQuantizeLinear", axes=from_axis(0), mixes=True)
state("ReduceLogSum", "ReduceLogSumExp", axes=reduction_axes, mixes=True)
state("Hardmax", axes=_hardmax_axes, mixes=True, discrete=True)
state("OneHot", discrete=True)
state("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", random=True)
state("Compress", "NonMaxSuppression", "StringSplit", "Unique", shaped_by_data=True)
state("BitCast", "CastLike", own_types=True)
