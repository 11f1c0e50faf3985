"""Types, tensors and nodes as ONNX's messages, without the rest of the `onnx` package."""

from typing import Any

import numpy as np

from .dims import Dim
from .graph import CODES, Node, Value
from .onnx_messages import messages

Attribute = messages.AttributeProto
TENSORS_OF_TREES = ("leaf_weights", "membership_values", "nodes_hitrates", "nodes_modes", "nodes_splits")
FIELDS = {
    "i": ("i", Attribute.INT, "ints", Attribute.INTS),
    "f": ("f", Attribute.FLOAT, "floats", Attribute.FLOATS),
    "U": ("s", Attribute.STRING, "strings", Attribute.STRINGS),
}
"""By NumPy's letter for a kind: the field and the type of one, and of a list."""
MESSAGES = {messages.GraphProto: ("g", Attribute.GRAPH), messages.TypeProto: ("tp", Attribute.TYPE_PROTO)}


def code_of(dtype: np.dtype) -> int:
    if dtype in CODES or dtype.kind in "OU":
        return CODES.get(dtype, messages.TensorProto.STRING)
    from onnx import helper

    return helper.np_dtype_to_tensor_dtype(dtype)


def write_tensor(array: np.ndarray, name: str = "") -> messages.TensorProto:
    if array.dtype in CODES:
        return messages.TensorProto(name=name, dims=array.shape, data_type=CODES[array.dtype], raw_data=array.tobytes())
    if array.dtype.kind in "OU":
        texts = [text.encode() for text in array.flat]
        return messages.TensorProto(name=name, dims=array.shape, data_type=code_of(array.dtype), string_data=texts)
    from onnx import numpy_helper

    return numpy_helper.from_array(array, name)


def write_type(value: Value) -> messages.TypeProto:
    if value.dtype is None:
        return messages.TypeProto.FromString(value.onnx_type or b"")
    tensor: dict[str, Any] = {"elem_type": code_of(value.dtype)}
    if value.shape is not None:
        sizes = [{"dim_param": str(size)} if isinstance(size, Dim) else {"dim_value": size} for size in value.shape]
        tensor["shape"] = {"dim": sizes}
    return messages.TypeProto(tensor_type=tensor)


def write_node(node: Node) -> messages.NodeProto:
    """An empty list of no known type is left out, which means the same."""
    inputs = [x.name for x in node.inputs[: len(node.inputs) - len(node.captured)]]
    given = ((name, each) for name, each in node.attributes.items() if not isinstance(each, list | tuple) or each)
    return messages.NodeProto(
        op_type=node.op,
        domain=node.domain,
        input=inputs,
        output=[y.name for y in node.outputs],
        attribute=[_attribute(node.op, name, each) for name, each in given],
    )


def is_tensor(op: str, attribute: str) -> bool:
    """Of an array. Any other is a list."""
    return (
        attribute == "value"
        or attribute.endswith("_tensor")
        or (op == "TreeEnsemble" and attribute in TENSORS_OF_TREES)
    )


def _attribute(op: str, name: str, given: Any) -> Attribute:
    field, kind, content = _spelled(given, as_tensor=isinstance(given, np.ndarray) and is_tensor(op, name))
    return Attribute(name=name, type=kind, **{field: content})


def _spelled(given: Any, *, as_tensor: bool) -> tuple[str, Any, Any]:
    """The field that holds it, its type, and its content."""
    if as_tensor:
        return "t", Attribute.TENSOR, write_tensor(given)
    if type(given) in MESSAGES:
        return *MESSAGES[type(given)], given
    is_list = isinstance(given, list | tuple) or np.ndim(given) > 0
    items: Any = given if is_list else [given]
    if len(items) and isinstance(items[0], str):
        letter, items = "U", [text.encode() for text in items]
    else:
        letter = "f" if np.asarray(items).dtype.kind == "f" else "i"
        items = np.asarray(items, float if letter == "f" else int).tolist()
    one, kind, many, list_kind = FIELDS[letter]
    return (many, list_kind, items) if is_list else (one, kind, items[0])
