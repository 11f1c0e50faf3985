"""TreeSHAP with a row in each lane. All rows take the same walk, and a row only chooses among an edge's constants."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .....execute import Call, Target, register
from .....ir import Node, Shape
from .....operators.tabular.shap import EDGE, quadrature, walk_of
from ...jit import Expr, Function, Index, Pointer, Type, fma, minimum, where
from ..tuned import NodeFunction, TunedKernel, reserve
from .forest import counted

FIELDS = EDGE.itemsize // 8
VECTORS = 4
"""Of rows, in a tile. They share the work on each edge's constants."""
INVERSE, PASSED, FAILED, PASSED_GAIN, FAILED_GAIN, CONSTANTS = range(6)
"""For each level and point: 1 over the factor of a row that has passed; then what the product is multiplied by, and
what the feature gains, if the row passes this edge too and if it fails here first."""


class Memory(NamedTuple):
    """Level 0 stands for the root, and for a feature that has not been tested."""

    features: Pointer
    results: Pointer
    passed: Pointer
    """[level, row]: whether the row passes all of the path's tests of that level's feature."""
    products: Pointer
    totals: Pointer
    """[level, point, row], like the products: over the leaves below."""
    constants: Pointer
    shares: Pointer
    path: Pointer
    """The edge of each level."""


@register("TreeShap")
class WalkedShap(TunedKernel):
    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.keywords = self.keywords | {"ensemble": replace(node.attributes["ensemble"], trees=[])}

    # for each tile of rows:
    #     for each edge, depth first:
    #         work out its constants for each point, and choose among them for each row, to extend the product
    #         after a leaf, for each edge that ends with it: credit its feature, and add its total to its parent's
    def emit(self, f: NodeFunction, node: Node) -> None:
        given, x = node.attributes, f.input(node.inputs[0])
        edges, members = walk_of(given["ensemble"], given["credits"], given["width"])
        self.width, self.rows = len(given["credits"]), VECTORS * f.lanes
        if (edges["feature"] >= self.width).any():
            raise ValueError("a split reads a feature that a row lacks")
        self.points, levels = int(edges["points"].max(initial=1)), int(edges["level"].max(initial=0)) + 1
        results, tile = given["ensemble"].targets * given["width"], levels * self.points * self.rows
        sizes = [self.width * self.rows, results * self.rows, levels * self.rows, tile, tile]
        starts = np.cumsum([0, *sizes, levels * self.points * CONSTANTS, levels, levels]).tolist()
        *floats, path = (f.workspace.view(np.float64) + start for start in starts[:-1])
        self.floats, m = 2 * starts[-1], Memory(*floats, path.view(np.int64))  # pyright: ignore[reportCallIssue]
        rules = np.zeros((self.points + 1, self.points, 3))
        for count in range(1, self.points + 1):
            t, weights = quadrature(count)
            rules[count, :count] = np.stack([t, weights, 1 / (1 - t)], axis=1)
        table, count = counted(f, edges.view(np.int64).reshape(len(edges), FIELDS), np.int64)
        walk = _Walk(f, m, self.points, table, f.constant(members), f.constant(rules))

        for first, rows in f.blocks(f.size(), self.rows):
            for row in f.range(0, self.rows):
                for j in f.range(0, self.width):
                    m.features[j * self.rows + row] = x[(first + minimum(row, rows - 1)) * self.width + j].to(
                        np.float64
                    )
            walk.begin(results)
            for edge in f.range(0, count):
                walk.down(edge)
                level = walk.field(edge, "level")
                for step in f.range(0, walk.field(edge, "returns")):
                    walk.up(level - step)
            for row in f.range(0, rows):
                for j in f.range(0, results):
                    f.outputs[0][(first + row) * results + j] = m.results[j * self.rows + row]

    def sizes(self, call: Call, x: Shape) -> list[int]:
        if x[1] != self.width:
            raise ValueError(f"a row should have {self.width} features")
        reserve(call, self.floats)
        return [x[0]]


