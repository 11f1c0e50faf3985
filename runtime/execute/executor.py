"""Run a prepared model."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np

from ..errors import ModelError, RunError
from ..ir import Value
from ..operators import shape_of
from .inputs import check_shared_sizes, checked, row_major
from .kernel import Call
from .memory import Recycler, Workspace, allocate
from .outline import by_image
from .plan import Plan, Planner, size_bytes
from .program import PreparedModel, Step
from .replay import Replay
from .threads import Threads

Callback = Callable[[str, list[Any], list[Any]], None]
"""Takes a node's name, inputs and outputs. The arrays last only for the call, and may be one image of a batch."""

PLANS_CACHED = 128
RUNS_BEFORE_REPLAY = 3


class Executor:
    """All of an Engine but the loading of a model."""

    def __init__(self, model: PreparedModel, threads: int = 1) -> None:
        self.model = model
        self.before_node: Callback | None = None
        self.after_node: Callback | None = None
        self._threads = Threads(threads)
        self._steps = [replace(step, kernel=copy(step.kernel)) for step in model.steps]
        self._arena = allocate(0, "the arena")
        self._planner = Planner(replace(model, steps=self._steps), self._threads)
        self._plans: OrderedDict[Any, Plan] = OrderedDict()
        self._constants = [weight and weight.array for weight in map(model.weights.get, range(len(model.types)))]
        self._bound: dict[int, Any] = {}
        self._input_copies = {slot: Workspace() for slot in model.inputs.values()}
        owners = (self._planner.program.owners[slot] for slot in model.kept.values())
        self._recyclers = {slot: Recycler(f"output {model.types[slot].name!r}") for slot in owners}
        self._results: dict[str, Any] | None = None
        self._replay: Replay | None = None
        self._is_closed = False
        for step in self._steps:
            try:
                step.kernel.init(self._threads)
            except Exception as error:
                raise ModelError(f"Cannot initialise {step}: {error}") from error

    @property
    def inputs(self) -> list[Value]:
        return [self.model.types[slot] for slot in self.model.inputs.values()]

    @property
    def outputs(self) -> list[Value]:
        return [replace(self.model.types[slot], name=name) for name, slot in self.model.outputs.items()]

    @property
    def arena_bytes(self) -> int:
        return self._arena.size

    @property
    def scratch_bytes(self) -> int:
        return self._planner.scratch.buffer.size

    def bind(self, key: int | str, data: Any) -> None:
        """Borrow an input: each later run reads what the array holds then. Strings may be an Arrow array."""
        slot = self.model.inputs[_name(key, self.model.inputs, "input")]
        self._bound[slot] = checked(data, self.model.types[slot])

    def run(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Run on these inputs, or on those that are bound. The outputs are the caller's.

        If memory runs out, the RunError has a MemoryError as its cause.
        """
        is_plain = self._replay and type(inputs) is dict and not (self.before_node or self.after_node)
        self._results = results = self._replay(inputs) if is_plain else None  # type: ignore[misc]
        if results:
            return {name: results[name] for name in self.model.outputs}
        if self._is_closed:
            raise RunError("This engine has been closed.")
        if not isinstance(inputs, Mapping | None):
            raise RunError(f"Expected a dict with the inputs {list(self.model.inputs)}, not {type(inputs).__name__}.")
        bound, self._bound = self._bound, dict(self._bound)
        try:
            for name, data in (inputs or {}).items():
                self.bind(name, data)
            return self._run()
        except MemoryError as error:
            raise RunError(str(error)) from error
        finally:
            self._bound = bound

    def output(self, key: int | str) -> Any:
        return self.tensor(_name(key, self.model.outputs, "output"))

    def tensor(self, name: str) -> Any:
        """An output of the last run, or a tensor that was named in `keep`."""
        if name not in self.model.kept:
            raise RunError(
                f"Tensor {name!r} was not kept, so its memory may have been reused. Load with keep=[{name!r}]."
            )
        if self._results is None:
            raise RunError(f"There is no {name!r} to read until a run has succeeded.")
        return self._results[name]

    def close(self) -> None:
        """Release every kernel and workspace."""
        for step, workspace in zip(self._steps, self._planner.workspaces, strict=True):
            step.kernel.release()
            workspace.release()
        self._planner.scratch.release()
        self._plans.clear()
        self._recyclers.clear()
        self._threads.close()
        self._replay, self._is_closed = None, True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce_ex__(self, _: Any) -> NoReturn:
        raise TypeError("An Engine cannot be copied or pickled. Share `engine.model`, and make an Engine from it.")

    def _run(self) -> dict[str, Any]:
        if len(self._bound) < len(self.model.inputs):
            missing = [self.model.types[slot] for slot in self.model.inputs.values() if slot not in self._bound]
            raise RunError(f"Expected input {' and '.join(map(str, missing))}, which is not bound.")
        tensors: list[Any] = self._constants.copy()
        plan, arrived, is_watched = None, list(self.model.inputs.values()), self.before_node or self.after_node
        for slot, data in self._bound.items():
            tensors[slot] = row_major(data, self.model.transposer, self._input_copies[slot], self._threads)
        with np.errstate(all="ignore"):
            while plan is None or plan.outline.stop < len(self._steps):
                self._replay = None
                plan = self._plan(plan, {slot: tensors[slot] for slot in arrived})
                if plan.runs == 1:
                    plan.settle(self._constants)
                for slot, array in plan.views.items():
                    tensors[slot] = array
                for series in plan.series:
                    for own in by_image(series, tensors):
                        for step, call in series.steps:
                            if call.again and not is_watched:
                                _repeat(step, call, call.again)
                            else:
                                self._execute(step, call, own)
                plan.runs += 1
                arrived = plan.outline.unknown
        if plan.runs == RUNS_BEFORE_REPLAY and Replay.fits(plan, self.model):
            plan.replay = Replay(plan, self.model, self._constants)
        self._replay, self._results = plan.replay, self._collect(tensors)
        return {name: self._results[name] for name in self.model.outputs}

    def _plan(self, before: Plan | None, arrived: dict[int, Any]) -> Plan:
        key = before, *((getattr(data, "shape", None), getattr(data, "dtype", None)) for data in arrived.values())
        if key in self._plans:
            self._plans.move_to_end(key)
            return self._plans[key]
        if before is None:
            check_shared_sizes((self.model.types[slot], data) for slot, data in arrived.items())
        arena, scratch = self._arena, self._planner.scratch.buffer
        plan = self._planner.plan(before, arrived, arena.size)
        if plan.layout.arena_bytes > arena.size:
            self._arena = allocate(plan.layout.arena_bytes, "the arena")
        if self._arena is not arena or self._planner.scratch.buffer is not scratch:
            for other in self._plans.values():
                other.attach(self._arena)
        plan.attach(self._arena)
        self._plans[key] = plan
        if len(self._plans) > max(PLANS_CACHED, 2 * len(self._steps)):
            self._plans.popitem(last=False)
        return plan

    def _execute(self, step: Step, call: Call, tensors: list[Any]) -> None:
        """Pre-process, run, post-process."""
        inputs = call.inputs = [tensors[slot] for slot in step.inputs]
        call.outputs = [tensors[slot] for slot in step.outputs]
        try:
            for at, kind in enumerate(call.output_types):
                if call.outputs[at] is None and not step.kernel.aliases_input:
                    call.outputs[at] = np.ndarray(
                        shape_of(kind), kind.dtype, self._recyclers[step.outputs[at]].take(size_bytes(kind))
                    )
            if self.after_node and step.kernel.overwrites:
                inputs = [np.copy(x) if at in step.kernel.overwrites else x for at, x in enumerate(inputs)]
            if self.before_node:
                self.before_node(step.name, inputs, call.outputs)
            if not call.is_empty or step.kernel.aliases_input:
                step.kernel.run(call)
            if self.after_node:
                self.after_node(step.name, inputs, call.outputs)
            for slot, output in zip(step.outputs, call.outputs, strict=True):
                if tensors[slot] is None or step.kernel.aliases_input:
                    tensors[slot] = output
                elif output is not tensors[slot]:  # a settled step reads the planned memory, whatever was put here
                    np.copyto(tensors[slot], output)
        except Exception as error:
            raise step.failure(call.input_types, error) from error
        finally:
            call.inputs = call.outputs = []
        for slot in step.last_reads:
            tensors[slot] = None

    def _collect(self, tensors: list[Any]) -> dict[str, Any]:
        """Copy whatever would share memory with an input, a constant or another result."""
        results, owners = {}, set()
        for name, slot in self.model.kept.items():
            data, owner = tensors[slot], self._planner.program.owners[slot]
            is_own = isinstance(data, np.ndarray) and data.flags.writeable and owner not in owners
            results[name] = data if is_own or not hasattr(data, "dtype") else np.array(data)
            owners.add(owner)
        return results


def _repeat(step: Step, call: Call, again: Callable[[], object]) -> None:
    try:
        again()
    except Exception as error:
        raise step.failure(call.input_types, error) from error


def _name(key: int | str, names: Mapping[str, int], kind: str) -> str:
    if key in names:
        return str(key)
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return list(names)[key]
    listed = ", ".join(f"{at} {name!r}" for at, name in enumerate(names))
    raise RunError(f"The model has no {kind} {key!r}. Its {len(names)} {kind}s are: {listed}.")
