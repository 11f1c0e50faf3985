"""The one form that every tree ensemble takes before a kernel sees it. Nothing here runs Python for each node.

A feature is read as a key: an integer that orders as the float does. A column is a feature, with the key that its NaN
gets, so a missing value takes its route like any other. Each split is then `key > threshold` or `key == threshold`,
and sends the row right if that holds. Nodes may be shared, by splits and by trees.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF = range(8)
AGGREGATES = {"SUM": (np.add, -0.0), "MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}
"""Each with the value that changes nothing. It stands where there is no weight."""


def keys_of(x: np.ndarray, nan_keys: Any) -> np.ndarray:
    bits = (x + 0).view(f"i{x.itemsize}")  # adding 0 turns -0.0 into 0.0
    return np.where(np.isnan(x), nan_keys, np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits))


@dataclass(frozen=True)
class Splits:
    """As ONNX has them, but with no MEMBER. A child is the number of a split or, counting on from those, of a leaf."""

    modes: np.ndarray
    features: np.ndarray
    values: np.ndarray
    missing_is_true: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray


@dataclass(frozen=True)
class Weights:
    leaves: np.ndarray
    targets: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Forest:
    features: np.ndarray
    """Of each column."""
    nan_keys: np.ndarray
    columns: np.ndarray
    """Of each split."""
    thresholds: np.ndarray
    is_equality: np.ndarray
    children: np.ndarray
    """[splits, 2]: left and right."""
    levels: list[np.ndarray]
    """The splits, each in a later level than its parents."""
    roots: np.ndarray
    leaves: np.ndarray
    """[leaves, span]: a weight for every target or, if each tree serves one target only, for that one."""
    first_targets: np.ndarray
    """Of each tree."""
    targets: int
    aggregate: str

    @property
    def splits(self) -> int:
        return len(self.children)

    @property
    def span(self) -> int:
        return self.leaves.shape[1]

    @property
    def width(self) -> int:
        """The fewest features that a row may have."""
        return int(self.features.max(initial=-1)) + 1

    @cached_property
    def has_equalities(self) -> bool:
        return bool(self.is_equality.any())

    @cached_property
    def is_chained(self) -> np.ndarray:
        """Whether a split shares its right child with its left child: that is how `x in set` is spelled."""
        rights = np.append(self.children[:, 1], np.full(len(self.leaves), -1))
        return rights[self.children[:, 0]] == self.children[:, 1]

    @cached_property
    def sizes(self) -> np.ndarray:
        """[3, nodes]: the leaves, the tests and the depth of the tree under each node, were no node shared."""
        sizes = np.zeros((3, self.splits + len(self.leaves)))
        leaves, tests, depth = sizes
        leaves[:] = 1
        for level in reversed(self.levels):
            (left, right), is_new = self.children[level].T, ~self.is_chained[level]
            leaves[level] = np.minimum(leaves[left] + leaves[right] * is_new, 2.0**53)
            tests[level] = np.minimum(tests[left] + tests[right] * is_new + 1, 2.0**53)
            depth[level] = np.maximum(depth[left], depth[right]) + 1
        return sizes


def build_forest(
    splits: Splits, weights: Weights, roots: np.ndarray, leaves: int, targets: int, aggregate: str
) -> Forest:
    check_range("feature", splits.features, 2**31)
    check_range("target", weights.targets, targets)
    modes, limits = splits.modes, np.iinfo(f"i{splits.values.itemsize}")
    is_equality, right_is_true = (modes == EQ) | (modes == NEQ), (modes == GTE) | (modes == GT) | (modes == EQ)
    # No number compares with a threshold that is NaN.
    thresholds = keys_of(splits.values, limits.max - 1) - ((modes == LT) | (modes == GTE))
    thresholds[np.isnan(splits.values) & (modes <= LT)] = limits.min
    missing_goes_right = splits.missing_is_true == right_is_true
    nan_keys = np.where(missing_goes_right, np.where(is_equality, thresholds, limits.max), limits.min)
    pairs = np.unique(nan_keys, return_inverse=True)[1] << 31 | splits.features  # each as one number, to sort
    _, firsts, columns = np.unique(pairs, return_index=True, return_inverse=True)
    children = np.stack([splits.if_true, splits.if_false], axis=1)
    children[right_is_true] = children[right_is_true, ::-1]

    levels = _levels(children)
    lowest, highest = (bound[roots] for bound in _target_bounds(weights, children, levels, leaves, targets))
    span = 1 if (lowest >= highest).all() else targets
    combine, nothing = AGGREGATES[aggregate]
    table = np.full((leaves, span), nothing, weights.values.dtype)
    combine.at(table.ravel(), weights.leaves * span + weights.targets % span, weights.values + 0)
    tests = splits.features[firsts], nan_keys[firsts], columns, thresholds, is_equality
    return Forest(*tests, children, levels, roots, table, lowest * (span == 1), targets, aggregate)


def check_range(kind: str, numbers: np.ndarray, limit: Any) -> None:
    if len(wrong := numbers[(numbers < 0) | (numbers >= limit)]):
        raise ValueError(f"{kind} {wrong[0]} is out of range")


def _levels(children: np.ndarray) -> list[np.ndarray]:
    parents = np.bincount(children.ravel(), minlength=len(children))[: len(children)]
    level, levels = np.flatnonzero(parents == 0), []
    while len(level):
        levels.append(level)
        below = children[level].ravel()
        below, counts = np.unique(below[below < len(children)], return_counts=True)
        parents[below] -= counts
        level = below[parents[below] == 0]
    if parents.any():
        raise ValueError("a tree has a cycle")
    return levels


def _target_bounds(
    weights: Weights, children: np.ndarray, levels: list[np.ndarray], leaves: int, targets: int
) -> Iterator[np.ndarray]:
    """The lowest target with a weight under each node, and then the highest."""
    for pick, nothing in ((np.minimum, targets - 1), (np.maximum, 0)):
        bound = np.full(len(children) + leaves, nothing)
        pick.at(bound, len(children) + weights.leaves, weights.targets)
        for level in reversed(levels):
            bound[level] = pick(*bound[children[level].T])
        yield bound
