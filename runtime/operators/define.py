"""An operator is its NumPy reference, which says what it means, and a rule for its output's shape."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ..ir import ABSENT, Node, Shape, Size, UnknownError, Value
from .plugins import is_in_force, note_owner
from .traits import Traits

F = TypeVar("F", bound=Callable[..., Any])
Rule = Callable[..., Value | list[Value]]

BOOL, INT32, INT64, FLOAT32 = map(np.dtype, ("bool", "int32", "int64", "float32"))
FLOATS = frozenset(map(np.dtype, ("float16", "float32", "float64")))
INTEGERS = frozenset(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
BYTES = frozenset(map(np.dtype, ("int8", "uint8")))
NUMBERS = FLOATS | INTEGERS | {BOOL}
ANY = NUMBERS | {np.dtype(object)}

ML, OURS = "ai.onnx.ml", "batchinfer"


@dataclass(frozen=True, eq=False)
class Operator(Traits):
    compute: Callable[..., Any]
    rule: Rule | None
    """Takes the same arguments with Values for arrays, and returns Values. Without one, shapes come from running."""
    since: int = 1
    types: frozenset[np.dtype] = NUMBERS
    """Those of its first input."""
    glue: bool = True
    """NumPy does this about as fast as memory allows, so it beats a hand-over to ONNX Runtime."""
    moves: bool = False
    """It only rearranges elements, so it takes any type. Its traits may already say so."""
    outputs: int | None = 1
    """How many it can give; None for any number, which it is then told as the keyword `outputs`."""
    when: Callable[[Node], bool] | None = None
    """Which nodes it covers, if not all."""
    attributes: Sequence[str] = ()
    """Those that it takes through `**keywords`."""
    folds: bool = True
    """Whether it is computed at import if its inputs are constants."""
    expansion: Callable[..., Any] | None = None
    """A composite's definition, if that is to take its place in a graph."""

    @cached_property
    def parameters(self) -> set[str]:
        return set(inspect.signature(self.compute).parameters).union(self.attributes)

    def covers(self, node: Node) -> bool:
        """Whether the reference implements all of this node: it never ignores an attribute or an output."""
        return (
            self.since <= node.opset
            and node.attributes.keys() <= self.parameters
            and (self.outputs is None or len(node.outputs) <= self.outputs)
            and node.input(0).dtype in self.types
            and {value.dtype for value in node.inputs if value is not ABSENT} - NUMBERS <= self.types
            and (self.when is None or self.when(node))
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Ours pickle by name, since an actor has them already. A user's must travel whole."""
        if not self.compute.__module__.startswith(__package__ or ""):
            return super().__reduce_ex__(protocol)
        key = next(key for key, versions in OPERATORS.items() if self in versions)
        return _built_in, (key, self.since)

    def keywords(self, node: Node) -> dict[str, Any]:
        return node.attributes | ({"outputs": len(node.outputs)} if self.outputs is None else {})

    def run(self, inputs: list[Any], keywords: dict[str, Any]) -> list[np.ndarray]:
        """float16 is computed in float32: the caller narrows the result, once."""
        if not self.moves:
            inputs = [x.astype(np.float32) if getattr(x, "dtype", None) == np.float16 else x for x in inputs]
        results = self.compute(*inputs, **keywords)
        return [np.asarray(result) for result in (results if isinstance(results, list | tuple) else [results])]

    def infer(self, inputs: list[Value], keywords: dict[str, Any]) -> list[Value]:
        lacks_shapes = any(value.shape is None for value in inputs if value is not ABSENT)
        if self.rule is None or (lacks_shapes and self.rule is not like_input):
            raise UnknownError
        results = self.rule(*(None if value is ABSENT else value for value in inputs), **keywords)
        return results if isinstance(results, list) else [results]


OPERATORS: defaultdict[tuple[str, str], list[Operator]] = defaultdict(list)
_WITHOUT_REFERENCE: dict[tuple[str, str], Traits] = {}
NO_TRAITS = Traits()


def _built_in(key: tuple[str, str], since: int) -> Operator:
    return next(operator for operator in OPERATORS[key] if operator.since == since)


def reference(op: str, rule: Rule | None = None, *, domain: str = "", **options: Any) -> Callable[[F], F]:
    """Define an operator from opset `since` on. Inputs are positional, attributes are keywords.

    With a keyword `out`, it is offered the memory for its result. The options are the fields of Operator and Traits.
    """

    def define(compute: F) -> F:
        operator = Operator(compute, rule, **options)
        if operator.moves or operator.rearranges or operator.joins or operator.reads_shape:
            operator = replace(operator, moves=True, types=ANY)
        note_owner(operator)
        OPERATORS[domain, op].append(operator)
        OPERATORS[domain, op].sort(key=lambda each: -each.since)
        return compute

    return define


def state(*ops: str, **traits: Any) -> None:
    """Give the traits of operators of ONNX's that have no reference."""
    _WITHOUT_REFERENCE.update({("", op): Traits(**traits) for op in ops})


def definitions(domain: str, op: str) -> list[Operator]:
    """Those in force, the newest first."""
    return list(filter(is_in_force, OPERATORS.get((domain, op), ())))


def _version(node: Node) -> Operator | None:
    """The definition for its opset, or the oldest if all are newer."""
    found = None
    for found in filter(is_in_force, OPERATORS.get((node.domain, node.op), ())):
        if found.since <= node.opset:
            break
    return found


def operator_of(node: Node) -> Operator | None:
    """The definition that covers this node."""
    found = _version(node)
    return found if found and found.covers(node) else None


def is_understood(node: Node) -> bool:
    """Whether a rule that knows the operator by name knows all of this node."""
    return bool(operator_of(node)) or not (node.domain or definitions("", node.op))


def is_namesake(node: Node) -> bool:
    """Whether it is a user's operator that shares only its name with one that rules and kernels know."""
    keys = [(domain, node.op) for domain in ("", ML, OURS)]
    is_users = (node.domain, node.op) not in keys and bool(definitions(node.domain, node.op))
    return is_users and any(definitions(*key) or key in _WITHOUT_REFERENCE for key in keys)


def traits_of(node: Node) -> Traits:
    """What its operator states, whether or not the reference covers this node."""
    return _version(node) or _WITHOUT_REFERENCE.get((node.domain, node.op), NO_TRAITS)


def trusted(node: Node | None) -> Traits:
    """What a rewrite may rely on: nothing, unless the reference covers the node and no user's kernel has won it."""
    return (node and not node.pinned and operator_of(node)) or NO_TRAITS


def axes_along(node: Node) -> set[int] | None:
    """The axes of its first input that the node works along, if it says so and they are known."""
    axes, rank = traits_of(node).axes, node.input(0).rank
    with suppress(UnknownError, TypeError, ValueError):  # if they are invalid, running it says so
        return None if axes is None or rank is None else {axis_of(axis, rank) for axis in axes(node)}
    return None


def acts_on_last_axis(node: Node) -> bool:
    return axes_along(node) == {(node.inputs[0].rank or 0) - 1}


def latest(op: str) -> Operator:
    """The newest definition of one of ONNX's operators, or of ours."""
    return (definitions(OURS, op) or definitions("", op))[0]


def shape_of(value: Value) -> Shape:
    if value.shape is None:
        raise UnknownError
    return value.shape


def contents(given: Value | np.ndarray | list) -> list[Any]:
    """The elements of a small operand, be it an attribute, an array, a constant or a tensor of symbolic sizes."""
    if isinstance(given, Value):
        known = given.constant if given.constant is not None else given.symbolic
        if known is None:
            raise UnknownError
        given = known
    return np.ravel(given).tolist()


def operand(node: Node, name: str, index: int) -> Any:
    """What is an attribute in older opsets and an input in newer ones, as a rule gets it: None if it is left out."""
    return node.attributes.get(name, None if node.input(index) is ABSENT else node.inputs[index])


def axis_of(axis: int, rank: int) -> int:
    if not isinstance(axis, int | np.integer):
        raise UnknownError
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def axes_of(axes: Value | np.ndarray | list, rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in contents(axes)]
    if len(set(found)) < len(found):
        raise ValueError(f"axes {contents(axes)} name one axis twice")
    return found


def with_size(shape: Shape, axis: int, *sizes: Size) -> Shape:
    axis = axis_of(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def like_input(x: Value, *_: Any, **__: Any) -> Value:
    return Value(x.dtype, x.shape)


def all_float32(*values: Value) -> bool:
    return all(value.dtype == np.float32 and value.shape is not None for value in values)
