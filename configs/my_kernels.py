"""The plugin of extending.yaml: an operator that ONNX lacks, and a kernel that is faster than its definition."""

import numpy as np

from batchinfer.runtime import TUNED, Call, Kernel, Node, Target, Value, reference, register


def _one_for_each_centre(x: Value, centres: Value) -> Value:
    return Value(x.dtype, (*(x.shape or ())[:1], *(centres.shape or ())[:1]))


@reference("Distances", _one_for_each_centre, domain="example")
def distances(x: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The squared distance from each row to each centre."""
    return np.square(x[:, None] - centres).sum(axis=-1)


@register("Distances")
class DistancesByProduct(Kernel):
    """|x - c|^2 = |x|^2 - 2 x.c + |c|^2, in float64, since the terms nearly cancel."""

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED if node.domain == "example" and node.inputs[1].constant is not None else 0

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        centres = np.asarray(node.inputs[1].constant, np.float64)
        self.weight, self.bias = -2 * centres.T, np.square(centres).sum(axis=1)

    def run(self, call: Call) -> None:
        x = call.inputs[0].astype(np.float64)
        call.outputs[0][:] = np.square(x).sum(axis=1, keepdims=True) + x @ self.weight + self.bias
