"""Run a small plan again with next to no Python, which would otherwise take longer than its kernels.

Inputs are copied in and results out, so every tensor stays where it is, and each kernel's call is bound once.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..operators import shape_of
from .kernel import is_built_in
from .outline import by_image
from .plan import Plan, size_bytes
from .program import PreparedModel
from .threads import Threads

MOST_COPIED_BYTES = 512 << 10
MOST_TRANSPOSED_BYTES = 64 << 10
"""The long way transposes more than this faster than NumPy does."""


class Replay:
    def __init__(self, plan: Plan, model: PreparedModel, constants: list[Any]) -> None:
        tensors, alone = [plan.views.get(slot, constant) for slot, constant in enumerate(constants)], Threads(1)

        def memory(slot: int, tensors: list[Any]) -> np.ndarray:
            if tensors[slot] is None:
                kind = plan.binding[plan.outline.types[slot]]
                tensors[slot] = np.empty(shape_of(kind), kind.dtype)
            return tensors[slot]

        self._inputs = [(name, memory(slot, tensors)) for name, slot in model.inputs.items()]
        self._steps, uses_numpy = list[Callable[[], object]](), False
        for series in plan.series:
            for own in by_image(series, tensors):
                for step, call in series.steps:
                    kernel = step.kernel
                    outputs = [] if kernel.aliases_input else [memory(slot, own) for slot in step.outputs]
                    fixed = replace(call, inputs=[own[slot] for slot in step.inputs], outputs=outputs, threads=alone)
                    again = kernel.repeat(fixed) or partial(kernel.run, fixed)
                    if kernel.aliases_input:
                        own[step.outputs[0]] = fixed.outputs[0]
                    else:
                        self._steps.append(again)
                        uses_numpy |= kernel.runs_reference or isinstance(again, partial)
        self._run = np.errstate(all="ignore")(_run_all) if uses_numpy else _run_all
        self._kept = [(name, tensors[slot]) for name, slot in model.kept.items()]

    @staticmethod
    def fits(plan: Plan, model: PreparedModel) -> bool:
        """It must be the whole model, on numbers and on our own kernels, with no use for a second thread."""
        if plan.outline.before and plan.outline.before.stop:
            return False
        steps = [each for series in plan.series for each in series.steps]
        if not all(
            call.output_types
            and not call.is_empty
            and (call.threads.count == 1 or call.is_brief or step.kernel.runs_reference)
            and is_built_in(type(step.kernel))
            and all(kind.dtype is not None and kind.dtype.kind in "biuf" for kind in call.output_types)
            for step, call in steps
        ):
            return False
        ends = [plan.outline.types.get(slot) for slot in (*model.inputs.values(), *model.kept.values())]
        kinds = [plan.binding[kind] for kind in ends if kind and kind.dtype is not None and kind.dtype.kind in "biuf"]
        return len(kinds) == len(ends) and sum(map(size_bytes, kinds)) <= MOST_COPIED_BYTES

    def __call__(self, inputs: dict[str, Any]) -> dict[str, np.ndarray] | None:
        """The kept tensors. None for other inputs than it was made for, or a failure, which the long way explains."""
        if len(inputs) != len(self._inputs):
            return None
        for name, memory in self._inputs:
            data = inputs.get(name)
            if type(data) is not np.ndarray or data.shape != memory.shape or data.dtype != memory.dtype:
                return None
            if data.nbytes > MOST_TRANSPOSED_BYTES and not data.flags.c_contiguous:
                return None
            memory[...] = data
        try:
            self._run(self._steps)
        except Exception:
            return None
        return {name: memory.copy() for name, memory in self._kept}


def _run_all(steps: list[Callable[[], object]]) -> None:
    for step in steps:
        step()
