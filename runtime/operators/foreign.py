"""A whole model that its own library runs, as one node."""

from collections.abc import Sequence
from typing import Any

from ..ir import Dim, Program, Value
from .define import ANY, OURS, reference, shape_of


def _like(x: Value, *_: Value, like: Sequence[Value], **__: Any) -> list[Value]:
    """Only running it tells a size that is open, but for the number of rows."""

    def shape(y: Value) -> Any:
        return y.shape and (shape_of(x)[0], *(size if isinstance(size, int) else Dim.unknown() for size in y.shape[1:]))

    return [Value(y.dtype, shape(y)) for y in like]


@reference("Foreign", _like, domain=OURS, types=ANY, outputs=None, folds=False)
def foreign(*inputs: Any, program: Program, like: Sequence[Value], outputs: int) -> list[Any]:
    return list(program.open(1)(*inputs))
