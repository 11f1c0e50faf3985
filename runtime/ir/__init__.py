"""The graph and its sizes. The `onnx_*` modules spell them as ONNX's messages, and are slow to import."""

from .constants import ConstantBudget, LimitError
from .dims import (
    LONGEST_SIZE,
    Dim,
    Shape,
    Size,
    UnknownError,
    broadcast,
    count,
    derived,
    differ,
    equal,
    evaluate,
    has_unknown,
    head,
    is_multiple,
    larger,
    may_be_negative,
    mentions,
    quotient,
    show,
    smaller,
    symbols_of,
)
from .graph import ABSENT, CODES, DTYPES, FLOAT, FLOAT16, LATEST_OPSET, Graph, Node, Quantization, Value
