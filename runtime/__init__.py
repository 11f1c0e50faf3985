"""Tensors to tensors: import a model, rewrite it, pick kernels by score, plan memory, run."""

from .builder import GraphBuilder
from .describe import describe
from .dims import Dim
from .engine import Engine
from .errors import ModelError, RunError
from .graph import Graph, Node, Quantization, Value
from .jit.target import Target
from .kernel import CAN_DO, DELEGATE, GLUE, TUNED, Call, Kernel, register, unregister
from .operators.define import reference
from .prepare import load_graph, prepare
from .profiling import count_operations, make_up_inputs, profile
from .program import PRECISIONS, PreparedModel
from .rewrites.dynamic_quantization import lower_dynamic_quantization
from .rows import mixes_rows
from .traced_batch import fix_traced_batch
from .verify import verify

__all__ = [
    "CAN_DO", "DELEGATE", "GLUE", "PRECISIONS", "TUNED", "Call", "Dim", "Engine", "Graph", "GraphBuilder", "Kernel",
    "ModelError", "Node", "PreparedModel", "Quantization", "RunError", "Target", "Value", "count_operations",
    "describe", "fix_traced_batch", "load_graph", "lower_dynamic_quantization", "make_up_inputs", "mixes_rows",
    "prepare", "profile", "reference", "register", "unregister", "verify",
]  # fmt: skip
