"""Machine code from Python: a small vector language, compiled by LLVM."""

from .function import Function
from .machine_code import MachineCode
from .math import ROUNDER, Total, across_lanes, exp_of_negative, transposed
from .values import Expr, Index, Pointer, Type, Variable, fma, intrinsic, maximum, minimum, where
