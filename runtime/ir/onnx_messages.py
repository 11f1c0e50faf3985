"""ONNX's protobuf messages, and the tensors in them, without the rest of the `onnx` package.

Importing that takes longer than scoring a million rows, so it waits until a model needs it.
"""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .dims import Dim
from .graph import DTYPES, Value

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as messages
else:
    # Protobuf keeps one class for each message, so these are the same ones that `onnx` has.
    _file = Path(importlib.util.find_spec("onnx").origin).with_name("onnx_ml_pb2.py")
    _spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", _file)
    messages = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(messages)

_LISTS = {1: "float_data", 6: "int32_data", 7: "int64_data", 11: "double_data"}


def dtype_of(code: int) -> np.dtype:
    if code in DTYPES or code == messages.TensorProto.STRING:
        return DTYPES.get(code, np.dtype(object))
    from onnx import helper

    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def array_of(tensor: messages.TensorProto) -> np.ndarray:
    if tensor.data_type in DTYPES and tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, DTYPES[tensor.data_type]).reshape(tensor.dims)
    if tensor.data_type in _LISTS:
        return np.array(getattr(tensor, _LISTS[tensor.data_type]), DTYPES[tensor.data_type]).reshape(tensor.dims)
    if tensor.data_type == messages.TensorProto.STRING:
        return np.array([text.decode() for text in tensor.string_data], object).reshape(tensor.dims)
    from onnx import numpy_helper

    return numpy_helper.to_array(tensor)


def read_type(proto: messages.TypeProto, names: dict[str, Dim] | None = None) -> Value:
    """With `names`, a symbolic size that is not among them is unknown."""
    if not proto.HasField("tensor_type"):
        return Value(onnx_type=proto.SerializeToString() or None)

    def size(dim: messages.TensorShapeProto.Dimension) -> int | Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        if names is None and dim.dim_param not in ("", "None"):
            return Dim.named(dim.dim_param)
        return (names or {}).get(dim.dim_param) or Dim.unknown()

    tensor = proto.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    return Value(dtype, tuple(map(size, tensor.shape.dim)) if tensor.HasField("shape") else None)
