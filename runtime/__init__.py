"""Tensors to tensors: import a model, rewrite it, pick kernels by score, plan memory, run."""

from .analysis.lineage import Feature, trace_features
from .analysis.values import floats_behind, is_discrete, is_shaped_by_data, ops_behind, sizes, widest_row
from .compile.prepare import prepare
from .compile.rewrites.quantized import lower_dynamic_quantization
from .editing import GraphBuilder
from .engine import Engine
from .errors import ModelError, RunError
from .execute import PRECISIONS, PreparedModel, Target
from .execute.kernel import CAN_DO, DELEGATE, GLUE, TUNED, Call, Kernel, register, unregister
from .importers import load_graph
from .inspect.batches import fix_traced_batch, mixes_rows
from .inspect.describe import describe
from .inspect.watching import count_operations, make_up_inputs, profile, verify
from .ir import Dim, Graph, Node, Quantization, Value
from .operators.define import reference
from .operators.plugins import plugged_in

__all__ = [
    "CAN_DO", "DELEGATE", "GLUE", "PRECISIONS", "TUNED", "Call", "Dim", "Engine", "Feature", "Graph", "GraphBuilder",
    "Kernel", "ModelError", "Node", "PreparedModel", "Quantization", "RunError", "Target", "Value", "count_operations",
    "describe", "fix_traced_batch", "floats_behind", "is_discrete", "is_shaped_by_data", "load_graph",
    "lower_dynamic_quantization", "make_up_inputs", "mixes_rows", "ops_behind", "plugged_in", "prepare", "profile",
    "reference", "register", "sizes", "trace_features", "unregister", "verify", "widest_row",
]  # fmt: skip
