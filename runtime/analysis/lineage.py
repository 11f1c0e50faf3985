"""What a graph does with each feature: whether it can be missing, and which categories it knows.

Each tensor that holds features is shadowed by an array with the number of the feature at each position
of a row. Operators that only move values move these numbers too.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..ir import Feature, Graph, Node, Value
from ..operators import traits_of
from ..operators.tensors.indexing import slices

OTHER = -1
"""In a shadow: not a feature."""
GAP = -2
"""In a shadow: any number of other values, so that positions mean nothing."""


def trace_features(graph: Graph, widths: Mapping[str, int]) -> dict[str, list[Feature]]:
    """For the inputs in `widths`, each with that many values a row."""
    tracer, features = _Tracer(), {}
    for name, width in widths.items():
        features[name] = [Feature() for _ in range(width)]
        tracer.shadows[name] = _Shadow(np.arange(width) + len(tracer.features))
        tracer.features += features[name]
    for node in graph.nodes:
        if any(value.name in tracer.shadows for value in node.inputs):
            tracer.visit(node)
    for number, markers in tracer.markers.items():
        if len(markers) == 1 and (number in tracer.tested or number not in tracer.exposed):
            [tracer.features[number].missing] = markers.values()
    return features


@dataclass
class _Shadow:
    """The features in a tensor, as they came in. The other fields say what may since have happened to them."""

    features: np.ndarray
    scaled: set[int] = field(default_factory=set)
    imputed: set[int] = field(default_factory=set)

    def numbers(self) -> set[int]:
        return set(self.features.tolist()) - {OTHER, GAP}


class _Tracer:
    def __init__(self) -> None:
        self.features: list[Feature] = []
        self.shadows: dict[str, _Shadow] = {}
        self.markers: dict[int, dict[str, Any]] = defaultdict(dict)  # keyed by repr, as NaN is not equal to itself
        self.tested: set[int] = set()  # by IsNaN, so the graph has its own plan for them
        self.exposed: set[int] = set()  # to an operator that would take a missing value for a number

    def visit(self, node: Node) -> None:
        shadows = [self.shadows[v.name] for v in node.inputs if v.name in self.shadows]
        numbers = set().union(*(shadow.numbers() for shadow in shadows))
        scaled = numbers & set().union(*(shadow.scaled for shadow in shadows))
        imputed = numbers.difference(*(shadow.numbers() - shadow.imputed for shadow in shadows))
        marker, traits = _marker(node), traits_of(node)
        if marker is not None:
            # Arithmetic changes any marker but NaN.
            lost = scaled if marker == marker else set()
            self.exposed |= lost - imputed
            for number in numbers - imputed - lost:
                self.markers[number][repr(marker)] = marker
        if categories := _categories(node):
            for number in numbers - scaled:
                self.features[number].categories += categories
                self.features[number].strict |= node.attributes.get("zeros") == 0
        if node.op == "IsNaN":
            self.tested |= numbers
        elif (moved := self._moved(node)) is not None:
            if traits.passes_nan:
                scaled = numbers
            elif node.op == "Imputer" or _is_imputing_where(node):
                imputed = numbers
            elif traits.casts and _kind(node.outputs[0]) not in ("f", _kind(node.inputs[0])):
                self.exposed |= numbers - imputed
            for value, features in zip(node.outputs, moved, strict=False):
                self.shadows[value.name] = _Shadow(features, scaled, imputed)
        elif marker is None and not traits.reads_shape:
            self.exposed |= numbers - imputed

    def _moved(self, node: Node) -> list[np.ndarray] | None:
        """The shadows of the outputs, for an operator that leaves each feature in a place of its own."""
        shadows = [self._features_of(value) for value in node.inputs]
        constants = [value.constant for value in node.inputs if value.constant is not None]
        along_row = node.attributes.get("axis") in (1, -1) and len(node.inputs[0].shape or "NK") == 2
        first, traits = shadows[0], traits_of(node)
        if traits.joins and along_row:
            return [np.concatenate(shadows)]
        if _is_imputing_where(node):
            return [shadows[2]]
        if node.inputs[0].name not in self.shadows:
            return None
        if traits.view or traits.casts or node.op == "Imputer" or (traits.passes_nan and len(node.inputs) == 1):
            return [first]
        if len(constants) != len(node.inputs) - 1 or GAP in first:
            return None
        if traits.passes_nan and all(constant.size in (1, len(first)) for constant in constants):
            return [first]
        if node.op == "ArrayFeatureExtractor" or (node.op == "Gather" and along_row):
            return [first.take(constants[0].ravel(), mode="wrap")]
        if node.op == "Slice" and node.ints("axes", 3) in ([1], [-1]) and _width(node.inputs[0]):
            return [first[slices(2, *node.inputs[1:], **node.attributes)[1]]]
        if node.op == "Split" and along_row:
            lengths = node.ints("split", 1)
            return np.array_split(first, np.cumsum(lengths)[:-1] if lengths else len(node.outputs))
        return None

    def _features_of(self, value: Value) -> np.ndarray:
        if value.name in self.shadows:
            return self.shadows[value.name].features
        width = _width(value)
        return np.array([GAP]) if width is None else np.full(width, OTHER)


def _width(value: Value) -> int | None:
    return value.shape[1] if value.shape and len(value.shape) == 2 and isinstance(value.shape[1], int) else None


def _kind(value: Value) -> str | None:
    return None if value.dtype is None else value.dtype.kind


def _marker(node: Node) -> Any:
    """The value that this operator takes to mean missing."""
    if traits_of(node).routes_nan or node.op == "IsNaN":
        return np.nan
    if node.op == "Imputer":
        key = "replaced_value_int64" if "imputed_value_int64s" in node.attributes else "replaced_value_float"
        return node.attributes.get(key, 0)
    return node.attributes["keys_strings"][0] if _is_missing_test(node) else None


def _is_missing_test(node: Node | None) -> bool:
    """skl2onnx imputes strings as Where(Cast(LabelEncoder(x, {marker: 1})), fill, x)."""
    if node is None or node.op != "LabelEncoder" or len(node.attributes.get("keys_strings", ())) != 1:
        return False
    casts = [user for user in node.outputs[0].consumers if user.op == "Cast"]
    return any(user.op == "Where" for cast in casts for user in cast.outputs[0].consumers)


def _is_imputing_where(node: Node) -> bool:
    cast = node.inputs[0].producer if node.op == "Where" else None
    return cast is not None and cast.op == "Cast" and _is_missing_test(cast.inputs[0].producer)


def _categories(node: Node) -> list[Any]:
    if not traits_of(node).encodes or _is_missing_test(node):
        return []
    suffixes = ("strings",) if _kind(node.inputs[0]) == "O" else ("int64s", "floats")
    names = [f"{prefix}_{suffix}" for prefix in ("cats", "keys") for suffix in suffixes]
    return [each for name in names for each in np.asarray(node.attributes.get(name, []), object).tolist()]
