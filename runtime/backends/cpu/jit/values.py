"""Numbers, vectors and pointers inside a kernel. Python's operators on them emit LLVM instructions."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np

from ....execute import Target


@dataclass(frozen=True)
class Type:
    """One element of a NumPy type, or a vector of them."""

    dtype: np.dtype
    lanes: int = 1

    @property
    def bits(self) -> int:
        return 1 if self.dtype.kind == "b" else 8 * self.dtype.itemsize

    @property
    def suffix(self) -> str:
        """As it is spelled in the names of intrinsics."""
        return f"{f'v{self.lanes}' if self.lanes > 1 else ''}{'f' if self.dtype.kind == 'f' else 'i'}{self.bits}"

    def of(self, dtype: Any) -> Type:
        return Type(np.dtype(dtype), self.lanes)

    def literal(self, number: Any) -> str:
        if self.lanes > 1:
            one = Type(self.dtype)
            if np.isscalar(number):
                return f"splat ({one} {one.literal(number)})"
            return f"<{', '.join(f'{one} {one.literal(each)}' for each in number)}>"
        if self.dtype.kind == "f":
            return f"0x{struct.pack('>d', self.dtype.type(number)).hex()}"
        return str(int(number))

    @cache  # noqa: B019
    def __str__(self) -> str:  # type: ignore[override]
        element = {16: "half", 32: "float", 64: "double"}[self.bits] if self.dtype.kind == "f" else f"i{self.bits}"
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"


INDEX = Type(np.dtype(np.int64))


class Emitter:
    """A list of instructions that values add to. `Function` gives it arguments, loops and branches."""

    def __init__(self, target: Target) -> None:
        self.target, self.lanes = target, target.lanes
        self.floats, self.ints = Type(np.dtype(np.float32), self.lanes), Type(np.dtype(np.int32), self.lanes)
        self._body: list[str] = []
        self._declared: dict[str, str] = {}
        self._serial = itertools.count()

    def literal(self, number: Any, kind: Type) -> Expr:
        return Expr(self, kind, kind.literal(number))

    def vector(self, number: float) -> Expr:
        return self.literal(number, self.floats)

    def index(self, value: Index) -> Expr:
        if not isinstance(value, Expr):
            return self.literal(value, INDEX)
        return value if value.type == INDEX else value.to(np.int64)

    def call(self, name: str, result: Type | None, *operands: Expr | Pointer | str) -> Any:
        """Call an LLVM intrinsic."""
        types = ", ".join(
            str(each.type) if isinstance(each, Expr) else str(each).rpartition(" ")[0] for each in operands
        )
        self._declared[name] = f"declare {result or 'void'} @{name}({types})"
        instruction = f"call {result or 'void'} @{name}({', '.join(map(str, operands))})"
        return self.emit(result, instruction) if result else self.write(instruction)

    def emit(self, kind: Type, instruction: str) -> Expr:
        return Expr(self, kind, self.assign(instruction))

    def assign(self, instruction: str, block: list[str] | None = None) -> str:
        name = f"%v{next(self._serial)}"
        (self._body if block is None else block).append(f"{name} = {instruction}")
        return name

    def write(self, instruction: str) -> None:
        self._body.append(instruction)


def _arithmetic(on_floats: str, on_signed: str, on_unsigned: str = "", *, swap: bool = False) -> Any:
    def operator(self: Expr, other: Operand) -> Expr:
        a, b = unify(other, self) if swap else unify(self, other)
        name = {"f": on_floats, "i": on_signed}.get(a.type.dtype.kind, on_unsigned or on_signed)
        return self.f.emit(a.type.of(bool) if "cmp" in name else a.type, f"{name} {a}, {b.name}")

    return operator


@dataclass(frozen=True, eq=False)
class Expr:
    """Python numbers and single elements are spread across the lanes of the vectors that they meet.

    Arithmetic is IEEE's, never reordered or contracted, so a result does not depend on which loop computed it.
    As in NumPy, a comparison with NaN is false, except for `!=`.
    """

    f: Emitter
    type: Type
    name: str

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")  # of sizes, which are never negative
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __le__ = _arithmetic("fcmp olt", "icmp slt", "icmp ult"), _arithmetic("fcmp ole", "icmp sle", "icmp ule")
    __gt__, __ge__ = _arithmetic("fcmp ogt", "icmp sgt", "icmp ugt"), _arithmetic("fcmp oge", "icmp sge", "icmp uge")
    __eq__: ClassVar[Any] = _arithmetic("fcmp oeq", "icmp eq")
    __ne__: ClassVar[Any] = _arithmetic("fcmp une", "icmp ne")

    def __neg__(self) -> Expr:
        return self.f.emit(self.type, f"fneg {self}") if self.type.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Expr:
        return self ^ -1

    def __abs__(self) -> Expr:
        return intrinsic("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is being written: use Function.when or where")

    def to(self, dtype: Any) -> Expr:
        """Convert, as `astype` does. A float must fit the integer type that it becomes."""
        old, new = self.type, self.type.of(dtype)
        if new.dtype.kind == "b" and old != new:
            return self != 0
        if old.dtype.kind == "f" and new.dtype.kind == "f":
            name = "fpext" if new.bits > old.bits else "fptrunc" if new.bits < old.bits else "bitcast"
        elif "f" in (old.dtype.kind, new.dtype.kind):
            name = "fptosi" if old.dtype.kind == "f" else "sitofp" if old.dtype.kind == "i" else "uitofp"
        elif new.bits > old.bits:
            name = "sext" if old.dtype.kind == "i" else "zext"
        else:
            name = "trunc" if new.bits < old.bits else "bitcast"
        return self.f.emit(new, f"{name} {self} to {new}")

    def view(self, dtype: Any) -> Expr:
        """The same bits as elements of another type."""
        new = Type(np.dtype(dtype), self.type.lanes * self.type.bits // Type(np.dtype(dtype)).bits)
        return self.f.emit(new, f"bitcast {self} to {new}")

    def splat(self, lanes: int) -> Expr:
        if self.type.lanes == lanes:
            return self
        wide = replace(self.type, lanes=lanes)
        first = self.f.emit(wide, f"insertelement {wide} poison, {self}, i32 0")
        return self.f.emit(wide, f"shufflevector {first}, {wide} poison, <{lanes} x i32> zeroinitializer")

    def shuffle(self, lanes: Sequence[int], other: Expr | None = None) -> Expr:
        """Pick lanes by number, counting on into `other`."""
        order = self.f.literal(list(lanes), Type(np.dtype(np.int32), len(lanes)))
        second = f"{self.type} poison" if other is None else other
        return self.f.emit(replace(self.type, lanes=len(lanes)), f"shufflevector {self}, {second}, {order}")

    def lane(self, index: Index) -> Expr:
        return self.f.emit(Type(self.type.dtype), f"extractelement {self}, {self.f.index(index)}")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Operand = Expr | int | float
Index = Expr | int


def unify(*operands: Operand) -> list[Expr]:
    """The operands, as values of one type."""
    widest = max((each for each in operands if isinstance(each, Expr)), key=lambda each: each.type.lanes)
    f, kind = widest.f, widest.type
    unified = [each.splat(kind.lanes) if isinstance(each, Expr) else f.literal(each, kind) for each in operands]
    assert all(each.type == kind for each in unified), f"mixed types: {', '.join(map(str, unified))}"
    return unified


def intrinsic(name: str, *operands: Operand) -> Expr:
    """One of LLVM's functions whose operands and result share a type."""
    first, *rest = unify(*operands)
    return first.f.call(f"llvm.{name}.{first.type.suffix}", first.type, first, *rest)


