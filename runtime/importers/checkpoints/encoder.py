"""The graph of a member of the BERT family, straight from its settings and weights."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from ...ir import CODES, Graph, Value
from ...operators import shape_of
from .blocks import ACTIVATIONS, Blocks
from .families import DEFAULTS, FAMILIES, Family, Head

POSITIONS = "embeddings.position_embeddings"
MOST_DISTANCE = 128
MOST_POSITIONS = 1 << 20


def _settings(family: Family, config: dict[str, Any]) -> dict[str, Any]:
    """Under BERT's keys."""
    own = {key: config.get(theirs) for key, theirs in family.keys.items()}
    return DEFAULTS | family.defaults | {key: value for key, value in (config | own).items() if value is not None}


def is_known(config: dict[str, Any]) -> bool:
    """Whether it is of the family, with nothing that changes what a member computes."""
    if not (family := FAMILIES.get(config.get("model_type", ""))):
        return False
    given = _settings(family, config)
    ropes = [given.get("rope_scaling") or {}, *(given.get("rope_parameters") or {}).values()]
    return (
        given.get("position_embedding_type", "absolute") in ("absolute", "sans_pos")
        and not given.get("is_decoder")
        and {given["hidden_act"], given.get("classifier_activation", "gelu")} <= ACTIVATIONS.keys()
        and all(rope.get("rope_type", rope.get("type", "default")) == "default" for rope in ropes)
        and given.get("max_position_embeddings", 0) <= MOST_POSITIONS
    )


class Encoder:
    def __init__(self, config: dict[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
        self.family = family = FAMILIES[config["model_type"]]
        self.given, self.b = _settings(family, config), Blocks(tensors, family.prefix)
        self.ids, self.mask = map(self._input, ("input_ids", "attention_mask"))
        self._biases, self._rotary = cache(self._biases_of), cache(self._rotary_of)
        self._padding = self.b.hiding(self.b.op("Unsqueeze", self.mask, [1, 2]))

    def graph(self, task: str) -> Graph:
        b, family, x = self.b, self.family, self._embedded()
        for number in range(self.given["num_hidden_layers"]):
            x = self._layer(x, number)
        x = self._normalize(x, family.last_norm) if family.last_norm else x
        b.build.output("last_hidden_state", x)
        if task == "embedding":
            return b.build.graph
        x = b.build.graph.outputs.pop()
        if task == "entities":
            return b.build.output("logits", self._head(x, family.of_tokens))
        is_mean = self.given.get("classifier_pooling") == "mean"
        pooled = b.op("MeanPool", x, self.mask) if is_mean else b.op("Gather", x, 0, axis=1)
        return b.build.output("logits", self._head(pooled, family.of_text))

    def _input(self, name: str) -> Value:
        return self.b.build.input(name, np.int64, ["rows", "tokens"])

    def _normalize(self, x: Value, name: str) -> Value:
        return self.b.normalize(x, name, self.given["layer_norm_eps"])

    def _embedded(self) -> Value:
        b, op, family = self.b, self.b.op, self.family
        x = op("Gather", b.weight(family.words), self.ids)
        if family.types:
            types = b.weight(family.types)
            x = op("Add", x, op("Gather", types, self._input("token_type_ids")) if family.has_segments else types[0])
        if family.positions == "from 0":
            x = op("Add", x, b.first(b.weight(POSITIONS), self.ids))
        elif family.positions == "after padding":
            padding = self.given["pad_token_id"]
            is_real = op("Cast", op("Not", op("Equal", self.ids, padding)), to=CODES[np.dtype(np.int64)])
            places = op("Add", op("Mul", op("CumSum", is_real, 1), is_real), padding)
            x = op("Add", x, op("Gather", b.weight(POSITIONS), places))
        return self._normalize(x, family.first_norm)

    def _layer(self, x: Value, number: int) -> Value:
        family, own = self.family, self.family.layer.format(number)
        for half, norm in zip((self._attention, self._feed_forward), family.norms, strict=True):
            if not family.last_norm:
                x = self._normalize(self.b.op("Add", half(x, own, number), x), own + norm)
            else:  # the first layer's input has just been normalized
                is_first = not number and norm == family.norms[0]
                x = self.b.op("Add", half(x if is_first else self._normalize(x, own + norm), own, number), x)
        return x

    def _attention(self, x: Value, own: str, number: int) -> Value:
        b, names, is_local = self.b, self.family.projections, self._is_local(number)
        parts = [b.linear(x, own + name, part, 3 // len(names)) for name in names for part in range(3 // len(names))]
        q, k, v = (b.heads(each, self.given["num_attention_heads"]) for each in parts)
        if self.family.positions == "rotary":
            q, k = (b.rotate(each, self._rotary(is_local, shape_of(q)[-1])) for each in (q, k))
        return b.linear(b.attend(q, k, v, *self._biases(is_local), self._padding), own + self.family.attended)

    def _feed_forward(self, x: Value, own: str, _: int) -> Value:
        b, (up, down), is_gated = self.b, self.family.feed_forward, self.family.is_gated
        y = b.activate(b.linear(x, own + up, 0, 1 + is_gated), self.given["hidden_act"])
        return b.linear(b.op("Mul", y, b.linear(x, own + up, 1, 2)) if is_gated else y, own + down)

    def _is_local(self, number: int) -> bool:
        if kinds := self.given.get("layer_types"):
            return kinds[number] == "sliding_attention"
        return bool(number % self.given.get("global_attn_every_n_layers", 1))

    def _rotary_of(self, is_local: bool, depth: int) -> tuple[Value, Value]:
        stated = self.given.get("rope_parameters", {}).get("sliding_attention" if is_local else "full_attention") or {}
        theta = stated.get("rope_theta") or self.given["local_rope_theta" if is_local else "global_rope_theta"]
        return self.b.rotary(self.ids, self.given["max_position_embeddings"], depth, theta)

    def _biases_of(self, is_local: bool) -> list[Value]:
        b, op = self.b, self.b.op
        if is_local:
            distances = op("Abs", b.distances(self.ids, self.given["max_position_embeddings"]))
            return [b.hiding(op("LessOrEqual", distances, self.given["local_attention"] // 2))]
        if not self.family.by_distance:
            return []
        table, most = b.weight(self.family.by_distance), len(b.weight(POSITIONS))
        by_distance = table[_buckets(np.arange(-most, most), len(table) // 2)].T.copy()
        return [op("Gather", by_distance, op("Add", b.distances(self.ids, most), most), axis=1)]

    def _head(self, x: Value, steps: Head) -> Value:
        for kind, name in steps:
            if kind == "activate":
                x = self.b.activate(x, self.given.get(name, name))
            else:
                x = self.b.linear(x, name) if kind == "linear" else self._normalize(x, name)
        return x


def _buckets(distances: np.ndarray, each_way: int) -> np.ndarray:
    """T5's: one for each near distance, then wider and wider ones. They round in float32."""
    size, exact = np.abs(distances), each_way // 2
    logs = np.log(np.maximum(size, exact).astype(np.float32) / exact) / np.float32(np.log(MOST_DISTANCE / exact))
    far = np.minimum(exact + (logs * (each_way - exact)).astype(np.int64), each_way - 1)
    return (distances > 0) * each_way + np.where(size < exact, size, far)
