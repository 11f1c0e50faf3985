"""The engine alone, on one thread, beside ONNX Runtime and, if it is installed, OpenVINO in float32."""

import argparse
import importlib.util
import os
from collections.abc import Callable
from functools import partial

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import onnxruntime
from measure import interleave, require_close

from batchinfer.runtime import Engine, Target, Value, load_graph

Feeds = dict[str, np.ndarray]


def onnx_runtime(model: str) -> Callable[[Feeds], list]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return partial(onnxruntime.InferenceSession(model, options).run, None)


def open_vino(model: str) -> Callable[[Feeds], object]:
    import openvino

    config = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    return openvino.Core().compile_model(model, "CPU", config).create_infer_request().infer


def make_input(value: Value, shapes: dict[str, str], rng: np.random.Generator) -> np.ndarray:
    """Standard normal floats. Whole numbers are token ids, a full mask, or the first segment."""
    shape = [int(size) for size in shapes.get(value.name, shapes.get("", "")).split("x")]
    if value.dtype.kind == "f":
        return rng.standard_normal(shape).astype(value.dtype)
    low, high = (1, 2) if "mask" in value.name else (0, 1) if "type" in value.name else (5, 256)
    return rng.integers(low, high, shape).astype(value.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("shapes", nargs="+", help="a case each: 2048x32 for all inputs, or ids=8x56,pixels=8x3x64x64")
    parser.add_argument("--no-delegate", action="store_true", help="forbid our engine to use ONNX Runtime")
    parser.add_argument("--precision", default="float32")
    targets = {target.name: target for target in Target.available()}
    parser.add_argument("--target", choices=targets, help="a lesser CPU; hold OpenVINO to it with ONEDNN_MAX_CPU_ISA")
    parser.add_argument("--tolerance", type=float, default=1e-4)
    parser.add_argument("--repeats", type=int, default=25)
    args = parser.parse_args()

    target = targets.get(args.target)
    ours = Engine.load(args.model, delegate=not args.no_delegate, precision=args.precision, target=target)
    engines = {"batchinfer": ours.run, "ONNX Runtime": onnx_runtime(args.model)}
    if importlib.util.find_spec("openvino"):
        try:
            engines["OpenVINO"] = open_vino(args.model)
        except RuntimeError:
            print("OpenVINO cannot load this model")
    graph, rng = load_graph(args.model), np.random.default_rng(0)
    for case in args.shapes:
        shapes = {name: shape for name, _, shape in (part.rpartition("=") for part in case.split(","))}
        feeds = {value.name: make_input(value, shapes, rng) for value in graph.inputs}
        results = {name: engine(feeds) for name, engine in engines.items()}
        error = max(
            require_close(output.name, results["batchinfer"][output.name], expected, args.tolerance)
            for output, expected in zip(graph.outputs, results["ONNX Runtime"], strict=True)
        )
        seconds = interleave({name: partial(engine, feeds) for name, engine in engines.items()}, args.repeats)
        rows = len(next(iter(feeds.values())))
        print(f"{case}: worst row differs by {error:.1e}")
        for name, taken in seconds.items():
            print(
                f"  {name:13} {taken * 1e3:10.3f} ms {rows / taken:14,.1f} rows/s {taken / seconds['batchinfer']:7.2f}x"
            )


if __name__ == "__main__":
    main()
