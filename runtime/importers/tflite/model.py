"""From a TFLite file to a Graph. Each row of a batch gets what the file computes for its batch of 1."""

import math
import struct
from dataclasses import replace
from typing import Any

import numpy as np

from ...editing import GraphBuilder
from ...errors import ModelError
from ...ir import Dim, Graph, UnknownError, Value, show
from ...operators import BYTES, shape_of
from ..define import ModelFiles
from . import arithmetic, layout, products  # noqa: F401  (they register the converters)
from .operation import CONVERTERS, Operation, Tensor, UnbatchableError, UnsupportedError

try:
    import tflite
except ImportError as error:
    raise ModelError("Reading a TFLite model needs an extra. Run: pip install 'batchinfer[tflite]'") from error

BATCH = Dim.named("batch")
LARGEST_TENSOR = 2**28
"""In elements, for one row."""
DTYPES = {0: "f4", 1: "f2", 2: "i4", 3: "u1", 4: "i8", 6: "?", 9: "i1"}
REGROUPING = ("EXPAND_DIMS", "FULLY_CONNECTED", "RESHAPE", "SQUEEZE", "STRIDED_SLICE")
"""These may change how much of the first axis belongs to each row."""
# What the schema's readers, NumPy and the converters raise on damaged offsets, operands and options.
DAMAGE = (struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError, ModelError, UnknownError)


def import_tflite(files: ModelFiles) -> Graph:
    data = files.read()
    try:
        with np.errstate(all="ignore"):
            try:
                return _Importer(data).graph(batched=True)
            except UnbatchableError:
                return _Importer(data).graph(batched=False)
    except UnsupportedError as error:
        raise ModelError(f"{files.name} cannot be run: {error}.") from error
    except DAMAGE as error:
        raise ModelError(f"{files.name} is not a valid TFLite model: {error}") from error


def _listed(table: Any, field: str) -> np.ndarray:
    return getattr(table, f"{field}AsNumpy")() if getattr(table, f"{field}Length")() else np.zeros(0, np.int32)


def _name_in(enumeration: type, number: int) -> str:
    return next((name for name, each in vars(enumeration).items() if each == number), f"number {number}")


def _entry(table: Any, field: str, index: int) -> Any:
    if not 0 <= index < getattr(table, f"{field}Length")():
        raise ValueError(f"its {field} have no entry {index}")
    return getattr(table, field)(index)


