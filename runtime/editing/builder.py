"""Build a graph in Python, or extend an imported one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import ABSENT, Dim, Graph, Node, Quantization, Size, Value
from ..operators import OPERATORS
from .inference import infer


class GraphBuilder:
    """Adds operators, as the latest opset defines them, and infers their types as it goes.

    Nodes take the name of one that they are `replacing`, so that errors and `inspect` point into the user's model.
    """

    def __init__(self, graph: Graph | None = None, replacing: Node | None = None) -> None:
        self.graph, self._replacing = graph or Graph(), replacing

    def input(
        self, name: str, dtype: Any, shape: Sequence[Size | str], quantization: Quantization | None = None
    ) -> Value:
        """A string in `shape` names a size that may change between runs."""
        sizes = tuple(Dim.named(size) if isinstance(size, str) else size for size in shape)
        self.graph.inputs.append(self.graph.add(Value(np.dtype(dtype), sizes, quantization=quantization), name))
        return self.graph.inputs[-1]

    def constant(self, array: Any) -> Value:
        return self.graph.add(Value.of(np.asarray(array)), "constant")

    def op(self, op: str, /, *inputs: Any, **attributes: Any) -> Value:
        """Inputs are Values, or anything that NumPy makes a constant of. The keyword `quantization` is the output's."""
        given = {name: value for name, value in attributes.items() if name != "quantization"}
        output = self.ops(op, *inputs, outputs=1, **given)[0]
        output.quantization = attributes.get("quantization", output.quantization)
        return output

    def ops(self, op: str, /, *inputs: Any, outputs: int | None = None, **attributes: Any) -> list[Value]:
        """An operator with several outputs: by default, all that it defines."""
        domain = next((domain for domain, name in OPERATORS if name == op), "")
        if outputs is None:
            outputs = next((operator.outputs for operator in OPERATORS.get((domain, op), ())), None) or 1
        values = [ABSENT if x is None else x if isinstance(x, Value) else self.constant(x) for x in inputs]
        results = [self.graph.add(Value(), op) for _ in range(outputs)]
        infer(Node(op, values, results, attributes, (self._replacing or results[0]).name, domain), self.graph.budget)
        return results

    def output(self, name: str, value: Value) -> Graph:
        """Make the value an output under this name."""
        named = self.op("Identity", value)
        del self.graph.values[named.name]
        self.graph.outputs.append(self.graph.add(named, name))
        return self.graph
