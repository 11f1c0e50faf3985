"""Each operator's meaning in plain NumPy, its shape rule and its traits.

The references are the oracle for tuned kernels, the constant folder, and glue. What concerns one family of operators
alone, such as a Forest or a Window, is in that family's module.
"""

import importlib
import pkgutil

from .define import (
    FLOATS,
    INTEGERS,
    ML,
    NUMBERS,
    OPERATORS,
    OURS,
    Operator,
    acts_on_last_axis,
    all_float32,
    axes_along,
    axes_of,
    axis_of,
    contents,
    definitions,
    is_namesake,
    is_understood,
    operand,
    operator_of,
    reference,
    shape_of,
    traits_of,
    trusted,
)
from .networks.attention import Heads
from .networks.formula import Formula
from .networks.fused import Layer, with_operands
from .networks.normalization import is_per_column, normalization_of, per_column
from .quantization import BYTES
from .tensors.reshaping import permutation
from .traits import Traits

__all__ = [
    "BYTES", "FLOATS", "INTEGERS", "ML", "NUMBERS", "OPERATORS", "OURS", "Formula", "Heads", "Layer", "Operator",
    "Traits", "acts_on_last_axis", "all_float32", "axes_along", "axes_of", "axis_of", "contents", "definitions",
    "is_namesake", "is_per_column", "is_understood", "normalization_of", "operand", "operator_of", "per_column",
    "permutation", "reference", "shape_of", "traits_of", "trusted", "with_operands",
]  # fmt: skip

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
