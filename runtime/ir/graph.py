"""The graph that importers build, rewrites change and kernels are chosen for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .constants import ConstantBudget
from .dims import Shape, show
from .facts import Facts

LATEST_OPSET = 23
DTYPES = {
    code: np.dtype(name)
    for code, name in enumerate("- f4 u1 i1 u2 i2 i4 i8 - ? f2 f8 u4 u8".split())  # noqa: SIM905
    if name != "-"
}
"""By ONNX's numbers for the types that NumPy has."""
CODES = {dtype: code for code, dtype in DTYPES.items()}
FLOAT, FLOAT16 = CODES[np.dtype(np.float32)], CODES[np.dtype(np.float16)]


@dataclass(frozen=True)
class Quantization:
    """An integer q stands for `(q - zero_point) * scale`.

    `rounding` says how a real number becomes one. "half_even" is ONNX's rule: round, add the zero point, and clamp to
    the whole type. "half_away" is Tengine's: add the zero point, round, and keep int8 within -127..127.
    """

    scale: float
    zero_point: int = 0
    rounding: Literal["half_even", "half_away"] = "half_even"


@dataclass(eq=False)
class Value:
    """What is known of a tensor before it is computed. `dtype` is None for a sequence or a map, or when unknown."""

    dtype: np.dtype | None = None
    shape: Shape | None = None
    constant: np.ndarray | None = None
    name: str = ""
    symbolic: np.ndarray | None = None
    """The contents of a tensor of sizes, as ints and Dims."""
    quantization: Quantization | None = None
    onnx_type: bytes | None = None
    """The serialized type of a value that is not a tensor."""
    kept: bool = False
    producer: Node | None = None
    consumers: list[Node] = field(default_factory=list)

    @staticmethod
    def of(array: np.ndarray, name: str = "") -> Value:
        return Value(array.dtype, array.shape, array, name)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def varies(self) -> bool:
        """Whether it is neither a constant nor left out."""
        return self.constant is None and self is not ABSENT

    @property
    def scalar(self) -> Any:
        """The only element of a constant, or None."""
        return self.constant.item() if self.constant is not None and self.constant.size == 1 else None

    @property
    def is_private(self) -> bool:
        """Whether one node alone reads it, so that fusing it into that node saves work."""
        return not self.kept and len(set(self.consumers)) == 1

    def made_by(self, *ops: str) -> Node | None:
        """The producer, if it is one of these operators and open to rewriting."""
        node = self.producer
        return node if node and node.op in ops and not node.pinned else None

    def __repr__(self) -> str:
        return f"{self.name}: {'string' if self.dtype == np.object_ else self.dtype or '?'}{show(self.shape)}"


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[Value]
    """An optional input that was left out is `ABSENT`."""
    outputs: list[Value]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""
    opset: int = LATEST_OPSET
    captured: tuple[str, ...] = ()
    """The names by which the node's subgraphs read its last inputs."""
    pinned: bool = False
    """A user's kernel has won this node, so rewrites leave it alone."""
    delegable: bool = True
    """False where ONNX Runtime is known to get it wrong."""
    precision: str = "float32"
    """What its kernel may multiply in."""

    def __post_init__(self) -> None:
        for value in self.inputs:
            if value is not ABSENT:
                value.consumers.append(self)
        for value in self.outputs:
            value.producer = self

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def input(self, index: int) -> Value:
        return self.inputs[index] if index < len(self.inputs) else ABSENT

    def ints(self, name: str, index: int) -> list[int] | None:
        """A list that is an attribute in older opsets and an input in newer ones, if it is given and constant."""
        given = self.attributes.get(name, self.input(index).constant)
        return None if given is None else np.ravel(given).tolist()

    def __repr__(self) -> str:
        return f"node {self.name!r} ({self.op})"


ABSENT = Value()


@dataclass(eq=False)
class Graph:
    """Nodes belong to the graph for as long as an output depends on them."""

    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    values: dict[str, Value] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    corrections: dict[str, str] = field(default_factory=dict)
    """Where its results differ from those that version 0.1 gave: a short name, and the reason."""
    budget: ConstantBudget = field(default_factory=ConstantBudget)
    facts: Facts = field(default_factory=Facts)

    @property
    def nodes(self) -> list[Node]:
        """Each node after those that it reads."""
        order: dict[Node, None] = {}
        stack = [(node, False) for node in _producers(self.outputs)]
        while stack:
            node, ready = stack.pop()
            if ready:
                order[node] = None
            elif node not in order:
                stack += [(node, True), *((producer, False) for producer in _producers(node.inputs))]
        return list(order)

    @property
    def all_nodes(self) -> list[Node]:
        """With those that no output needs, whose tensors can still be asked for by name."""
        return Graph(outputs=list(self.values.values())).nodes

    def value(self, name: str) -> Value:
        return self.values[name]

    def add(self, value: Value, name: str) -> Value:
        """Give the value this name, or a numbered one when it is taken."""
        value.name = name
        while value.name in self.values:
            value.name = f"{value.name}_{len(self.values)}"
        self.values[value.name] = value
        return value

    def replace(self, old: Value, new: Value) -> None:
        """Make every reader of `old` read `new`."""
        for node in old.consumers:
            node.inputs = [new if value is old else value for value in node.inputs]
        new.consumers += old.consumers
        new.kept |= old.kept
        old.consumers, old.kept = [], False
        self.outputs = [new if value is old else value for value in self.outputs]
        self.discard(old)

    def redefine(self, value: Value, made: Value) -> None:
        """Let the node that was just built for `made` compute `value`, which keeps its name and its readers."""
        value.producer, value.constant = made.producer, made.constant
        value.dtype, value.shape = made.dtype or value.dtype, made.shape
        del self.values[made.name]
        if made.producer:
            made.producer.outputs = [value]

    def discard(self, value: Value) -> None:
        """If nothing reads the value, stop counting the nodes behind it as readers."""
        stack = [value]
        while stack:
            node = stack.pop().producer
            if node and not any(output.consumers or output.kept or output in self.outputs for output in node.outputs):
                inputs, node.inputs = node.inputs, []
                for source in inputs:
                    if source is not ABSENT:
                        source.consumers.remove(node)
                        stack.append(source)

    def copy(self) -> Graph:
        """A copy of the inputs and of all that the outputs need. It shares the constants' memory."""
        twins = {ABSENT: ABSENT}

        def twin(values: Iterable[Value]) -> list[Value]:
            for value in values:
                if value not in twins:
                    twins[value] = replace(value, kept=False, producer=None, consumers=[])
            return [twins[value] for value in values]

        for node in self.nodes:
            replace(node, inputs=twin(node.inputs), outputs=twin(node.outputs))
        inputs, outputs = twin(self.inputs), twin(self.outputs)
        for value in outputs:
            value.kept = True
        values = {value.name: value for value in twins.values()}
        return Graph(inputs, outputs, values, self.files, dict(self.corrections))

    def __str__(self) -> str:
        lines = [f"input {value}" for value in self.inputs]
        for node in self.nodes:
            inputs = ", ".join(value.name or "-" for value in node.inputs)
            lines.append(f"{', '.join(map(str, node.outputs))} = {node.op}({inputs})")
        return "\n".join([*lines, *(f"output {value}" for value in self.outputs)])


def _producers(values: list[Value]) -> list[Node]:
    return [value.producer for value in reversed(values) if value.producer]
