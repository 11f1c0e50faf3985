"""Operators that work on each element alone."""

import math
from functools import reduce
from typing import Any

import numpy as np

from ...ir.dims import Dim, broadcast
from ...ir.dtypes import DTYPES
from ...ir.graph import ABSENT, Node, Value
from ..define import ANY, FLOATS, INTEGERS, NUMBERS, like_input, reference, shape_of
from ..quantization import BYTES

BOOL = np.dtype(bool)


def broadcasts(*operands: Value | None, **_: Any) -> Value:
    given = [value for value in operands if value]
    if len({value.dtype for value in given}) > 1:
        raise ValueError(f"its inputs have different types: {', '.join(str(value.dtype) for value in given)}")
    return Value(given[0].dtype, broadcast(*map(shape_of, given)))


def tests(*operands: Value, **_: Any) -> Value:
    return Value(BOOL, broadcasts(*operands).shape)


def _define_ufunc(op: str, ufunc: np.ufunc, rule: Any, types: frozenset[np.dtype] = NUMBERS) -> None:
    def has_its_inputs(node: Node) -> bool:
        return ABSENT not in node.inputs and (len(node.inputs) == ufunc.nin or op in ("Sum", "Min", "Max"))

    reference(op, rule, types=types, when=has_its_inputs)(
        lambda *xs: ufunc(*xs) if ufunc.nin == 1 else reduce(ufunc, xs)
    )


for _op, _ufunc in {"Add": np.add, "Sum": np.add, "Sub": np.subtract, "Mul": np.multiply}.items():
    _define_ufunc(_op, _ufunc, broadcasts)
for _op, _ufunc in {"Min": np.minimum, "Max": np.maximum, "Abs": np.abs, "Neg": np.negative, "Sign": np.sign}.items():
    _define_ufunc(_op, _ufunc, broadcasts)
for _op in ("Sqrt", "Exp", "Log", "Tanh", "Sin", "Cos", "Floor", "Ceil", "Reciprocal"):
    _define_ufunc(_op, getattr(np, _op.lower()), like_input, FLOATS)
for _op, _ufunc in {"Less": np.less, "LessOrEqual": np.less_equal, "IsNaN": np.isnan}.items():
    _define_ufunc(_op, _ufunc, tests)
for _op, _ufunc in {"Greater": np.greater, "GreaterOrEqual": np.greater_equal}.items():
    _define_ufunc(_op, _ufunc, tests)
for _op in ("And", "Or", "Xor", "Not"):
    _define_ufunc(_op, getattr(np, f"logical_{_op.lower()}"), tests)
_define_ufunc("Round", np.rint, like_input, FLOATS)
_define_ufunc("Equal", np.equal, tests, ANY)


@reference("Div", broadcasts)
def div(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype in FLOATS:
        return a / b
    if a.dtype not in INTEGERS or b.dtype not in INTEGERS:  # symbolic sizes
        return a // b
    if not b.all():
        raise ZeroDivisionError("integer division by zero")
    return (a - np.fmod(a, b)) // b  # rounds toward zero


@reference("Mod", broadcasts)
def mod(a: np.ndarray, b: np.ndarray, *, fmod: int = 0) -> np.ndarray:
    if b.dtype in INTEGERS and not b.all():
        raise ZeroDivisionError("integer division by zero")
    return np.fmod(a, b) if fmod else np.mod(a, b)


@reference("Pow", lambda x, y: Value(x.dtype, broadcast(x.shape, y.shape)), when=lambda n: n.inputs[0].dtype in FLOATS)
def power(x: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    return np.power(x, exponent.astype(x.dtype))


@reference("IsInf", tests, types=FLOATS)
def is_inf(x: np.ndarray, *, detect_negative: int = 1, detect_positive: int = 1) -> np.ndarray:
    return (np.isneginf(x) & bool(detect_negative)) | (np.isposinf(x) & bool(detect_positive))


@reference("Where", lambda c, a, b: Value(broadcasts(a, b).dtype, broadcast(c.shape, a.shape, b.shape)), moves=True)
def where(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(condition, a, b)


def _casts_to_number(node: Node) -> bool:
    return node.attributes.get("to") in DTYPES


@reference("Cast", lambda x, *, to, **_: Value(DTYPES[to], x.shape), since=6, when=_casts_to_number)
def cast(x: np.ndarray, *, to: int, saturate: int = 1, round_mode: str = "up") -> np.ndarray:
    # `saturate` and `round_mode` concern 8-bit floats only.
    return x.astype(DTYPES[to], copy=False)


@reference("Clip", like_input, since=6)
def clip(x: np.ndarray, min: Any = None, max: Any = None) -> np.ndarray:
    x = x if min is None else np.where(x < min, min, x)
    return x if max is None else np.where(x > max, max, x)


def _rectified(x: Value, **_: float) -> Value:
    return Value(x.dtype, x.shape, quantization=x.quantization)


@reference("Relu", _rectified, types=FLOATS | BYTES | {np.dtype("int32"), np.dtype("int64")})
def relu(x: np.ndarray) -> np.ndarray:
    return np.where(x < 0, 0, x)  # not maximum(): NaN and -0.0 pass unchanged


@reference("LeakyRelu", _rectified, types=FLOATS | BYTES)
def leaky_relu(x: np.ndarray, *, alpha: float = 0.01) -> np.ndarray:
    return np.where(x < 0, x * alpha if alpha else 0, x)


@reference("PRelu", broadcasts, since=7)
def prelu(x: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return np.where(x < 0, x * slope, x)


@reference("Elu", like_input, types=FLOATS)
def elu(x: np.ndarray, *, alpha: float = 1.0) -> np.ndarray:
    return np.where(x < 0, alpha * np.expm1(x), x)


@reference("Sigmoid", like_input, types=FLOATS)
def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


@reference("HardSigmoid", like_input, types=FLOATS)
def hard_sigmoid(x: np.ndarray, *, alpha: float = 0.2, beta: float = 0.5) -> np.ndarray:
    return np.clip(alpha * x + beta, 0, 1)


@reference("HardSwish", like_input, types=FLOATS)
def hard_swish(x: np.ndarray) -> np.ndarray:
    return x * hard_sigmoid(x, alpha=1 / 6)


@reference("Swish", like_input, types=FLOATS)
def swish(x: np.ndarray, *, alpha: float = 1.0) -> np.ndarray:
    return x * sigmoid(alpha * x)


@reference("Softplus", like_input, types=FLOATS)
def softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(x, 0)


@reference("Erf", like_input, types=FLOATS, glue=False)
def erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


@reference("Gelu", like_input, types=FLOATS, glue=False)
def gelu(x: np.ndarray, *, approximate: str = "none") -> np.ndarray:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + erf(x / math.sqrt(2)))


def sizes_equal(a: Any, b: Any) -> bool | None:
    """Equal, for symbolic sizes. Exporters compare sizes with -1 before an Expand."""
    if a == b or not (isinstance(a, Dim) or isinstance(b, Dim)):
        return a == b
    size, other = (a, b) if isinstance(a, Dim) else (b, a)
    return False if not isinstance(other, Dim) and other < 0 and not size.may_be_negative else None
