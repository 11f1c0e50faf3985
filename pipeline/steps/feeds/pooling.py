"""One vector from a row's tokens, in each of the modes of sentence-transformers."""

from collections.abc import Sequence

import numpy as np

from ....runtime import Graph, GraphBuilder, Value

MODES = {"mean_pool": "mean", "cls_pool": "cls", "max_pool": "max", "last_pool": "lasttoken"}
"""The operations of a job that name one."""
POOLING = (*MODES, "embed")
MASKS = ("attention_mask", "input_mask", "padding_mask", "mask")


def find_input(names: Sequence[str], inputs: Sequence[Value]) -> Value | None:
    return next((value for value in inputs if value.name.partition(":")[0].lower() in names), None)


class Pooler:
    def __init__(self, graph: Graph, mask: Value | None = None, pads_left: bool = False) -> None:
        """By default the mask is the input that is named like one, if any."""
        self.build, self.mask, self.pads_left = GraphBuilder(graph), mask or find_input(MASKS, graph.inputs), pads_left

    def pool(self, x: Value, mode: str, skipped: int = 0) -> Value:
        """`skipped` is how many of each row's first tokens are left out."""
        op = self.build.op
        if mode == "cls" and not (self.pads_left or skipped):
            return op("Gather", x, 0, axis=1)
        if mode == "mean" and not skipped:
            return op("MeanPool", x, self.mask) if self.mask else op("ReduceMean", x, [1], keepdims=0)
        real = op("Cast", self.mask, to=7) if self.mask else op("Expand", 1, op("Shape", x, end=2))
        places = op("Mul", op("CumSum", real, 1), real)  # from 1, and 0 for padding
        last = op("ReduceMax", places, [1])
        pooled = op("Greater", places, skipped)
        match mode:
            case "cls":
                first = op("Where", op("Greater", last, skipped), skipped + 1, 1)
                return op("MeanPool", x, op("Equal", places, first))
            case "lasttoken":
                return op("MeanPool", x, op("And", op("Equal", places, last), pooled))
            case "max":
                lowest = np.array(-np.inf, x.dtype)
                return op("ReduceMax", op("Where", op("Unsqueeze", pooled, [2]), x, lowest), [1], keepdims=0)
            case "mean":
                return op("MeanPool", x, pooled)
            case "mean_sqrt_len_tokens":
                count = op("CastLike", op("Max", op("Sub", last, skipped), 0), x)
                return op("Mul", op("MeanPool", x, pooled), op("Sqrt", count))
            case "weightedmean":
                weights = op("Unsqueeze", op("CastLike", places, x), [2])
                mean_weight = op("Max", op("MeanPool", weights, pooled), np.ones((), x.dtype))
                return op("Div", op("MeanPool", op("Mul", x, weights), pooled), mean_weight)
        raise ValueError(f"there is no pooling mode {mode!r}")