def where(condition: Expr, yes: Operand, no: Operand) -> Expr:
    if not isinstance(yes, Expr) and not isinstance(no, Expr):
        yes = condition.f.literal(yes, condition.type.of(np.float32 if isinstance(yes, float) else np.int64))
    a, b = (each.splat(max(each.type.lanes, condition.type.lanes)) for each in unify(yes, no))
    return condition.f.emit(a.type, f"select {condition}, {a}, {b}")


def minimum(a: Operand, b: Operand) -> Any:
    """`b` if either is NaN, which is what one instruction gives."""
    return where(a < b, a, b) if isinstance(a, Expr) or isinstance(b, Expr) else min(a, b)  # type: ignore[arg-type]


def maximum(a: Operand, b: Operand) -> Any:
    """`b` if either is NaN."""
    return where(a > b, a, b) if isinstance(a, Expr) or isinstance(b, Expr) else max(a, b)  # type: ignore[arg-type]


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    """a * b + c, rounded once where the CPU can."""
    return intrinsic("fmuladd", a, b, c)


@dataclass(frozen=True, eq=False)
class Pointer:
    """`p[i]` is one element, `p.load(i)` a vector, and `p + i` another pointer. Masked-off lanes touch no memory."""

    f: Emitter
    dtype: np.dtype
    name: str

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        return replace(self, name=self.f.assign(f"getelementptr {self._stored()}, {self}, {self.f.index(offset)}"))

    def __getitem__(self, at: Index) -> Expr:
        return self.load(at, lanes=1)

    def __setitem__(self, at: Index, value: Operand) -> None:
        self.store(at, value if isinstance(value, Expr) else self.f.literal(value, Type(self.dtype)))

    def view(self, dtype: Any) -> Pointer:
        return replace(self, dtype=np.dtype(dtype))

    def load(self, at: Index, mask: Expr | None = None, fill: float = 0, *, lanes: int | None = None) -> Expr:
        kind, address = self._stored(lanes or self.f.lanes), self + at
        if mask is None:
            value = self.f.emit(kind, f"load {kind}, {address}, align 1")
        else:
            value = self.f.call(f"llvm.masked.load.{kind.suffix}.p0", kind, address, mask, self.f.literal(fill, kind))
        return value != 0 if self.dtype == bool else value

    def store(self, at: Index, value: Expr, mask: Expr | None = None) -> None:
        assert value.type.dtype == self.dtype, f"{value.type.dtype} stored as {self.dtype}"
        value, address = value.to(np.uint8) if self.dtype == bool else value, self + at
        if mask is None:
            self.f.write(f"store {value}, {address}, align 1")
        else:
            self.f.call(f"llvm.masked.store.{value.type.suffix}.p0", None, value, address, mask)

    def gather(self, at: Expr, mask: Expr | None = None) -> Expr:
        """An element for each lane of `at`."""
        kind, lanes = self._stored(at.type.lanes), at.type.lanes
        addresses = f"<{lanes} x ptr> " + self.f.assign(f"getelementptr {self._stored()}, {self}, {at}")
        mask = self.f.literal(True, kind.of(bool)) if mask is None else mask
        name = f"llvm.masked.gather.{kind.suffix}.v{lanes}p0"
        return self.f.call(name, kind, addresses, mask, self.f.literal(0, kind))

    def prefetch(self, at: Index) -> None:
        """Start bringing a line into the second-level cache. Any address is safe."""
        self.f.call("llvm.prefetch.p0", None, self + at, "i32 0", "i32 2", "i32 1")

    @property
    def address(self) -> Expr:
        return self.f.emit(INDEX, f"ptrtoint {self} to i64")

    def at(self, address: Expr) -> Pointer:
        """A pointer to the same type, at an address that was saved."""
        return replace(self, name=self.f.assign(f"inttoptr {address} to ptr"))

    def unless(self, condition: Expr, other: Pointer) -> Pointer:
        return replace(self, name=self.f.assign(f"select {condition}, {other}, {self}"))

    def _stored(self, lanes: int = 1) -> Type:
        return Type(np.dtype(np.uint8) if self.dtype == bool else self.dtype, lanes)

    def __str__(self) -> str:
        return f"ptr {self.name}"


@dataclass(frozen=True, eq=False)
class Variable:
    """A value that changes from one turn of a loop to the next. LLVM keeps it in a register."""

    f: Emitter
    type: Type
    slot: str

    @property
    def value(self) -> Expr:
        return self.f.emit(self.type, f"load {self.type}, ptr {self.slot}")

    def set(self, new: Operand) -> None:
        new = new.splat(self.type.lanes) if isinstance(new, Expr) else self.f.literal(new, self.type)
        assert new.type == self.type, f"{new.type} assigned to {self.type}"
        self.f.write(f"store {new}, ptr {self.slot}")
