"""The BERT family, as data: what each member calls its weights and settings, and how it differs from BERT."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

Head = tuple[tuple[str, str], ...]
"""Steps: `linear` or `normalize` with the name of its weights, or `activate` with a setting or a function."""


@dataclass(frozen=True, kw_only=True)
class Family:
    prefix: str
    keys: dict[str, str] = field(default_factory=dict)
    """Of config.json, where they are not BERT's."""
    defaults: dict[str, Any] = field(default_factory=dict)
    positions: Literal["from 0", "after padding", "rotary"] = "from 0"
    words: str = "embeddings.word_embeddings"
    types: str | None = "embeddings.token_type_embeddings"
    has_segments: bool = True
    """If not, every token is of the first type."""
    first_norm: str = "embeddings.LayerNorm"
    by_distance: str | None = None
    """A bias for each head, by how far apart the query and the key are."""
    layer: str = "encoder.layer.{}."
    projections: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    """Or one for all three."""
    attended: str = "attention.output.dense"
    norms: tuple[str, str] = ("attention.output.LayerNorm", "output.LayerNorm")
    last_norm: str | None = None
    """If there is one, a layer normalizes what each half reads, and not what it gives."""
    feed_forward: tuple[str, str] = ("intermediate.dense", "output.dense")
    is_gated: bool = False
    of_text: Head = (("linear", "pooler.dense"), ("activate", "tanh"), ("linear", "classifier"))
    of_tokens: Head = (("linear", "classifier"),)


BERT = Family(prefix="bert")
ROBERTA = Family(
    prefix="roberta",
    defaults={"pad_token_id": 1},
    positions="after padding",
    has_segments=False,
    of_text=(("linear", "classifier.dense"), ("activate", "tanh"), ("linear", "classifier.out_proj")),
)
_MODERN_HEAD = ("linear", "head.dense"), ("activate", "classifier_activation"), ("normalize", "head.norm")
FAMILIES = {
    "bert": BERT,
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert"), ROBERTA),
    "distilbert": Family(
        prefix="distilbert",
        keys={"num_hidden_layers": "n_layers", "num_attention_heads": "n_heads", "hidden_act": "activation"},
        defaults={"num_hidden_layers": 6},
        types=None,
        has_segments=False,
        layer="transformer.layer.{}.",
        projections=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        attended="attention.out_lin",
        norms=("sa_layer_norm", "output_layer_norm"),
        feed_forward=("ffn.lin1", "ffn.lin2"),
        of_text=(("linear", "pre_classifier"), ("activate", "relu"), ("linear", "classifier")),
    ),
    "mpnet": replace(
        ROBERTA,
        prefix="mpnet",
        keys={"pad_token_id": ""},
        types=None,
        by_distance="encoder.relative_attention_bias",
        projections=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        attended="attention.attn.o",
        norms=("attention.LayerNorm", "output.LayerNorm"),
    ),
    "modernbert": Family(
        prefix="model",
        keys={"layer_norm_eps": "norm_eps", "hidden_act": "hidden_activation"},
        defaults={"num_hidden_layers": 22, "layer_norm_eps": 1e-5, "max_position_embeddings": 8192}
        | {"local_attention": 128, "global_attn_every_n_layers": 3, "classifier_activation": "gelu"}
        | {"global_rope_theta": 160_000, "local_rope_theta": 10_000},
        positions="rotary",
        words="embeddings.tok_embeddings",
        types=None,
        has_segments=False,
        first_norm="embeddings.norm",
        layer="layers.{}.",
        projections=("attn.Wqkv",),
        attended="attn.Wo",
        norms=("attn_norm", "mlp_norm"),
        last_norm="final_norm",
        feed_forward=("mlp.Wi", "mlp.Wo"),
        is_gated=True,
        of_text=(*_MODERN_HEAD, ("linear", "classifier")),
        of_tokens=(*_MODERN_HEAD, ("linear", "classifier")),
    ),
}
DEFAULTS = {"num_hidden_layers": 12, "num_attention_heads": 12, "hidden_act": "gelu", "layer_norm_eps": 1e-12}
