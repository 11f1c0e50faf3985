"""Whisper's two graphs: its encoder, and one step of its decoder."""

from typing import Any

import numpy as np

from ...errors import ModelError
from ...execute.decoding import Decoder
from ...ir import Graph, Value
from ...operators.networks.decoder import Grouped
from .blocks import ACTIVATIONS, Blocks
from .decoder import DecoderBlocks
from .weights import Tensors

EPSILON = 1e-5


def check_whisper(config: dict[str, Any]) -> None:
    heads = config.get("architectures") or ["WhisperForConditionalGeneration"]
    if config.get("model_type") != "whisper" or heads[0] != "WhisperForConditionalGeneration":
        raise ModelError(f"it is a {heads[0]}, and only Whisper transcribes audio")
    if config.get("quantization_config") or config.get("activation_function", "gelu") not in ACTIVATIONS:
        raise ModelError("it is quantized, or has an activation that is not supported. Use the original")


def import_encoder(config: dict[str, Any], tensors: Tensors) -> Graph:
    """From `mel`, [rows, frames, bands], to `memory`, [rows, frames / 2, width]."""
    b, heads, length = (
        Blocks(tensors, "model.encoder"),
        config["encoder_attention_heads"],
        config["max_source_positions"],
    )
    x = b.build.input("mel", np.float32, ["rows", 2 * length, config["num_mel_bins"]])
    x = b.op("Unsqueeze", b.op("Transpose", x, perm=[0, 2, 1]), [2])
    for name, stride in ("conv1", 1), ("conv2", 2):
        x = b.op("Conv", x, b.weight(name)[:, :, None], b.find(name, "bias"), pads=[0, 1, 0, 1], strides=[1, stride])
        x = b.activate(x, "gelu")
    x = b.op("Add", b.op("Squeeze", b.op("Transpose", x, perm=[0, 2, 3, 1]), [1]), b.weight("embed_positions"))
    for layer in range(config["encoder_layers"]):
        own = f"layers.{layer}."
        y = b.normalize(x, own + "self_attn_layer_norm", EPSILON)
        attended = b.attend(*(b.heads(b.linear(y, f"{own}self_attn.{part}_proj"), heads) for part in "qkv"))
        x = _feed_forward(b, config, own, b.op("Add", b.linear(attended, own + "self_attn.out_proj"), x))
    return b.build.output("memory", b.normalize(x, "layer_norm", EPSILON))


def import_decoder(config: dict[str, Any], tensors: Tensors) -> tuple[Graph, Decoder]:
    width, heads = config["d_model"], config["decoder_attention_heads"]
    grouped = Grouped(heads, heads, width // heads)
    b = DecoderBlocks(tensors, "model.decoder", width, config["decoder_layers"], grouped)
    memory = b.build.input("memory", np.float32, ["rows", config["max_source_positions"], width])
    x, owners = b.tokens, b.build.input("owners", np.int64, ["tokens"])
    for layer in range(b.layers):
        own = f"layers.{layer}."
        x = b.attend_to_past(x, b.normalize(x, own + "self_attn_layer_norm", EPSILON), layer, grouped, "out_proj")
        owners = b.op("Gather", owners, b.reads) if layer == b.layers - 1 else owners
        y = b.normalize(x, own + "encoder_attn_layer_norm", EPSILON)
        x = _feed_forward(b, config, own, b.op("Add", _attend(b, own + "encoder_attn.", heads, y, memory, owners), x))
    head = "proj_out" if "proj_out.weight" in tensors else "embed_tokens"
    graph = b.build.output("logits", b.merged(b.normalize(x, "layer_norm", EPSILON), head))
    words, positions = np.array(b.stored("embed_tokens")), np.array(b.weight("embed_positions"))
    return graph, Decoder(words, np.zeros(grouped.depth // 2, np.float32), b.page_shape, len(positions), positions)


def _attend(b: DecoderBlocks, own: str, heads: int, x: Value, memory: Value, owners: Value) -> Value:
    """q (m K)' is (q K') m', and p (m V) is (p m) V. So the memory is never projected, and all layers share it."""
    keys, values = (b.weight(f"{own}{part}_proj") for part in "kv")
    keys, values = (each.reshape(heads, -1, each.shape[1]) for each in (keys, values))
    depth = keys.shape[1]
    q = b.op("Transpose", b.op("Reshape", b.merged(x, own + "q_proj"), [0, heads, depth]), perm=[1, 0, 2])
    attended = b.op("MemoryAttention", b.op("MatMul", q, keys * np.float32(depth**-0.5)), memory, owners)
    y = b.op("Transpose", b.op("MatMul", attended, values.swapaxes(1, 2).copy()), perm=[1, 0, 2])
    return b.merged(
        b.op("Add", b.op("Reshape", y, [0, heads * depth]), b.find(own + "v_proj", "bias")), own + "out_proj"
    )


def _feed_forward(b: Blocks, config: dict[str, Any], own: str, x: Value) -> Value:
    y = b.linear(b.normalize(x, own + "final_layer_norm", EPSILON), own + "fc1")
    return b.op("Add", b.linear(b.activate(y, config.get("activation_function", "gelu")), own + "fc2"), x)
