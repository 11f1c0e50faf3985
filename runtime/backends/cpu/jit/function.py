"""One kernel's function while it is being written: its arguments, loops and branches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ....execute import Target, Weight
from .machine_code import Argument, MachineCode
from .values import INDEX, INT32, Emitter, Expr, Index, Operand, Pointer, Type, Variable, minimum


class Function(Emitter):
    """`f.range` makes a loop in the machine code, where Python's own `range` unrolls one.

    Arrays and sizes are passed to the compiled code in the order in which they are declared here.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._entry: list[str] = []
        self._arguments: list[Argument] = []
        self._shares_tasks = False
        self._claimed_tasks = self._next_argument(Argument("counter"), np.int64)
        self.workspace = self._next_argument(Argument("workspace"), np.float32)

    def array(self, dtype: Any, *, written: bool = False) -> Pointer:
        return self._next_argument(Argument("output" if written else "input", np.dtype(dtype)), dtype)

    def constant(self, array: np.ndarray) -> Pointer:
        """An array that travels with the code, and is passed by it."""
        return self._next_argument(Argument("constant", weight=Weight(array)), array.dtype)

    def size(self) -> Expr:
        return Expr(self, INDEX, self._load_argument(Argument("size"), "i64"))

    def _next_argument(self, argument: Argument, dtype: Any) -> Pointer:
        """An array is passed as its object, whose first field is its data's address. Asking Python for that is slow."""
        array = self._load_argument(argument, "ptr")
        field = self.assign(f"getelementptr i8, ptr {array}, i64 {object.__basicsize__}", self._entry)
        return Pointer(self, np.dtype(dtype), self.assign(f"load ptr, ptr {field}", self._entry))

    def _load_argument(self, argument: Argument, kind: str) -> str:
        slot = self.assign(f"getelementptr i64, ptr %arguments, i64 {len(self._arguments)}", self._entry)
        self._arguments.append(argument)
        return self.assign(f"load {kind}, ptr {slot}", self._entry)

    def variable(self, initial: Operand) -> Variable:
        """A Python int starts an index, and a float a vector."""
        if not isinstance(initial, Expr):
            initial = self.vector(initial) if isinstance(initial, float) else self.index(initial)
        variable = Variable(self, initial.type, self.assign(f"alloca {initial.type}", self._entry))
        variable.set(initial)
        return variable

    def stack(self, dtype: Any, elements: int) -> Pointer:
        """A small, uninitialised array."""
        size_bytes = np.dtype(dtype).itemsize * elements
        return Pointer(self, np.dtype(dtype), self.assign(f"alloca [{size_bytes} x i8], align 64", self._entry))

    def loop(self) -> Iterator[Any]:
        """Repeat the body. It is given a function that leaves the loop unless a condition holds."""
        head, done = self._label(), self._label()

        def go_on_if(condition: Expr) -> None:
            body = self._label()
            self.write(f"br {condition}, label %{body}, label %{done}\n{body}:")

        self.write(f"br label %{head}\n{head}:")
        yield go_on_if
        self.write(f"br label %{head}\n{done}:")

    def range(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Expr]:
        counter = self.variable(self.index(start))
        for go_on_if in self.loop():
            i = counter.value
            go_on_if(i < stop)
            yield i
            counter.set(i + step)

    def tasks(self, count: Index) -> Iterator[Expr]:
        """The function's one outermost loop, whose turns the engine's threads share out."""
        assert not self._shares_tasks
        self._shares_tasks = True
        for go_on_if in self.loop():
            task = self.emit(INDEX, f"atomicrmw add {self._claimed_tasks}, i64 1 monotonic")
            go_on_if(task < count)
            yield task

    def blocks(self, total: Expr, block_rows: Index) -> Iterator[tuple[Expr, Expr]]:
        """As tasks: the first row and the row count of each block."""
        for block in self.tasks((total + block_rows - 1) // block_rows):
            first = block * block_rows
            yield first, minimum(total - first, block_rows)

    def vectors(self, count: Index, unroll: int = 1) -> Iterator[tuple[Index, Expr | None]]:
        """Positions a vector apart over `count` elements, each with its mask: None, but for a last partial vector."""
        step = unroll * self.lanes
        whole, unrolled = count // self.lanes * self.lanes, count // step * step if unroll > 1 else 0
        for first in self.range(0, unrolled, step) if unroll > 1 else ():
            yield from ((first + at, None) for at in range(0, step, self.lanes))
        for i in self.range(unrolled, whole, self.lanes):
            yield i, None
        if isinstance(count, Expr):
            with self.when(whole < count):
                yield whole, self.first(count - whole)
        elif whole < count:
            yield whole, self.first(count - whole)

    def first(self, count: Index) -> Expr | None:
        """A mask of the first `count` lanes, or None if that is surely all of them."""
        if not isinstance(count, Expr):
            return None if count >= self.lanes else self.literal(np.arange(self.lanes) < count, self.floats.of(bool))
        return self.lane_numbers() < count.to(np.int32)

    def lane_numbers(self) -> Expr:
        return self.literal(np.arange(self.lanes), Type(INT32.dtype, self.lanes))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        then, done = self._label(), self._label()
        self.write(f"br {condition}, label %{then}, label %{done}\n{then}:")
        yield
        self.write(f"br label %{done}\n{done}:")

    def _label(self) -> str:
        return f"block{next(self._serial)}"

    @property
    def llvm_ir(self) -> str:
        header = f'define void @kernel(ptr noalias %arguments) nounwind "min-legal-vector-width"="{32 * self.lanes}" {{'
        return "\n".join([*self._declared.values(), header, *self._entry, *self._body, "ret void", "}"])

    def compile(self) -> MachineCode:
        return MachineCode(self.llvm_ir, self.target, self._arguments, self._shares_tasks)
