"""A chain of elementwise operators, as one value that a kernel can evaluate in registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import ABSENT, Node, Value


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