class _Walk:
    def __init__(self, f: Function, m: Memory, points: int, table: Pointer, members: Pointer, rules: Pointer) -> None:
        self.f, self.m, self.points, self.table, self.members, self.rules = f, m, points, table, members, rules
        self.rows, self.kind = VECTORS * f.lanes, Type(np.dtype(np.float64), f.lanes)

    def field(self, edge: Expr, name: str) -> Expr:
        return (self.table + edge * FIELDS).view(EDGE[name])[(EDGE.names or ()).index(name)]

    def _vectors(self, memory: Pointer, level: Index, row: Index) -> Pointer:
        return memory + level * (self.points * self.rows) + row

    def _constants(self, level: Index, point: Index) -> Pointer:
        return self.m.constants + (level * self.points + point) * CONSTANTS

    def _passed(self, level: Index, row: Index) -> Expr:
        return self.m.passed.load(level * self.rows + row) != 0.0

    def begin(self, results: int) -> None:
        f, m = self.f, self.m
        for memory, count, value in [
            (m.results, results, 0),
            (m.passed, 1, 1),
            (m.products, self.points, 1),
            (m.totals, self.points, 0),
        ]:
            for at in f.range(0, count * self.rows, f.lanes):
                memory.store(at, f.literal(value, self.kind))
        m.shares[0] = 1.0
        for point in f.range(0, self.points):
            self._constants(0, point)[INVERSE] = 1.0

    def down(self, edge: Expr) -> None:
        f, m = self.f, self.m
        level, before, points, share, value = (
            self.field(edge, name) for name in ("level", "before", "points", "share", "value")
        )
        z0 = m.shares[before]
        z = m.shares[level] = z0 * share
        m.path[level] = edge
        for point in f.range(0, points):
            rule, own = self.rules + (points * self.points + point) * 3, self._constants(level, point)
            t, weight, old = rule[0], rule[1], self._constants(before, point)[INVERSE]
            factor, earlier = fma(1.0 - z, t, z), (1.0 - z0) * old
            own[INVERSE] = inverse = 1.0 / factor
            own[PASSED], own[FAILED] = factor * old, z * (1.0 - t) * old
            own[PASSED_GAIN], own[FAILED_GAIN] = weight * ((1.0 - z) * inverse - earlier), -weight * (rule[2] + earlier)
        for row in f.range(0, self.rows, f.lanes):
            had_passed = self._passed(before, row)
            passes = had_passed & self._takes(edge, m.features.load(self.field(edge, "feature") * self.rows + row))
            m.passed.store(level * self.rows + row, where(passes, f.literal(1, self.kind), 0.0))
            for point in f.range(0, points):
                own, at = self._constants(level, point), point * self.rows + row
                ratio = where(passes, own[PASSED], where(had_passed, own[FAILED], share))
                product = self._vectors(m.products, level - 1, at).load(0) * ratio
                self._vectors(m.products, level, at).store(0, product)
                self._vectors(m.totals, level, at).store(0, product * value)

    def _takes(self, edge: Expr, x: Expr) -> Expr:
        f, start = self.f, self.field(edge, "set_start")
        goes_left = f.variable((x <= self.field(edge, "threshold")) & (start < 0))
        for at in f.range(start, self.field(edge, "set_stop")):
            goes_left.set(goes_left.value | (x == self.members[at]))
        return where(x != x, self.field(edge, "nan_left") != 0, goes_left.value) ^ (self.field(edge, "is_left") == 0)

    def up(self, level: Expr) -> None:
        f, m = self.f, self.m
        edge = m.path[level]
        before, points, credit = (self.field(edge, name) for name in ("before", "points", "credit"))
        for row in f.range(0, self.rows, f.lanes):
            passes, gained = self._passed(level, row), f.variable(f.literal(0, self.kind))
            for point in f.range(0, points):
                own, at = self._constants(level, point), point * self.rows + row
                total, parent = self._vectors(m.totals, level, at).load(0), self._vectors(m.totals, level - 1, at)
                gained.set(fma(total, where(passes, own[PASSED_GAIN], own[FAILED_GAIN]), gained.value))
                parent.store(0, parent.load(0) + total)
            result = m.results + credit * self.rows + row
            result.store(0, result.load(0) + where(self._passed(before, row), gained.value, 0.0))
