"""TFLite models on one thread: the engine in batches, beside LiteRT's default kernels one row at a time."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from measure import interleave, require_close

sys.path.append(sys.path.pop(0))  # or this file would hide the `tflite` package

from batchinfer.runtime import Engine

MOST_STEPS = 2


def litert(model: Path, kernels: OpResolverType) -> Callable[[np.ndarray], np.ndarray]:
    interpreter = Interpreter(str(model), num_threads=1, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    x, y = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def score(row: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(x, row[None])
        interpreter.invoke()
        return interpreter.get_tensor(y)

    return lambda rows: np.concatenate([score(row) for row in rows])


def compare(model: Path, rows: int, repeats: int) -> str:
    ours = Engine.load(model, threads=1)
    (x,) = ours.inputs
    batch = np.random.default_rng(0).integers(0, 256, (rows, *x.shape[1:])).astype(x.dtype)
    found = next(iter(ours.run({x.name: batch}).values()))
    try:
        expected, theirs = litert(model, OpResolverType.BUILTIN_REF)(batch), litert(model, OpResolverType.AUTO)
    except (RuntimeError, ValueError):
        return "we run it, and LiteRT refuses it"
    require_close(f"The top class of {model}", found.argmax(axis=-1), expected.argmax(axis=-1))
    if found.dtype.kind == "f":
        require_close(str(model), found, expected, tolerance=1e-2)  # a hybrid model's rounding can flip
    elif (steps := np.abs(found.astype(int) - expected).max()) > MOST_STEPS:
        sys.exit(f"{model} differs by {steps} steps")
    mine, other = interleave(
        {"ours": lambda: ours.run({x.name: batch}), "LiteRT": lambda: theirs(batch)}, repeats
    ).values()
    return f"{rows / mine:,.0f} rows/s, LiteRT {rows / other:,.0f} rows/s, {other / mine:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="classifiers with one input")
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=25)
    args = parser.parse_args()
    for model in args.models:
        print(f"{model.name}: {compare(model, args.rows, args.repeats)}")


if __name__ == "__main__":
    main()
