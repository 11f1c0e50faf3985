"""The graph and its sizes. What only a few proofs about sizes need is in `dims`.

The `onnx_*` modules spell them as ONNX's messages, and are slow to import.
"""

from .constants import ConstantBudget, LimitError
from .dims import Dim, Shape, Size, UnknownError, broadcast, count, derived, differ, evaluate, larger, show, smaller
from .facts import Facts, Feature, Field, Original, Program
from .graph import ABSENT, CODES, DTYPES, FLOAT, FLOAT16, LATEST_OPSET, Graph, Node, Quantization, Value
