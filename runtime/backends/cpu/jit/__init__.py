"""Machine code from Python: a small vector language, compiled by LLVM."""

from .function import Function
from .machine_code import MachineCode
from .math import ROUNDER, Total, across_lanes, exp_of_negative, signs_of_infinities, transposed
from .values import Expr, Index, Pointer, Type, Variable, fma, intrinsic, maximum, minimum, where

__all__ = [
    "ROUNDER", "Expr", "Function", "Index", "MachineCode", "Pointer", "Total", "Type", "Variable", "across_lanes",
    "exp_of_negative", "fma", "intrinsic", "maximum", "minimum", "signs_of_infinities", "transposed", "where",
]  # fmt: skip
