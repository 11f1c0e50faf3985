"""Kernels whose inputs or outputs are not NumPy arrays: Arrow's strings, and ZipMap's dictionaries."""

from typing import Any

import numpy as np

from ...execute import TUNED, ArrowStrings, Call, Target, register
from ...ir import Node
from ...operators.define import operator_of
from .kernels import Reference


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
        plain = strings.cast(pa.large_string()) if pa.types.is_string_view(strings.type) else strings
        return _or_minus_one(pc.call_function("index_in", [plain], pc.SetLookupOptions(self._keys)))


def _or_minus_one(integers: Any) -> np.ndarray:
    if not integers.null_count:
        return np.from_dlpack(integers)
    values = type(integers).from_buffers(
        integers.type, len(integers), [None, integers.buffers()[1]], 0, integers.offset
    )
    return np.where(np.from_dlpack(integers.is_valid().cast("uint8")), np.from_dlpack(values).astype(np.int64), -1)


@register("ZipMap")
class RowDictionaries(Reference):
    """Gives a list, as ONNX Runtime does."""

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED if operator_of(node) else 0

    def run(self, call: Call) -> None:
        call.outputs = [self.compute(call.inputs)[0].tolist()]
