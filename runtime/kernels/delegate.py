"""The delegate tier: a run of nodes, on ONNX Runtime."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..graph import Node
from ..jit.target import Target
from ..kernel import DELEGATE, Call, Kernel, register
from ..memory import Weight
from ..strings import ArrowStrings
from ..threads import Threads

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
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
        import onnxruntime

        on_gpu = self.keywords["device"] == "cuda"
        if on_gpu and CUDA not in onnxruntime.get_available_providers():
            raise ValueError("device 'cuda' needs a GPU and the onnxruntime-gpu package in place of onnxruntime")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads.count, 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # our own kernels run in between
        self.values = [onnxruntime.OrtValue.ortvalue_from_numpy(weight.array) for weight in self.weights.values()]
        options.add_external_initializers(list(self.weights), self.values)
        providers = [(CUDA, {"use_tf32": 0})] if on_gpu else ["CPUExecutionProvider"]
        open_session = partial(
            onnxruntime.InferenceSession, self.keywords["model"], options, providers, enable_fallback=0
        )
        try:
            self.session = open_session()
        except Exception as error:
            # What we have folded can let it fold more, and so meet checks that the original would never have.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            with suppress(Exception):
                self.session = open_session()
            if self.session is None:
                raise ValueError(f"ONNX Runtime refused {', '.join(self.keywords['summary'])}: {error}") from error
        if on_gpu and CUDA not in self.session.get_providers():
            raise ValueError("device 'cuda' was asked for, but ONNX Runtime could not start on a GPU")

    def run(self, call: Call) -> None:
        inputs = (np.asarray(x) if isinstance(x, ArrowStrings) else x for x in call.inputs)
        feeds = dict(zip(self.keywords["input_names"], inputs, strict=True))
        outputs = self.session.run(self.keywords["output_names"], feeds)
        # An output that is just an input comes back as a view of it, and its memory is about to be reused.
        call.outputs = [
            y.copy() if isinstance(y, np.ndarray) and any(_overlap(y, x) for x in feeds.values()) else y
            for y in outputs
        ]

    def release(self) -> None:
        self.session = None


def _overlap(array: np.ndarray, other: Any) -> bool:
    return isinstance(other, np.ndarray) and np.may_share_memory(array, other)
