"""Tensors that are stored in fewer than 32 bits, and are float32 as soon as they are in a register."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..jit import Expr, Function, Index, Pointer


@dataclass(frozen=True, eq=False)
class Compact(Pointer):
    """Points to float16 weights, or to bytes that stand for their distance from a zero point."""

    zero_point: int = 0

    def view(self, dtype: Any) -> Pointer:
        return Pointer(self.f, np.dtype(dtype), self.name)

    def load(self, at: Index, mask: Expr | None = None, fill: float = 0, *, lanes: int | None = None) -> Expr:
        if self.dtype != np.float16:
            return self.view(self.dtype).load(at, mask, lanes=lanes).to(np.float32) - float(self.zero_point)
        bits = self.view(np.uint16).load(at, mask, np.float16(fill).view(np.uint16).item(), lanes=lanes)
        return bits.view(np.float16).to(np.float32)


def as_floats(pointer: Pointer, zero_point: int | None = None) -> Pointer:
    """The pointer itself, unless it is to float16 or is given a zero point."""
    if pointer.dtype != np.float16 and zero_point is None:
        return pointer
    return Compact(pointer.f, pointer.dtype, pointer.name, zero_point or 0)


def filled(f: Function, like: Pointer, count: int, value: float) -> Pointer:
    """Constant memory that reads as `value` through a pointer of this kind."""
    return f.constant(np.full(count, value + getattr(like, "zero_point", 0), like.dtype))
