"""Each operator's meaning in plain NumPy, its shape rule and its traits.

The references are the oracle for tuned kernels, the constant folder, and glue. What concerns one family of operators
alone, such as a Forest or a Window, is in that family's module.
"""

import importlib
import pkgutil

from .define import (
    BYTES,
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
from .networks.fused import Formula, Layer, with_operands
from .networks.normalization import is_per_column, normalization_of, per_column
from .tensors.reshaping import permutation
from .traits import Traits

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
