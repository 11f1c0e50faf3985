"""A whole chain of elementwise operators in one sweep over memory."""

from collections.abc import Iterator

from .....execute import TUNED, Call, Target, register
from .....ir import Node, Shape
from .....operators import Formula, shape_of
from ...jit import Expr, Function, Index, Pointer
from ..tuned import NodeFunction, TunedKernel
from .lanewise import LANEWISE, evaluate, is_lanewise


@register("Elementwise", *LANEWISE)
class FusedElementwise(TunedKernel):
    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED if node.op == "Elementwise" or is_lanewise(node) else 0

    # for each position on the outer axes:
    #     for each vector along the last axis:
    #         out[...] = formula(each input's vector, or its one element where it is broadcast)
    def emit(self, f: NodeFunction, node: Node) -> None:
        formula, inputs = (node.attributes["formula"], node.inputs) if node.op == "Elementwise" else Formula.of([node])
        self.read = [node.inputs.index(value) for value in inputs]
        self.keeps_images_apart = all(x.varies or x.rank != 4 or shape_of(x)[0] == 1 for x in inputs)
        self.rank = max(node.output.rank or 0, 1)
        axes = [(f.size(), [f.size() for _ in range(len(inputs) + 1)]) for _ in range(self.rank)]
        width, (*steps, _) = axes[-1]
        for *rows, out in _positions(f, [*map(f.input, inputs), *f.outputs], axes[:-1]):
            for i, mask in f.vectors(width):
                vectors = [load_or_splat(f, row, step, i, mask) for row, step in zip(rows, steps, strict=True)]
                out.store(i, evaluate(f, formula, vectors), mask)

    def sizes(self, call: Call, *shapes: Shape) -> list[int]:
        axes = _merged_axes([*(shapes[at] for at in self.read), shape_of(call.output_types[0])])
        padding = [(1, [0] * (len(self.read) + 1))] * (self.rank - len(axes))
        return [number for size, strides in padding + axes for number in (size, *strides)]


def _positions(f: Function, pointers: list[Pointer], axes: list[tuple[Expr, list[Expr]]]) -> Iterator[list[Pointer]]:
    if not axes:
        yield pointers
        return
    size, strides = axes[0]
    for i in f.range(0, size):
        yield from _positions(f, [p + i * stride for p, stride in zip(pointers, strides, strict=True)], axes[1:])


def load_or_splat(f: Function, row: Pointer, step: Expr, i: Index, mask: Expr | None) -> Expr:
    vector = f.variable(f.literal(0, f.floats.of(row.dtype)))
    with f.when(step == 0):
        vector.set(row[0])
    with f.when(step != 0):
        vector.set(row.load(i, mask))
    return vector.value


def _merged_axes(shapes: list[Shape]) -> list[tuple[int, list[int]]]:
    """The size of each axis of the last shape, with each operand's stride. Axes that broadcast alike become one."""
    axes: list[tuple[int, list[int]]] = []
    spans = [1] * len(shapes)
    for back, size in enumerate(reversed(shapes[-1]), 1):
        if size == 1:
            continue
        own = [shape[-back] if back <= len(shape) else 1 for shape in shapes]
        strides = [span * (each != 1) for span, each in zip(spans, own, strict=True)]
        if axes and strides == [stride * axes[0][0] for stride in axes[0][1]]:
            axes[0] = axes[0][0] * size, axes[0][1]
        else:
            axes.insert(0, (size, strides))
        spans = [span * each for span, each in zip(spans, own, strict=True)]
    return axes
