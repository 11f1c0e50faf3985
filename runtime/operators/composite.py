"""Operators that are defined by simpler ones. One definition gives the reference, the shape rule and the rewrite."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from ..ir import CODES, Node, Value
from .define import ML, F, latest, reference

Apply = Callable[..., Any]
"""`op(name, *inputs, **attributes)` applies an operator: to arrays, to their types, or to the values of a graph."""

Tensor = Any
"""An array or a Value, of which a definition may read only `dtype` and `shape`."""


def composite(name: str, *, domain: str = ML, expands: bool = True, **options: Any) -> Callable[[F], F]:
    """Define an operator by a function of `op` and its inputs. If it `expands`, no back end sees it."""
    when = options.pop("when", None)

    def covers(node: Node) -> bool:
        return not (expands and any(value.shape is None for value in node.inputs)) and (when is None or when(node))

    def define(definition: F) -> F:
        compute, rule = wraps(definition)(partial(definition, _on_arrays)), partial(definition, _on_types)
        reference(name, rule, domain=domain, when=covers, expansion=definition if expands else None, **options)(compute)
        return definition

    return define


def _on_arrays(name: str, /, *inputs: Any, **attributes: Any) -> np.ndarray:
    return latest(name).run([np.asarray(x) for x in inputs], attributes)[0]


def _on_types(name: str, /, *inputs: Any, **attributes: Any) -> Value:
    return latest(name).infer([x if isinstance(x, Value) else Value.of(np.asarray(x)) for x in inputs], attributes)[0]


def cast(op: Apply, x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else op("Cast", x, to=CODES[np.dtype(dtype)])


def as_rows(op: Apply, x: Tensor) -> Tensor:
    """To these operators, a vector is one row."""
    if len(x.shape) not in (1, 2):
        raise ValueError(f"it takes a row or a matrix of rows, not a tensor of rank {len(x.shape)}")
    return x if len(x.shape) == 2 else op("Unsqueeze", x, [0])
