"""Finds a text model's tokenizer, inputs and length limit."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...runtime import Graph, Value
from ..errors import SpecError
from ..options import TextOptions
from ..storage import fetch
from .graphs import ops_behind, sizes
from .matching import listed
from .model_files import find_beside, read_config, read_text
from .text import TextFeed
from .tokenizer import Tokenizer

ROLES = {
    "ids": ("input_ids", "input_word_ids", "token_ids", "ids"),
    "mask": ("attention_mask", "input_mask", "padding_mask", "mask"),
    "types": ("token_type_ids", "segment_ids", "input_type_ids"),
}
DEFAULT_LENGTH = 512
NO_LIMIT = 10**6
"""`tokenizer_config.json` says 1e30 where it knows of no limit."""


def find_role(role: str, inputs: Sequence[Value]) -> Value | None:
    return next((value for value in inputs if value.name.partition(":")[0].lower() in ROLES[role]), None)


def set_up_text(options: TextOptions, model_path: str, graph: Graph, free: Sequence[Value]) -> TextFeed:
    """`free` are the inputs that no column is bound to."""
    inputs = {role: value for role in ROLES if (value := find_role(role, free)) is not None}
    others = [value for value in free if value not in inputs.values()]
    ids = inputs.setdefault("ids", others[0]) if len(others) == 1 else inputs.get("ids")
    if ids is None or ids.dtype is None or ids.dtype.kind not in "iu" or len(sizes(ids) or "NL") != 2:
        raise SpecError(
            "model.text needs an input of token ids, such as input_ids, with the shape [batch, length]. "
            f"The model's inputs are: {listed(value.name for value in graph.inputs)}."
        )
    path = fetch(options.tokenizer) if options.tokenizer else find_beside("tokenizer.json", model_path)
    if path is None:
        raise SpecError(f"There is no tokenizer.json beside {model_path}. Set model.text.tokenizer in the job file.")
    tokenizer_json = read_text(path)
    try:
        tokenizer = Tokenizer(tokenizer_json)
    except Exception as error:
        raise SpecError(f"{path} is not a tokenizer.json that can be used: {error}") from error

    names = ("sentence_bert_config.json", "tokenizer_config.json", "config.json")
    configs = {name: read_config(find_beside(name, model_path, options.tokenizer)) for name in names}
    fixed_length = (sizes(ids) or (None, None))[1]
    pad_ids = [configs["config.json"].get("pad_token_id"), *map(tokenizer.token_to_id, ("<pad>", "[PAD]")), 0]
    pad_id = next(each for each in pad_ids if isinstance(each, int) and each >= 0)
    limits = [*_hard_limits(graph, ids), *_stated_limit(options, configs)]
    max_length, origin = min(limits, default=(DEFAULT_LENGTH, "the default; set model.text.max_length"))
    special = len(tokenizer.encode([("", "") if options.pair else ""], NO_LIMIT)[0])
    if max_length <= special:
        raise SpecError(f"A limit of {max_length} tokens ({origin}) leaves no room beside {special} special tokens.")
    return TextFeed(
        columns=[options.column, options.pair] if options.pair else [options.column],
        tokenizer_json=tokenizer_json,
        lowercase=bool(configs["sentence_bert_config.json"].get("do_lower_case")),
        pad_id=pad_id,
        max_length=max_length,
        limit_origin=origin,
        inputs={role: (value.name, np.dtype(value.dtype)) for role, value in inputs.items()},
        fixed_length=fixed_length,
        pads="mask" in inputs,
    )


def _stated_limit(options: TextOptions, configs: dict[str, dict[str, Any]]) -> list[tuple[int, str]]:
    """Not the one in tokenizer.json, which is often left over from training."""
    if options.max_length:
        return [(options.max_length, "model.text.max_length")]

    def stated(name: str, key: str) -> list[tuple[int, str]]:
        limit = configs[name].get(key)
        return [(limit, f"{key} in {name}")] if isinstance(limit, int) and 0 < limit < NO_LIMIT else []

    return stated("sentence_bert_config.json", "max_seq_length") or [
        *stated("tokenizer_config.json", "model_max_length"),
        *stated("config.json", "max_position_embeddings"),
        *stated("config.json", "n_positions"),
    ]


def _hard_limits(graph: Graph, ids: Value) -> Iterator[tuple[int, str]]:
    """The length of the input, or of a table that is looked up or sliced by position."""
    if length := (sizes(ids) or (None, None))[1]:
        yield length, "the length of the model's input"
        return
    origin, tables = "the positions that the model has", []
    for node in graph.nodes:
        table = node.input(0).constant
        if table is None or table.ndim < 2 or all(value.constant is not None for value in node.inputs):
            continue
        if node.op == "Gather" and table.ndim == 2 and not node.attributes.get("axis"):
            tables.append((table.shape, ops_behind(node.inputs[1])))
        elif node.op == "Slice":
            yield from ((table.shape[axis], origin) for axis in node.ints("axes", 3) or [0] if table.shape[axis] > 2)
    for (rows, width), ops in tables:
        # Tables narrower than the vocabulary's hold relative positions, and those of two rows hold token types.
        if ops & {"Range", "CumSum"} and width == max(shape for shape, _ in tables)[1] and rows > 2:
            yield rows - 2 if "CumSum" in ops else rows, origin  # RoBERTa and MPNet count positions from 2
