"""Tensors to tensors: import a model, rewrite it, pick kernels by score, plan memory, run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .analysis.lineage import trace_features
from .analysis.values import floats_behind, is_discrete, is_shaped_by_data, ops_behind, sizes, widest_row
from .editing import GraphBuilder
from .engine import Engine
from .errors import ModelError, RunError
from .execute import PRECISIONS, PreparedModel, Target
from .execute.kernel import CAN_DO, DELEGATE, GLUE, TUNED, Call, Kernel, register, unregister
from .inspect.batches import fix_traced_batch, mixes_rows
from .ir import Dim, Facts, Feature, Field, Graph, Node, Quantization, Value
from .operators.define import reference
from .operators.plugins import plugged_in

if TYPE_CHECKING:
    from .compile.prepare import prepare
    from .compile.rewrites.quantized import lower_dynamic_quantization
    from .importers import load_graph
    from .inspect.describe import describe
    from .inspect.watching import count_operations, make_up_inputs, profile, verify

_WHEN_USED = {
    "prepare": ".compile.prepare",
    "lower_dynamic_quantization": ".compile.rewrites.quantized",
    "load_graph": ".importers",
    "describe": ".inspect.describe",
} | dict.fromkeys(("count_operations", "make_up_inputs", "profile", "verify"), ".inspect.watching")
"""Running a model that is already prepared takes none of these."""

__all__ = [
    "CAN_DO", "DELEGATE", "GLUE", "PRECISIONS", "TUNED", "Call", "Dim", "Engine", "Facts", "Feature", "Field", "Graph",
    "GraphBuilder", "Kernel", "ModelError", "Node", "PreparedModel", "Quantization", "RunError", "Target", "Value",
    "count_operations", "describe", "fix_traced_batch", "floats_behind", "is_discrete", "is_shaped_by_data",
    "load_graph", "lower_dynamic_quantization", "make_up_inputs", "mixes_rows", "ops_behind", "plugged_in", "prepare",
    "profile", "reference", "register", "sizes", "trace_features", "unregister", "verify", "widest_row",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _WHEN_USED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_WHEN_USED[name], __name__), name)