class _Importer:
    def __init__(self, data: bytes) -> None:
        self.data, self.build = data, GraphBuilder()
        self.model: Any = tflite.Model.GetRootAs(data)
        self.main = _entry(self.model, "Subgraphs", 0)
        self.tensors: dict[int, Tensor] = {}

    def graph(self, *, batched: bool) -> Graph:
        operators = [self.main.Operators(at) for at in range(self.main.OperatorsLength())]
        names = [self._name(operator) for operator in operators]
        if missing := sorted(set(names) - CONVERTERS.keys()):
            raise UnsupportedError(f"there is no TFLite operator {', '.join(missing)} in batchinfer")
        for index in _listed(self.main, "Inputs").tolist():
            tensor, shape = self._declared(index), _listed(self.main.Tensors(index), "Shape").tolist()
            if batched and shape[:1] != [1]:
                raise UnbatchableError
            self._define(index, self.build.input(tensor.name, tensor.dtype, [BATCH, *shape[1:]] if batched else shape))
        graph, outputs = self.build.graph, _listed(self.main, "Outputs").tolist()
        if not outputs:
            raise ValueError("it has no outputs")
        reserved = {self._declared(index).name for index in outputs} - graph.values.keys()
        graph.values |= dict.fromkeys(reserved, Value())  # so that no inner value takes an output's name

        for at, (name, operator) in enumerate(zip(names, operators, strict=True)):
            try:
                self._convert(name, operator)
            except UnsupportedError as error:
                raise UnsupportedError(f"in operator {at} ({name}), {error}") from error
            except DAMAGE as error:
                raise ValueError(f"in operator {at} ({name}), {error}") from error

        for name in reserved:
            del graph.values[name]
        for output in map(self._read, outputs):
            if batched and shape_of(output.value)[:1] != (BATCH,):
                raise UnbatchableError
            self.build.output(output.name, output.value)
        return graph

    def _name(self, operator: Any) -> str:
        code = _entry(self.model, "OperatorCodes", operator.OpcodeIndex())
        name = _name_in(tflite.BuiltinOperator, code.BuiltinCode())
        return f"{code.CustomCode().decode()!r} (custom)" if name == "CUSTOM" else name

    def _convert(self, name: str, operator: Any) -> None:
        inputs = [None if index == -1 else self._read(index) for index in _listed(operator, "Inputs").tolist()]
        outputs, options = _listed(operator, "Outputs").tolist(), None
        kind = getattr(tflite, _name_in(tflite.BuiltinOptions, operator.BuiltinOptionsType()), None)
        if kind and (table := operator.BuiltinOptions()):
            options = kind()
            options.Init(table.Bytes, table.Pos)
        made = CONVERTERS[name](Operation(self.build, options, [*map(self._declared, outputs)]), *inputs)
        sources = [shape_of(x.value) for x in inputs if x and x.value.varies]
        for index, value in zip(outputs, made if isinstance(made, list) else [made], strict=True):
            if value.shape is None:
                raise ValueError("its operands are of the wrong types")
            if value.varies and any(isinstance(size, Dim) for shape in sources for size in shape):
                _require_rows_first(shape_of(value), sources, may_regroup=name in REGROUPING)
            self._define(index, value)

    def _define(self, index: int, value: Value) -> None:
        tensor = replace(self._declared(index), value=value)
        if value.dtype != tensor.dtype or np.ndim(tensor.scale):
            raise UnsupportedError(f"{tensor.name!r} must be {value.dtype}, with one scale at most")
        if min(tensor.shape, default=1) < 1 or math.prod(tensor.shape) > LARGEST_TENSOR:
            raise ValueError(f"{tensor.name!r} is {show(tensor.shape)}: empty, or over {LARGEST_TENSOR:,} values")
        self.tensors[index] = tensor

    def _read(self, index: int) -> Tensor:
        """An operator's input: one that was computed earlier, or a constant."""
        if index not in self.tensors:
            tensor, stored = self._declared(index), self.main.Tensors(index)
            buffer, shape = _entry(self.model, "Buffers", stored.Buffer()), _listed(stored, "Shape")
            is_outside = buffer.Offset() > 1  # of the flatbuffer, but in the file
            data = self.data[buffer.Offset() :][: buffer.Size()] if is_outside else _listed(buffer, "Data")
            if stored.Sparsity() or stored.IsVariable():
                raise UnsupportedError(f"{tensor.name!r} is sparse or holds state, which is not supported")
            if not len(data) and shape.all():
                raise ValueError(f"nothing computes {tensor.name!r} before it is read")
            array = np.frombuffer(data, tensor.dtype).reshape(shape).copy()
            self.tensors[index] = replace(tensor, value=self.build.constant(array))
        return self.tensors[index]

    def _declared(self, index: int) -> Tensor:
        stored = _entry(self.main, "Tensors", index)
        name, quantization = (stored.Name() or b"").decode() or f"tensor_{index}", stored.Quantization()
        if stored.Type() not in DTYPES:
            raise UnsupportedError(f"{name!r} is {_name_in(tflite.TensorType, stored.Type())}, which is not supported")
        dtype = np.dtype(DTYPES[stored.Type()])
        if dtype not in BYTES or not quantization or not quantization.ScaleLength():
            return Tensor(name, dtype)  # a bias has the scale of its sums, whatever its quantized_dimension says
        scales, zero_points = _listed(quantization, "Scale"), _listed(quantization, "ZeroPoint")
        if not (np.isfinite(scales) & (scales > 0)).all() or (zero_points.astype(dtype) != zero_points).any():
            raise ValueError(f"{name!r} has a scale that is not positive, or a zero point outside {dtype}")
        if len(scales) == 1:
            return Tensor(name, dtype, scales[0], int(zero_points[0]))
        after = _listed(stored, "Shape")[quantization.QuantizedDimension() + 1 :]
        shape = [-1, *[1] * len(after)]
        return Tensor(name, dtype, scales.reshape(shape), np.float32(zero_points).reshape(shape))


def _require_rows_first(shape: tuple, sources: list[tuple], *, may_regroup: bool) -> None:
    """The batch must lie along the first axis alone, and meet only itself when tensors are broadcast or joined."""
    is_first = shape and isinstance(shape[0], Dim) and not any(isinstance(size, Dim) for size in shape[1:])
    is_aligned = len({len(source) for source in sources}) == 1 and all(source[:1] == shape[:1] for source in sources)
    if not is_first or not (may_regroup or is_aligned):
        raise UnbatchableError
