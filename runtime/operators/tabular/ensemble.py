"""Trees as the libraries that train them keep them: one by one, with how many rows reached each node."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from .forest import LEQ, MEMBER, Forest, Splits, Weights, build_forest, check_range
from .tree_attributes import unroll_sets


@dataclass
class Tree:
    """Each array has an entry for each node, the root first. A leaf's children are -1."""

    left: np.ndarray
    right: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    """A row goes left if its feature is at most this."""
    nan_left: np.ndarray
    values: np.ndarray
    """[nodes, targets], from `target` on."""
    covers: np.ndarray
    target: int = 0
    sets: dict[int, list[float]] = field(default_factory=dict)
    """By node, in place of its threshold: the values that go left."""

    def __post_init__(self) -> None:
        nodes, is_split = len(self.left), self.left >= 0
        arrays = self.right, self.features, self.thresholds, self.nan_left, self.values, self.covers
        if not nodes or any(len(each) != nodes for each in arrays):
            raise ValueError("a tree's lists differ in length")
        children = np.append(self.left[is_split], self.right[is_split])
        check_range("node", children, nodes)
        if np.bincount(np.append(children, 0)).max() > 1:
            raise ValueError("a node has two parents")

    @classmethod
    def constant(cls, value: float, target: int) -> Self:
        none = np.full(1, -1)
        return cls(none, none, none, np.zeros(1), np.zeros(1, bool), np.full((1, 1), value), np.ones(1), target)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Its result is the sum of its trees' leaves, in order."""

    trees: list[Tree]
    targets: int

    @property
    def expected(self) -> np.ndarray:
        """The mean result over the rows that it was trained on."""
        total = np.zeros(self.targets)
        for tree in self.trees:
            shares = (tree.left < 0) * tree.covers / tree.covers[0] if tree.covers[0] else (tree.left < 0)[:1]
            total[tree.target : tree.target + tree.values.shape[1]] += shares @ tree.values[: len(shares)]
        return total

    def attributes(self, dtype: Any) -> dict[str, Any]:
        """Of a Forest node."""
        return {"read": _Reader(self, np.dtype(dtype)), "targets": self.targets}


@dataclass(frozen=True)
class _Reader:
    ensemble: Ensemble
    dtype: np.dtype

    def __call__(self) -> Forest:
        if "_forest" not in vars(self):
            vars(self)["_forest"] = self._build()
        return vars(self)["_forest"]

    def _build(self) -> Forest:
        trees = self.ensemble.trees
        starts = np.cumsum([0, *(len(tree.left) for tree in trees)])

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        is_leaf, shifts = joined("left") < 0, np.repeat(starts[:-1], np.diff(starts))
        sets = {
            at + start: tree.sets[at] for tree, start in zip(trees, starts, strict=False) for at in sorted(tree.sets)
        }
        members = np.array([each for own in sets.values() for each in (*own, np.nan)], self.dtype)
        at, first_leaf = np.flatnonzero(~is_leaf), np.count_nonzero(~is_leaf) + len(members) - len(sets)
        numbers = np.where(is_leaf, first_leaf + np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
        tests = joined("features")[at].astype(np.int64), joined("thresholds")[at].astype(self.dtype)
        children = (numbers[(joined(side) + shifts)[at]] for side in ("left", "right"))
        splits = Splits(np.where(np.isin(at, list(sets)), MEMBER, LEQ), *tests, joined("nan_left")[at], *children)

        values = [tree.values[tree.left < 0] for tree in trees]
        targets = [
            np.tile(tree.target + np.arange(own.shape[1]), len(own)) for tree, own in zip(trees, values, strict=True)
        ]
        spans = np.repeat([own.shape[1] for own in values], list(map(len, values)))
        flat = np.concatenate([own.ravel() for own in values]).astype(self.dtype)
        weights = Weights(np.repeat(np.arange(len(spans)), spans), np.concatenate(targets), flat)
        roots = numbers[starts[:-1]]
        return build_forest(unroll_sets(splits, members), weights, roots, len(spans), self.ensemble.targets, "SUM")


def before_rounding(thresholds: np.ndarray) -> np.ndarray:
    """For a library that rounds features to float32: the largest float64 that each threshold would then let pass."""
    with np.errstate(over="ignore", invalid="ignore"):
        low = thresholds.astype(np.float32)
        low = np.where(low > thresholds, np.nextafter(low, np.float32(-np.inf)), low)
        middle = (low.astype(np.float64) + np.nextafter(low, np.float32(np.inf))) / 2
        return np.where(middle.astype(np.float32) > low, np.nextafter(middle, -np.inf), middle)
