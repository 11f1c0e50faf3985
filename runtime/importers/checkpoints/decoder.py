"""The graph of a decoder of Llama's kind, for one step of generation."""

from typing import Any

import numpy as np

from ...errors import ModelError
from ...execute.decoding import Decoder
from ...ir import Graph, Value
from ...operators.networks.decoder import Grouped
from ...operators.networks.fused import Layer
from .blocks import ACTIVATIONS, Blocks
from .weights import Tensors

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
    _rates(config, 2)


class DecoderBlocks(Blocks):
    """Tokens are [tokens, width], one sequence after another. The inputs are those that a Batcher gives."""

    def __init__(self, tensors: Tensors, prefix: str, width: int, layers: int, grouped: Grouped) -> None:
        super().__init__(tensors, prefix)
        self._stored, self.layers, add = tensors.stored, layers, self.build.input
        self.page_shape = layers, grouped.groups, grouped.page_floats
        self.tokens = add("tokens", np.float32, ["tokens", width])
        self._state = (
            add("cache", np.float32, ["room", *self.page_shape]),
            add("turns", np.float32, ["tokens", grouped.depth]),
        )
        self._pages, self.reads = add("pages", np.int64, ["pages"]), add("reads", np.int64, ["reads"])
        self._spans = [add(name, np.int64, ["sequences", 4]) for name in ("spans", "last_spans")]

    def stored(self, name: str) -> np.ndarray:
        found = self._stored(self.name_of(name))
        return found.astype(np.float32) if found.dtype == np.float64 else found

    def merged(self, x: Value, *names: str) -> Value:
        """Linear layers, with their outputs side by side. Weights of 16 bits stay so."""
        weights, biases = list(map(self.stored, names)), [self.find(name, "bias") for name in names]
        y = self.op("Dense", x, (np.vstack(weights) if weights[1:] else weights[0]).T, layers=(Layer(),))
        whole = [np.zeros(len(w), np.float32) if b is None else b for w, b in zip(weights, biases, strict=True)]
        return self.op("Add", y, np.hstack(whole)) if any(each is not None for each in biases) else y

    def attend_to_past(self, x: Value, normal: Value, layer: int, grouped: Grouped, out: str) -> Value:
        """Adds that to `x`. From the last layer on, only the tokens that are read are left."""
        own, is_last = f"layers.{layer}.self_attn.", layer == self.layers - 1
        qkv = self.merged(normal, *(f"{own}{part}_proj" for part in "qkv"))
        x = self.op("Gather", x, self.reads) if is_last else x
        gains = [gain for part in "qk" if (gain := self.find(f"{own}{part}_norm", "weight")) is not None]
        inputs = qkv, x, *self._state, self._spans[is_last], self._pages, *gains
        return self.op(
            "Add", self.merged(self.op("CachedAttention", *inputs, grouped=grouped, layer=layer), own + out), x
        )


def import_decoder(config: dict[str, Any], tensors: Tensors) -> tuple[Graph, Decoder]:
    width, grouped = config["hidden_size"], _grouped(config, 0)
    b = DecoderBlocks(tensors, "model", width, config["num_hidden_layers"], grouped)

    def normalize(x: Value, name: str) -> Value:
        if (gain := b.weight(name)).shape != (width,):
            raise ValueError(f"{name} has the shape {gain.shape}")
        return b.op("RootMeanSquare", x, gain, epsilon=grouped.epsilon)

    x = b.tokens
    for layer in range(b.layers):
        own = f"layers.{layer}."
        x = b.attend_to_past(x, normalize(x, own + "input_layernorm"), layer, _grouped(config, layer), "o_proj")
        y = normalize(x, own + "post_attention_layernorm")
        gate = b.activate(b.merged(y, own + "mlp.gate_proj"), config.get("hidden_act", "silu"))
        x = b.op("Add", b.merged(b.op("Mul", b.merged(y, own + "mlp.up_proj"), gate), own + "mlp.down_proj"), x)
    is_tied = config.get("tie_word_embeddings") and "lm_head.weight" not in tensors
    graph = b.build.output("logits", b.merged(normalize(x, "norm"), "embed_tokens" if is_tied else "lm_head"))
    words, context = np.array(b.stored("embed_tokens")), config["max_position_embeddings"]
    return graph, Decoder(words, _rates(config, grouped.depth), b.page_shape, context)


def _grouped(config: dict[str, Any], layer: int) -> Grouped:
    heads, window = config["num_attention_heads"], config.get("sliding_window")
    groups, depth = config.get("num_key_value_heads") or heads, config.get("head_dim") or config["hidden_size"] // heads
    if heads % groups or depth % 2:
        raise ValueError("its heads do not divide")
    if kinds := config.get("layer_types"):
        is_local = kinds[layer] == "sliding_attention"
    elif config["model_type"] == "mistral":
        is_local, window = True, config.get("sliding_window", 4096)
    else:
        is_local = config.get("use_sliding_window") and layer >= config.get("max_window_layers", 28)
    return Grouped(heads, groups, depth, (is_local and window) or Grouped.window, config.get("rms_norm_eps", 1e-6))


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
