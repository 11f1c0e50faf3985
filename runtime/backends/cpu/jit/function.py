"""One kernel's function while it is being written: its arguments, loops and branches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ....execute import Target, Weight
from .machine_code import MachineCode, compile_ir
from .values import INDEX, Emitter, Expr, Index, Operand, Pointer, Variable, minimum


class Function(Emitter):
    """`f.range` makes a loop in the machine code, where Python's own `range` unrolls one.

    Arrays and sizes are passed to the compiled code in the order in which they are declared here.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._entry: list[str] = []
        self._constants: list[Weight | None] = []
        self._passed: list[tuple[int, np.dtype | None, bool]] = []
        self._shares_tasks = False
        self._claimed_tasks, self.workspace = self._next_array(np.int64), self._next_array(np.float32)

    def array(self, dtype: Any, *, written: bool = False) -> Pointer:
        self._passed.append((len(self._constants), np.dtype(dtype), written))
        return self._next_array(dtype)

    def constant(self, array: np.ndarray) -> Pointer:
        """An array that travels with the code, and is passed by it."""
        return self._next_array(array.dtype, Weight(array))

    def size(self) -> Expr:
        self._passed.append((len(self._constants), None, False))
        return Expr(self, INDEX, self._next_argument("i64"))

    def _next_array(self, dtype: Any, constant: Weight | None = None) -> Pointer:
        """An array is passed as its object, whose first field is its data's address. Asking Python for that is slow."""
        array = self._next_argument("ptr", constant)
        field = self.assign(f"getelementptr i8, ptr {array}, i64 {object.__basicsize__}", self._entry)
        return Pointer(self, np.dtype(dtype), self.assign(f"load ptr, ptr {field}", self._entry))

    def _next_argument(self, kind: str, constant: Weight | None = None) -> str:
        slot = self.assign(f"getelementptr i64, ptr %arguments, i64 {len(self._constants)}", self._entry)
        self._constants.append(constant)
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
        return self.literal(np.arange(self.lanes), self.ints) < count.to(np.int32)

    def pieces(self, count: int, lanes: int) -> Iterator[tuple[Index, int]]:
        """The offsets and lanes of vectors that cover `count` elements exactly. Masks are slow on some CPUs."""
        whole = count // lanes * lanes
        for at in self.range(0, whole, lanes) if whole else ():
            yield at, lanes
        if whole < count:
            yield whole, count - whole

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        then, done = self._label(), self._label()
        self.write(f"br {condition}, label %{then}, label %{done}\n{then}:")
        yield
        self.write(f"br label %{done}\n{done}:")

    def _label(self) -> str:
        return f"block{next(self._serial)}"

    def compile(self) -> MachineCode:
        header = f'define void @kernel(ptr noalias %arguments) nounwind "min-legal-vector-width"="{32 * self.lanes}" {{'
        llvm_ir = "\n".join([*self._declared.values(), header, *self._entry, *self._body, "ret void", "}"])
        object_file = compile_ir(llvm_ir, self.target)
        return MachineCode(object_file, self.target, self._constants, self._passed, self._shares_tasks)
