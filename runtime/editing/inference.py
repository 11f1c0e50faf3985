"""Work out a node's output types, and its outputs themselves where they follow from constants and shapes."""

import math
from functools import reduce
from operator import add, mod, mul, sub
from typing import Any

import numpy as np

from ..errors import ModelError
from ..ir import ABSENT, ConstantBudget, Node, UnknownError, Value, larger, smaller
from ..ir.dims import LONGEST_SIZE, equal, quotient
from ..operators import Operator, definitions, operator_of
from ..operators.tensors.reshaping import sizes

FOLD_LIMIT = 1 << 20
"""Folding makes no constant with more elements than this, unless it is made from as many."""
MOST_AXES = 64  # as in NumPy
MOST_SIZES = 1024
"""Of a tensor of symbolic sizes. Their number can double at every node, and so can the digits of each."""
ARITHMETIC = {"Add": add, "Sub": sub, "Mul": mul, "Div": quotient, "Mod": mod, "Min": smaller, "Max": larger}


def infer(node: Node, budget: ConstantBudget) -> None:
    """Fill in the node's outputs. Those that become constants no longer have it as their producer."""
    operator = operator_of(node)
    try:
        results = _folded(node, operator, _infer(node, operator), budget)
    except MemoryError as error:
        raise ModelError(f"There is no memory to compute {node} from its constants: {error}") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{node} is invalid for {node.inputs}: {error}") from error
    for output, result in zip(node.outputs, results, strict=False):
        output.dtype, output.shape = result.dtype or output.dtype, result.shape
        output.constant, output.symbolic = result.constant, result.symbolic
        output.quantization = output.quantization or result.quantization
        output.onnx_type = output.onnx_type or result.onnx_type
        if output.constant is not None:
            output.producer = None
    if all(output.producer is None for output in node.outputs):
        for value in node.inputs:
            value.consumers = [consumer for consumer in value.consumers if consumer is not node]


def _infer(node: Node, operator: Operator | None) -> list[Value]:
    if node.input(0) is ABSENT and definitions(node.domain, node.op):
        raise ValueError("it has no first input")
    try:
        if operator is None:
            raise UnknownError
        results = operator.infer(node.inputs, operator.keywords(node))
    except UnknownError:
        from ..ir.onnx_inference import infer_with_onnx

        results = infer_with_onnx(node)
        if operator and operator.view:  # ONNX knows no int32 shape
            results[0].dtype = node.inputs[0].dtype
    if any((result.rank or 0) > MOST_AXES for result in results):
        raise ValueError(f"a tensor may have at most {MOST_AXES} axes")
    if any(isinstance(size, float) for result in results for size in result.shape or ()):
        raise ValueError("sizes must be integers")
    return results


def _folded(node: Node, operator: Operator | None, results: list[Value], budget: ConstantBudget) -> list[Value]:
    inputs = [value for value in node.inputs if value is not ABSENT]
    if any(x.constant is None and x.symbolic is None and x.name not in budget.names for x in inputs):
        return results
    for x in inputs:
        budget.count_weight(x.name, _size_bytes(x))
    # A shape such as NonZero's is known only once it is folded.
    is_sized = all(_elements(result) is not None for result in results)
    _spend(budget, node, results if is_sized else [])
    if operator and operator.folds and not any(value.quantization for value in inputs):
        folded = budget.allows_folding and _fold(node, operator, results)
        symbolic = None if folded else fold_sizes(node.op, operator, operator.keywords(node), node.inputs, results[0])
        results = folded or ([symbolic] if symbolic else results)
    _spend(budget, node, results)
    return results


def _spend(budget: ConstantBudget, node: Node, results: list[Value]) -> None:
    for output, result in zip(node.outputs, results, strict=False):
        budget.spend(output.name, _size_bytes(result), str(node))


def _elements(value: Value) -> int | None:
    is_known = value.shape is not None and all(isinstance(size, int) for size in value.shape)
    return abs(math.prod(value.shape or ())) if is_known else None


def _size_bytes(value: Value) -> int:
    return (_elements(value) or 0) * np.dtype(value.dtype).itemsize


def _fold(node: Node, operator: Operator, results: list[Value]) -> list[Value] | None:
    if not node.inputs or any(value.varies for value in node.inputs):
        return None
    inputs = [value.constant for value in node.inputs]
    limit = max(FOLD_LIMIT, sum(array.size for array in inputs if array is not None))
    if any((_elements(result) or 0) > limit for result in results):
        return None
    with np.errstate(all="ignore"):
        arrays = operator.run(inputs, operator.keywords(node))
    return [Value.of(np.asarray(array, result.dtype)) for array, result in zip(arrays, results, strict=False)]


def fold_sizes(
    op: str, operator: Operator, keywords: dict[str, Any], inputs: list[Value], result: Value
) -> Value | None:
    """Run shape arithmetic on symbols: NumPy applies a function to an array of Dims as to any other."""
    arrays: list[Any] = [value.constant if value.symbolic is None else value.symbolic for value in inputs]
    if all(value.symbolic is None for value in inputs) or any(array is None for array in arrays):
        return None
    longest = max((len(str(size)) for x in inputs if x.symbolic is not None for size in x.symbolic.flat), default=0)
    if longest > LONGEST_SIZE or (_elements(result) or 0) > MOST_SIZES:
        return None
    if op == "Equal":
        answers = np.asarray(np.frompyfunc(equal, 2, 1)(*arrays))
        return None if any(answer is None for answer in answers.flat) else Value.of(answers.astype(bool))
    if result.dtype not in (np.int32, np.int64):
        return None
    picks_by_constants = operator.rearranges and operator.outputs == 1 and not any(x.varies for x in inputs[1:])
    if op in ARITHMETIC and not keywords.get("fmod"):
        known = reduce(np.frompyfunc(ARITHMETIC[op], 2, 1), arrays)
    elif operator.casts or op == "Neg":
        known = -arrays[0] if op == "Neg" else arrays[0]
    elif operator.joins or picks_by_constants or (op == "Where" and inputs[0].constant is not None):
        known = operator.run(arrays, keywords)[0]
    else:
        return None
    found = sizes(known)
    constant = None if found.constant is None else found.constant.astype(result.dtype)
    return Value(result.dtype, found.shape, constant, symbolic=found.symbolic)
