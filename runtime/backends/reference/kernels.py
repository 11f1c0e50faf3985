"""The reference tier: any operator that has a NumPy definition."""

from typing import Any

import numpy as np

from ...execute import ANY_OPERATOR, CAN_DO, GLUE, TUNED, ArrowStrings, Call, Kernel, Target, register
from ...ir import Node
from ...operators.define import operator_of, traits_of


@register(ANY_OPERATOR)
class Reference(Kernel):
    runs_reference = True

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        operator = operator_of(node)
        if operator is None or any(value.quantization for value in node.inputs):
            return 0
        return GLUE if operator.glue else CAN_DO

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.dtypes = [value.dtype for value in node.outputs]
        self.takes_out = self.operator is not None and "out" in self.operator.parameters

    def compute(self, inputs: list[Any], **out: np.ndarray) -> list[np.ndarray]:
        assert self.operator
        arrays = [np.asarray(x) if isinstance(x, ArrowStrings) else x for x in inputs]
        return self.operator.run(arrays, self.keywords | out)

    def run(self, call: Call) -> None:
        in_place = self.takes_out and call.output_types
        results = self.compute(call.inputs, out=call.outputs[0]) if in_place else self.compute(call.inputs)
        if call.output_types:
            for output, result in zip(call.outputs, results, strict=False):
                if result is not output:
                    np.copyto(output, result, "unsafe")
        else:  # always a copy: the result may be a view of memory that is about to be reused
            call.outputs = [
                np.array(result, dtype, order="C") for result, dtype in zip(results, self.dtypes, strict=False)
            ]


@register(ANY_OPERATOR)
class View(Reference):
    """Gives its input another shape, and copies nothing."""

    aliases_input = True

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED if traits_of(node).view and operator_of(node) else 0

    def run(self, call: Call) -> None:
        assert self.operator
        x = call.inputs[0]
        if call.output_types:
            call.outputs = [x.reshape(call.output_types[0].shape)]
        else:
            call.outputs = [self.operator.compute(*call.inputs, **self.keywords)]
