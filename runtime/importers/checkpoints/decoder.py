"""The graph of a decoder of Llama's kind, for one step of generation."""

from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ModelError
from ...execute.decoding import Decoder
from ...ir import Graph, Value
from ...operators.networks.decoder import Grouped
from ...operators.networks.fused import Layer
from .blocks import ACTIVATIONS, Blocks
from .weights import INDEX, Tensors

KINDS = ("llama", "mistral", "qwen2", "qwen3")


def check_decoder(config: dict[str, Any]) -> None:
    kind = config.get("model_type")
    if any(name.startswith("AutoModel") for name in config.get("auto_map", ())) or config.get("quantization_config"):
        kind = "quantized, or has code of its own"
    if kind not in KINDS or config.get("hidden_act", "silu") not in ACTIVATIONS:
        raise ModelError(
            f"it is {kind}, and our engine generates with Llama, SmolLM2, Mistral, Qwen2 and Qwen3. "
            "Serve it with vLLM or llama.cpp, and use model.endpoint"
        )


def import_decoder(config: dict[str, Any], files: dict[str, Path]) -> tuple[Graph, Decoder]:
    builder = _Builder(config, Tensors(*(path for name, path in files.items() if name != INDEX)))
    graph, words = builder.graph(), builder.stored("embed_tokens")
    shape = config["num_hidden_layers"], builder.groups, builder.grouped(0).page_floats
    return graph, Decoder(np.array(words), _rates(config, builder.depth), shape, config["max_position_embeddings"])


class _Builder:
    def __init__(self, config: dict[str, Any], tensors: Tensors) -> None:
        self.config, self._tensors, self.b = config, tensors, Blocks(tensors, "model")
        self.heads = config["num_attention_heads"]
        self.groups = config.get("num_key_value_heads") or self.heads
        self.depth = config.get("head_dim") or config["hidden_size"] // self.heads
        self._epsilon = config.get("rms_norm_eps", 1e-6)
        if self.heads % self.groups or self.depth % 2:
            raise ValueError("its heads do not divide")

    def graph(self) -> Graph:
        b, layers, whole = self.b, self.config["num_hidden_layers"], np.int64
        x = b.build.input("tokens", np.float32, ["tokens", self.config["hidden_size"]])
        cache = b.build.input("cache", np.float32, ["room", layers, self.groups, self.grouped(0).page_floats])
        turns, pages = (
            b.build.input("turns", np.float32, ["tokens", self.depth]),
            b.build.input("pages", whole, ["pages"]),
        )
        spans, last_spans = (b.build.input(name, whole, ["sequences", 4]) for name in ("spans", "last_spans"))
        for number in range(layers):
            own, is_last = f"layers.{number}.", number == layers - 1
            qkv = self._linear(
                self._normalize(x, own + "input_layernorm"), *(f"{own}self_attn.{p}_proj" for p in "qkv")
            )
            if is_last:  # from here on, only the tokens that are read matter
                x = b.op("Gather", x, b.build.input("reads", whole, ["reads"]))
            gains = [gain for part in "qk" if (gain := b.find(f"{own}self_attn.{part}_norm", "weight")) is not None]
            inputs = qkv, x, cache, turns, last_spans if is_last else spans, pages, *gains
            attended = b.op("CachedAttention", *inputs, grouped=self.grouped(number), layer=number)
            x = b.op("Add", self._linear(attended, own + "self_attn.o_proj"), x)
            y = self._normalize(x, own + "post_attention_layernorm")
            gate = b.activate(self._linear(y, own + "mlp.gate_proj"), self.config.get("hidden_act", "silu"))
            x = b.op(
                "Add", self._linear(b.op("Mul", self._linear(y, own + "mlp.up_proj"), gate), own + "mlp.down_proj"), x
            )
        is_tied = self.config.get("tie_word_embeddings") and "lm_head.weight" not in self._tensors
        return b.build.output(
            "logits", self._linear(self._normalize(x, "norm"), "embed_tokens" if is_tied else "lm_head")
        )

    def grouped(self, layer: int) -> Grouped:
        config, window = self.config, self.config.get("sliding_window")
        if kinds := config.get("layer_types"):
            is_local = kinds[layer] == "sliding_attention"
        elif config["model_type"] == "mistral":
            is_local, window = True, config.get("sliding_window", 4096)
        else:
            is_local = config.get("use_sliding_window") and layer >= config.get("max_window_layers", 28)
        return Grouped(self.heads, self.groups, self.depth, (is_local and window) or Grouped.window, self._epsilon)

    def stored(self, name: str) -> np.ndarray:
        found = self._tensors.stored(self.b.name_of(name))
        return found.astype(np.float32) if found.dtype == np.float64 else found

    def _normalize(self, x: Value, name: str) -> Value:
        if (gain := self.b.weight(name)).shape != (self.config["hidden_size"],):
            raise ValueError(f"{name} has the shape {gain.shape}")
        return self.b.op("RootMeanSquare", x, gain, epsilon=self._epsilon)

    def _linear(self, x: Value, *names: str) -> Value:
        """With their outputs side by side. Weights of 16 bits stay so."""
        weights, biases = list(map(self.stored, names)), [self.b.find(name, "bias") for name in names]
        weight = (np.vstack(weights) if weights[1:] else weights[0]).T
        y = self.b.op("Dense", x, weight, layers=(Layer(),))
        return y if biases[0] is None else self.b.op("Add", y, np.hstack([each for each in biases if each is not None]))


def _rates(config: dict[str, Any], depth: int) -> np.ndarray:
    """The angle by which each pair of features turns from one position to the next, rounded as in training."""
    rope = config | (config.get("rope_parameters") or {}) | (config.get("rope_scaling") or {})
    kind, theta = rope.get("rope_type", rope.get("type", "default")), np.float32(rope.get("rope_theta", 10_000))
    if kind not in ("default", "linear", "llama3") or rope.get("partial_rotary_factor", 1) != 1:
        raise ModelError(f"its rotary positions ({kind}) are not supported. Serve it, and use model.endpoint")
    rates = 1 / theta ** (np.arange(0, depth, 2, dtype=np.float32) / np.float32(depth))
    if kind != "llama3":
        return rates / rope["factor"] if kind == "linear" else rates
    turns, low = rope["original_max_position_embeddings"] * rates / (2 * np.pi), rope["low_freq_factor"]
    kept = np.clip((turns - low) / (rope["high_freq_factor"] - low), 0, 1)
    return (1 - kept) * rates / rope["factor"] + kept * rates
