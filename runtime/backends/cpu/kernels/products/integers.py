"""Exact products of quantized bytes with integer weights, in the words that `narrow` describes. Nothing saturates."""

import math
from collections.abc import Iterable

import numpy as np

from .....execute import Target
from ...jit import Function, Index, Pointer
from .narrow import FORMATS, Format, InWords, is_faster


class WholeRow(InWords):
    """The whole depth is one block, with a scale of 1."""

    @staticmethod
    def of(weight: np.ndarray, x: np.dtype, zero_point: int, target: Target) -> "WholeRow | None":
        """None if float32 is as fast on this CPU, or if the weights are not integers whose sums fit 32 bits."""
        if not np.array_equal(weight, np.rint(weight)) or 255 * np.abs(weight).sum(axis=0, dtype=float).max() >= 2**30:
            return None
        for name, form in reversed(FORMATS.items()):
            if is_faster(name, target) and -form.largest - 1 <= weight.min() and weight.max() <= form.largest:
                return WholeRow(form, weight, zero_point, signed=x.kind == "i")
        return None

    def __init__(self, form: Format, weight: np.ndarray, zero_point: int, *, signed: bool) -> None:
        self.format, self.signed, self.depth = form, signed, math.ceil(len(weight) / form.per_word)
        padded = np.pad(weight.astype(form.dtype), [(0, self.depth * form.per_word - len(weight)), (0, 0)])
        self.weight = form.as_words(padded[None], zero_point + 128 * signed)

    def prepare_row(self, f: Function, stretches: Iterable[tuple[list[Pointer], Index]], out: Pointer) -> None:
        """The bytes are made unsigned. Whatever follows the last meets weights of 0."""
        done, values = f.variable(0), out.view(self.format.dtype)
        lanes = f.lanes * self.format.per_word
        for (start,), length in stretches:
            assert isinstance(length, int)

            def copy(at: Index, count: int, start: Pointer = start) -> None:
                unsigned = start.view(np.uint8).load(at, lanes=count) ^ 128 * self.signed
                values.store(done.value + at, unsigned.to(self.format.dtype))

            for at in f.range(0, length - length % lanes, lanes):
                copy(at, lanes)
            if length % lanes:
                copy(length - length % lanes, length % lanes)
            done.set(done.value + length)
        out[self.depth] = 1.0
