"""Operators that work on each element alone."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ...ir import ABSENT, DTYPES, Node, Value, broadcast
from ..define import ANY, BOOL, BYTES, FLOATS, INT32, INT64, INTEGERS, F, like_input, reference, shape_of


def broadcasts(*operands: Value | None, **_: Any) -> Value:
    given = [value for value in operands if value]
    if len({value.dtype for value in given}) > 1:
        raise ValueError(f"its inputs have different types: {', '.join(str(value.dtype) for value in given)}")
    return Value(given[0].dtype, broadcast(*map(shape_of, given)))


def tests(*operands: Value, **_: Any) -> Value:
    return Value(BOOL, broadcasts(*operands).shape)


each_element = partial(reference, elementwise=True)


def _takes(count: int | None) -> Callable[[Node], bool]:
    return lambda node: ABSENT not in node.inputs and count in (None, len(node.inputs))


def _applying(ufunc: np.ufunc) -> Callable[..., np.ndarray]:
    return lambda *xs: ufunc(*xs) if ufunc.nin == 1 else reduce(ufunc, xs)


def _define(ufuncs: dict[str, np.ufunc], rule: Any = broadcasts, *, variadic: bool = False, **options: Any) -> None:
    for op, ufunc in ufuncs.items():
        each_element(op, rule, when=_takes(None if variadic else ufunc.nin), **options)(_applying(ufunc))


_define({"Add": np.add, "Mul": np.multiply}, commutative=True, smooth=True, passes_nan=True)
_define({"Sub": np.subtract, "Neg": np.negative}, smooth=True, passes_nan=True)
_define({"Sum": np.add, "Min": np.minimum, "Max": np.maximum}, variadic=True)
_define({"Abs": np.abs}, passes_nan=True)
_define({"Sign": np.sign}, discrete=True)
_define({"Exp": np.exp}, types=FLOATS, smooth=True, passes_nan=True)
_define({"Tanh": np.tanh}, types=FLOATS, smooth=True)
_define({"Sqrt": np.sqrt, "Log": np.log}, types=FLOATS, passes_nan=True)
_define({"Sin": np.sin, "Cos": np.cos, "Reciprocal": np.reciprocal}, types=FLOATS)
_define({"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}, types=FLOATS, discrete=True)
_define({"Equal": np.equal}, tests, types=ANY)
_define({"Less": np.less, "LessOrEqual": np.less_equal, "IsNaN": np.isnan}, tests)
_define({"Greater": np.greater, "GreaterOrEqual": np.greater_equal}, tests)
_define({"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Not": np.logical_not}, tests)


@each_element("Div", broadcasts, when=_takes(2), smooth=True, passes_nan=True)
def div(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype in FLOATS:
        return a / b
    if not b.all():
        raise ZeroDivisionError("integer division by zero")
    return (a - np.fmod(a, b)) // b  # rounds toward zero


@each_element("Mod", broadcasts, when=_takes(2))
def mod(a: np.ndarray, b: np.ndarray, *, fmod: int = 0) -> np.ndarray:
    if b.dtype in INTEGERS and not b.all():
        raise ZeroDivisionError("integer division by zero")
    return np.fmod(a, b) if fmod else np.mod(a, b)


@each_element("Pow", lambda x, y: Value(x.dtype, broadcast(x.shape, y.shape)), types=FLOATS)
def power(x: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    return np.power(x, exponent.astype(x.dtype))


@each_element("IsInf", tests, types=FLOATS)
def is_inf(x: np.ndarray, *, detect_negative: int = 1, detect_positive: int = 1) -> np.ndarray:
    return (np.isneginf(x) & bool(detect_negative)) | (np.isposinf(x) & bool(detect_positive))


@each_element("Where", lambda c, a, b: Value(broadcasts(a, b).dtype, broadcast(c.shape, a.shape, b.shape)), moves=True)
def where(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(condition, a, b)


def _casts_to_number(node: Node) -> bool:
    return node.attributes.get("to") in DTYPES


@each_element("Cast", lambda x, *, to, **_: Value(DTYPES[to], x.shape), since=6, when=_casts_to_number, casts=True)
def cast(x: np.ndarray, *, to: int, saturate: int = 1, round_mode: str = "up") -> np.ndarray:
    # `saturate` and `round_mode` concern 8-bit floats only.
    return x.astype(DTYPES[to], copy=False)


@each_element("Clip", like_input, since=6, passes_nan=True)
def clip(x: np.ndarray, min: Any = None, max: Any = None) -> np.ndarray:
    x = x if min is None else np.where(x < min, min, x)
    return x if max is None else np.where(x > max, max, x)


def _rectified(x: Value, **_: float) -> Value:
    return Value(x.dtype, x.shape, quantization=x.quantization)


@each_element("Relu", _rectified, types=FLOATS | BYTES | {INT32, INT64}, shrinks=True)
def relu(x: np.ndarray) -> np.ndarray:
    return np.where(x < 0, 0, x)  # not maximum(): NaN and -0.0 pass unchanged


@each_element("LeakyRelu", _rectified, types=FLOATS | BYTES)
def leaky_relu(x: np.ndarray, *, alpha: float = 0.01) -> np.ndarray:
    return np.where(x < 0, x * alpha if alpha else 0, x)


@each_element("PRelu", broadcasts, when=_takes(2), since=7)
def prelu(x: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return np.where(x < 0, x * slope, x)


def _define_function(op: str, formula: F, **options: Any) -> F:
    return each_element(op, like_input, types=FLOATS, **options)(formula)


erf = _define_function("Erf", lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x), glue=False, smooth=True)
sigmoid = _define_function("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), smooth=True)
swish = _define_function("Swish", lambda x, *, alpha=1.0: x * sigmoid(alpha * x), shrinks=True)
hard_sigmoid = _define_function("HardSigmoid", lambda x, *, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1))
_define_function("HardSwish", lambda x: x * hard_sigmoid(x, alpha=1 / 6), shrinks=True)
_define_function("Elu", lambda x, *, alpha=1.0: np.where(x < 0, alpha * np.expm1(x), x))
_define_function("Softplus", lambda x: np.logaddexp(x, 0))


@each_element("Gelu", like_input, types=FLOATS, glue=False, shrinks=True)
def gelu(x: np.ndarray, *, approximate: str = "none") -> np.ndarray:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + erf(x / math.sqrt(2)))
