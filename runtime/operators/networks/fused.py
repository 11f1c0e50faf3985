"""Operators that rewrites make out of several others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from ...ir import ABSENT, Node, Shape, Size, Value, broadcast, count, differ, show
from ..define import FLOAT32, OURS, latest, reference, shape_of
from .linear import product
from .normalization import layer_normalization


@dataclass(frozen=True)
class Term:
    result: str
    op: str
    operands: tuple[str | float | None, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Formula:
    """Its value is that of its last term, or of its first input if it has no terms."""

    inputs: tuple[str, ...]
    terms: tuple[Term, ...] = ()

    @staticmethod
    def of(nodes: Sequence[Node]) -> "tuple[Formula, list[Value]]":
        """The formula of these nodes, which are in order, and the values that are its inputs."""
        made, inputs = {node.output for node in nodes}, {}

        def operand(value: Value, node: Node) -> str | float | None:
            if value is ABSENT:
                return None
            widens = all(other.constant is not None or (other.rank or 0) < (value.rank or 0) for other in node.inputs)
            if value.dtype == np.float32 and value.scalar is not None and not widens:
                return value.scalar
            if value not in made:
                inputs[value.name] = value
            return value.name

        terms = [Term(n.output.name, n.op, tuple(operand(x, n) for x in n.inputs), n.attributes) for n in nodes]
        return Formula(tuple(inputs), tuple(terms)), list(inputs.values())

    @property
    def result(self) -> str:
        return self.terms[-1].result if self.terms else self.inputs[0]

    def then(self, other: "Formula", through: str) -> "Formula":
        """`other`, with this formula's value as its input `through`. Its other inputs come after this one's."""
        link = Term(through, "Identity", (self.result,), {})
        rest = (name for name in other.inputs if name != through)
        return Formula((*self.inputs, *rest), (*self.terms, link, *other.terms))

    def evaluate(self, inputs: Sequence[Any], meaning: Callable[[str], Any], number: Callable[[float], Any]) -> Any:
        known = dict(zip(self.inputs, inputs, strict=True))
        for term in self.terms:
            operands = (known[x] if isinstance(x, str) else None if x is None else number(x) for x in term.operands)
            known[term.result] = meaning(term.op)(*operands, **term.attributes)
        return known[self.result]

    def __str__(self) -> str:
        return " ".join(term.op for term in self.terms if term.op != "Identity")


T = TypeVar("T")
JUST_THE_PRODUCT = Formula(("product",))


def evaluate(formula: Formula, inputs: Sequence[np.ndarray]) -> np.ndarray:
    return formula.evaluate(inputs, lambda op: latest(op).compute, np.float32)


def _elementwise(*inputs: Value, formula: Formula, dtype: np.dtype) -> Value:
    return Value(dtype, broadcast(*map(shape_of, inputs)))


@reference("Elementwise", _elementwise, domain=OURS, glue=False, elementwise=True)
def elementwise(*inputs: np.ndarray, formula: Formula, dtype: np.dtype) -> np.ndarray:
    return evaluate(formula, inputs)


@dataclass(frozen=True)
class Layer:
    """What follows a product with a constant weight: a formula of the product, then perhaps a LayerNormalization.

    Its operands are the weight, the formula's other inputs, and the normalisation's scale and bias. Each input of the
    formula is a constant with a value for each column, or has the product's rows. A first layer may leave out its
    weight, and only normalise.
    """

    epilogue: Formula = JUST_THE_PRODUCT
    epsilon: float | None = None
    zero_point: int | None = None
    """If given, the layer's input is bytes, and this is taken from them."""
    dtype: Any = FLOAT32
    """Of its result."""
    sizes: np.ndarray | None = field(default=None, compare=False)
    """Of its input's features, if the graph bounds them."""

    def __str__(self) -> str:
        return " ".join(filter(None, [str(self.epilogue), "" if self.epsilon is None else "LayerNormalization"]))


def with_operands(layers: Sequence[Layer], operands: Sequence[T]) -> Iterator[tuple[Layer, T, list[T], list[T]]]:
    """Each layer with its weight, its epilogue's operands, and its normalisation's."""
    rest = iter(operands)
    for layer in layers:
        weight, *extras = (next(rest) for _ in layer.epilogue.inputs)
        yield layer, weight, extras, [] if layer.epsilon is None else [next(rest), next(rest)]


def check_epilogue(shape: Shape, extras: Sequence[Value]) -> None:
    for extra in extras:
        by_rows = extra.rank == len(shape) and not any(map(differ, shape_of(extra)[:-1], shape))
        if extra.shape != shape[-1:] and not (by_rows and shape_of(extra)[-1] in (1, shape[-1])):
            raise ValueError(f"{show(extra.shape)} does not fit a product of shape {show(shape)}")


def centred(layer: Layer, x: np.ndarray) -> np.ndarray:
    return x if layer.zero_point is None else x.astype(np.float32) - layer.zero_point


def finish(layer: Layer, x: np.ndarray, extras: Sequence[np.ndarray], affine: Sequence[np.ndarray]) -> np.ndarray:
    x = evaluate(layer.epilogue, [x, *extras])
    return x if layer.epsilon is None else layer_normalization(x, *affine, epsilon=layer.epsilon)


def _dense(x: Value, *operands: Value, layers: Sequence[Layer]) -> Value:
    for layer, weight, extras, _ in with_operands(layers, operands):
        x = Value(layer.dtype, product(Value(weight.dtype, x.shape), weight).shape if weight else x.shape)
        check_epilogue(shape_of(x), extras)
    return x


def layer_operations(y: Value, x: Value, *operands: Value, layers: Sequence[Layer], **_: Any) -> Size:
    weights = (count(weight.shape) for _, weight, _, _ in with_operands(layers, operands) if weight.shape)
    return 2 * count(shape_of(y)[:-1]) * sum(weights)


@reference("Dense", _dense, domain=OURS, glue=False, heavy=True, operations=layer_operations)
def dense(x: np.ndarray, *operands: Any, layers: Sequence[Layer]) -> np.ndarray:
    for layer, weight, extras, affine in with_operands(layers, operands):
        x = finish(layer, x if weight is None else centred(layer, x) @ from_bfloat16(weight), extras, affine)
    return x


def from_bfloat16(weight: np.ndarray) -> np.ndarray:
    """A weight of uint16 holds the upper halves of float32s. Any other is left as it is."""
    return (weight.astype(np.uint32) << 16).view(np.float32) if weight.dtype == np.uint16 else weight
