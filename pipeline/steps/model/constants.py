"""Inputs of a model that the job file gives a value, the same for every row."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ....runtime import Graph, GraphBuilder, Value, sizes
from ...errors import SpecError
from ...keys import Unquoted

WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
WORDS |= {f"{sign}.{name}": float(sign + name) for sign in ("", "+", "-") for name in ("inf", "nan")}


def fix_constants(graph: Graph, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns them with unquoted words as numbers, unless the input takes text."""
    constants = {name: each if graph.value(name).dtype == object else _as_numbers(each) for name, each in given.items()}
    fixed = [value for value in graph.inputs if value.name in constants]
    graph.inputs = [value for value in graph.inputs if value not in fixed]
    if fixed and not graph.inputs:
        raise SpecError("model.constants gives every input of the model, so the rows would feed nothing.")
    for value in fixed:
        graph.replace(value, _filled(graph, value, _as_array(value, constants[value.name])))
    return constants


def _as_array(value: Value, given: Any) -> np.ndarray:
    try:
        found = np.array(given)
        with np.errstate(all="raise", under="ignore"):
            array = found.astype(value.dtype)
        kinds = "U" if array.dtype.kind == "O" else "biuf"
        fits = found.dtype.kind in kinds and (array.dtype.kind == "f" or np.array_equal(array, found))
    except (ValueError, TypeError, ArithmeticError):
        fits, array = False, np.empty(0)
    shape = sizes(value)
    if shape is not None and array.ndim:
        fits &= len(shape) == array.ndim and all(size in (None, n) for size, n in zip(shape, array.shape, strict=True))
    if not fits or value.dtype is None:
        raise SpecError(f"model.constants.{value.name} does not fit the model's input, which is {value}.")
    return array


def _filled(graph: Graph, value: Value, array: np.ndarray) -> Value:
    """A single number fills the input. An axis of no fixed size follows its namesake in another input, or the rows."""
    build = GraphBuilder(graph)
    if array.ndim or not value.shape:
        return build.constant(array)
    axes = {size: (other, axis) for other in graph.inputs for axis, size in enumerate(other.shape or ())}

    def size_of(size: Any) -> Any:
        if isinstance(size, int):
            return [size]
        other, axis = axes.get(size, (graph.inputs[0], 0))
        return build.op("Gather", build.op("Shape", other), [axis])

    return build.op("Expand", array, build.op("Concat", *map(size_of, value.shape), axis=0))


def _as_numbers(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_numbers(each) for each in value]
    if not isinstance(value, Unquoted):
        return value
    for parse in (int, lambda text: int(text, 0), float):
        with suppress(ValueError):
            return parse(value)
    return WORDS.get(value.lower(), value)
