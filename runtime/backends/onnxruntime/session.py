"""The kernel that runs a region in a session of ONNX Runtime."""

import os
import re
from typing import Any

import numpy as np

from ...execute import DELEGATE, ArrowStrings, Call, Kernel, Target, Threads, Weight, register
from ...ir import Node

CUDA = "CUDAExecutionProvider"


@register("Delegate")
class OnnxRuntime(Kernel):
    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return DELEGATE

    def __init__(self, node: Node, target: Target) -> None:
        self.operator, self.keywords = None, dict(node.attributes)
        self.weights = {name: Weight(array) for name, array in self.keywords.pop("weights").items()}
        self.session: Any = None

    def init(self, threads: Threads) -> None:
        onnxruntime, on_gpu = _library(), self.keywords["device"] == "cuda"
        if on_gpu and CUDA not in onnxruntime.get_available_providers():
            raise ValueError("device 'cuda' needs a GPU and the onnxruntime-gpu package in place of onnxruntime")
        self.values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x.array) for name, x in self.weights.items()}
        try:
            self.session = _open(self.keywords["model"], self.values, threads.count, on_gpu)
        except Exception as error:
            raise ValueError(f"ONNX Runtime refused {', '.join(self.keywords['summary'])}: {error}") from error
        if on_gpu and CUDA not in self.session.get_providers():
            raise ValueError("device 'cuda' was asked for, but ONNX Runtime could not start on a GPU")

    def run(self, call: Call) -> None:
        inputs = (np.asarray(x) if isinstance(x, ArrowStrings) else x for x in call.inputs)
        feeds = dict(zip(self.keywords["input_names"], inputs, strict=True))
        try:
            outputs = self.session.run(self.keywords["output_names"], feeds)
        except Exception as error:
            if re.search("Failed to allocate memory|bad.alloc", str(error)):
                raise MemoryError(str(error)) from error
            raise
        # An output that is just an input comes back as a view of it, and its memory is about to be reused.
        call.outputs = [y.copy() if any(_overlap(y, x) for x in feeds.values()) else y for y in outputs]

    def release(self) -> None:
        self.session = None


def loads(model: bytes) -> bool:
    try:
        _open(model, {}, threads=1, on_gpu=False)
    except Exception:  # its errors have no base class of their own
        return False
    return True


def _library() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
    import onnxruntime

    return onnxruntime


def _open(model: bytes, weights: dict[str, Any], threads: int, on_gpu: bool) -> Any:
    onnxruntime = _library()
    options = onnxruntime.SessionOptions()
    # Every level of its optimizer has passes that change results, and it has no way to allow passes by name.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # our own kernels run in between
    options.add_external_initializers(list(weights), list(weights.values()))
    providers = [(CUDA, {"use_tf32": 0})] if on_gpu else ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model, options, providers, enable_fallback=0)


def _overlap(a: Any, b: Any) -> bool:
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)
