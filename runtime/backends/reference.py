"""The reference back end: any operator that has a NumPy definition."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..execute import ANY_OPERATOR, CAN_DO, GLUE, TUNED, ArrowStrings, Call, Kernel, Target, Threads, register
from ..ir import Node
from ..operators import operator_of, traits_of
from .define import Backend, backend, estimate


@backend
class ReferenceBackend(Backend):
    in_arena = True

    def cost(self, node: Node) -> float | None:
        score = Reference.score(node, self.request.target)
        if not score:
            return None
        if not self.request.rewrites:
            return math.inf
        if score == CAN_DO:
            return estimate(node, overhead=100, ns_per_element=5, ns_per_operation=0.1)
        return estimate(node, overhead=5, ns_per_element=0.2 if traits_of(node).joins else 0.6, ns_per_operation=0)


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
        self.only_copies = traits_of(node).casts or traits_of(node).picks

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
            call.outputs = [np.array(y, dtype, order="C") for y, dtype in zip(results, self.dtypes, strict=False)]

    def repeat(self, call: Call) -> Callable[[], object] | None:
        """Classifiers end in casts and lookups, which on a few rows take less time than `run` does."""
        if type(self) is not Reference or not (self.operator and self.operator.outputs == 1 and self.only_copies):
            return None
        (out,) = call.outputs
        keywords = self.keywords | ({"out": out} if self.takes_out else {})
        compute = partial(self.operator.compute, *call.inputs, **keywords)
        return lambda: out.__setitem__(..., compute())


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

    def repeat(self, call: Call) -> Callable[[], None]:
        self.run(call)
        return lambda: None


@register("Lookup")
class ArrowLookup(Reference):
    """Makes no Python object for a cell. Of a dictionary array, it reads each distinct string once."""

    _keys: Any = None

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED if node.inputs[0].dtype == object else 0

    def compute(self, inputs: list[Any], **_: np.ndarray) -> list[np.ndarray]:
        (x,) = inputs
        if not isinstance(x, ArrowStrings):
            return super().compute(inputs)
        found = [self._positions(chunk) for chunk in getattr(x.array, "chunks", [x.array])]
        positions = found[0] if len(found) == 1 else np.concatenate([np.empty(0, np.int32), *found])
        return [self.keywords["table"].values_at(positions.reshape(x.shape), x)]

    def _positions(self, strings: Any) -> np.ndarray:
        import pyarrow as pa
        import pyarrow.compute as pc

        if pa.types.is_dictionary(strings.type):
            return np.append(self._positions(strings.dictionary), -1).take(_or_minus_one(strings.indices))
        if self._keys is None:  # from buffers, since `pa.array` imports pandas
            keys = [key.encode() for key in self.keywords["table"].keys]
            buffers = np.cumsum([0, *map(len, keys)], dtype=np.int32), b"".join(keys)
            self._keys = pa.StringArray.from_buffers(len(keys), *map(pa.py_buffer, buffers))
        needs_cast = pa.types.is_string_view(strings.type) or pa.types.is_null(strings.type)
        plain = strings.cast(pa.large_string()) if needs_cast else strings
        return _or_minus_one(pc.call_function("index_in", [plain], pc.SetLookupOptions(self._keys)))


def _or_minus_one(integers: Any) -> np.ndarray:
    if not integers.null_count:
        return np.from_dlpack(integers)
    without_nulls = [None, integers.buffers()[1]]
    values = type(integers).from_buffers(integers.type, len(integers), without_nulls, 0, integers.offset)
    return np.where(np.from_dlpack(integers.is_valid().cast("uint8")), np.from_dlpack(values).astype(np.int64), -1)


@register("ZipMap")
class RowDictionaries(Reference):
    """Gives a list, as ONNX Runtime does."""

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED if operator_of(node) else 0

    def run(self, call: Call) -> None:
        call.outputs = [self.compute(call.inputs)[0].tolist()]


@register("Foreign")
class LibraryCall(Reference):
    """Loads the model once for an engine, and leaves Arrow's values in Arrow's memory."""

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED

    def init(self, threads: Threads) -> None:
        self._run = self.keywords["program"].open(threads.count)

    def compute(self, inputs: list[Any], **_: np.ndarray) -> list[np.ndarray]:
        return list(self._run(*inputs))
