"""The parts that transformers are made of. Each is given the name of its weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...editing import GraphBuilder
from ...errors import ModelError
from ...ir import CODES, Value
from ...operators import shape_of

ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    **dict.fromkeys(("gelu", "gelu_python"), ("Gelu", {})),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), ("Gelu", {"approximate": "tanh"})),
    **dict.fromkeys(("silu", "swish"), ("Swish", {})),
    "relu": ("Relu", {}),
    "tanh": ("Tanh", {}),
}
OLD_NAMES = {"weight": "gamma", "bias": "beta"}
HIDDEN, SEEN = np.finfo(np.float32).min, np.float32(0)


class Blocks:
    """Tokens are [rows, length, width], and heads [rows, heads, length, depth]."""

    def __init__(self, tensors: Mapping[str, np.ndarray], prefix: str) -> None:
        """A checkpoint with a head has the prefix before the names of all other weights."""
        self.build, self._tensors, self._prefix = GraphBuilder(), tensors, prefix
        self.op = self.build.op

    def _name(self, name: str, part: str) -> str | None:
        names = (f"{start}{name}.{end}" for start in ("", f"{self._prefix}.") for end in (part, OLD_NAMES[part]))
        return next((each for each in names if each in self._tensors), None)

    def name_of(self, name: str) -> str:
        """Of its weight, in the checkpoint."""
        if not (found := self._name(name, "weight")):
            raise ModelError(f"it has no weight {name}.weight, which its config.json calls for")
        return found

    def find(self, name: str, part: str) -> np.ndarray | None:
        return self._tensors[found] if (found := self._name(name, part)) else None

    def weight(self, name: str) -> np.ndarray:
        return self._tensors[self.name_of(name)]

    def linear(self, x: Value, name: str, part: int = 0, parts: int = 1) -> Value:
        """Or one of the equal parts of its outputs."""
        y, bias = self.op("MatMul", x, np.split(self.weight(name), parts)[part].T), self.find(name, "bias")
        return y if bias is None else self.op("Add", y, np.split(bias, parts)[part])

    def normalize(self, x: Value, name: str, epsilon: float) -> Value:
        gain, bias = self.weight(name), self.find(name, "bias")
        return self.op("LayerNormalization", x, gain, np.zeros_like(gain) if bias is None else bias, epsilon=epsilon)

    def activate(self, x: Value, kind: str) -> Value:
        name, attributes = ACTIVATIONS[kind]
        return self.op("Mul", x, self.op("Sigmoid", x)) if name == "Swish" else self.op(name, x, **attributes)

    def first(self, table: np.ndarray, ids: Value, axis: int = 0) -> Value:
        """As many of its entries as there are tokens."""
        return self.op("Slice", table, [0], self.op("Shape", ids, start=1), [axis])

    def distances(self, ids: Value, most: int) -> Value:
        """[length, length]: a key's position less the query's."""
        places = self.first(np.arange(most), ids)
        return self.op("Sub", places, self.op("Unsqueeze", places, [1]))

    def hiding(self, is_seen: Value) -> Value:
        return self.op("Where", self.op("Cast", is_seen, to=CODES[np.dtype(bool)]), SEEN, HIDDEN)

    def heads(self, x: Value, count: int) -> Value:
        return self.op("Transpose", self.op("Reshape", x, [0, 0, count, shape_of(x)[-1] // count]), perm=[0, 2, 1, 3])

    def rotary(self, ids: Value, most: int, depth: int, theta: float) -> tuple[Value, Value]:
        """What `rotate` needs. The angles round in float32, as they did in training."""
        rates = 1 / np.float32(theta) ** (np.arange(0, depth, 2, dtype=np.float32) / np.float32(depth))
        angles = np.outer(np.arange(most, dtype=np.float32), rates)
        cosines, sines = np.cos(angles), np.sin(angles)
        return self.first(np.hstack([cosines, cosines]), ids), self.first(np.hstack([-sines, sines]), ids)

    def rotate(self, x: Value, by: tuple[Value, Value]) -> Value:
        low, high = self.build.ops("Split", x, outputs=2, axis=-1, num_outputs=2)
        return self.op("Add", self.op("Mul", x, by[0]), self.op("Mul", self.op("Concat", high, low, axis=-1), by[1]))

    def attend(self, q: Value, k: Value, v: Value, *biases: Value) -> Value:
        op, (_, count, _, depth) = self.op, shape_of(q)
        scores = op("Mul", op("MatMul", q, op("Transpose", k, perm=[0, 1, 3, 2])), np.float32(depth**-0.5))
        for bias in biases:
            scores = op("Add", scores, bias)
        context = op("MatMul", op("Softmax", scores, axis=-1), v)
        return op("Reshape", op("Transpose", context, perm=[0, 2, 1, 3]), [0, 0, count * depth])
