"""Text as a kind of feed: a model's tokenizer, inputs, padding and length limit."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from .....runtime import Graph, GraphBuilder, Value, ops_behind, sizes
from ....errors import SpecError
from ....rows.arrays import is_text
from ....rows.names import listed
from ....storage import config_beside, digest, find_beside, read_config, reading
from .. import MASKS, POOLING, Feed, FeedSetup, Output, Pooler, Sketch, find_input, flow_list, quoted
from .chunks import COLUMNS
from .feed import UNNAMED, Padding, TextFeed
from .options import TextOptions
from .sentence_model import SentenceModel
from .tokenizer import Tokenizer
from .tokenizer_files import Json, TokenizerFiles
from .vocabulary import read_tokenizer

ROLES = {
    "ids": ("input_ids", "input_word_ids", "token_ids", "ids"),
    "mask": MASKS,
    "types": ("token_type_ids", "segment_ids", "input_type_ids"),
    "positions": ("position_ids",),
}
COUNT_FROM_PADDING = (
    "roberta", "robertaprelayernorm", "xlmroberta", "xlmrobertaxl", "camembert", "mpnet", "longformer", "luke",
    "data2vectext", "ibert", "xmod", "esm", "lilt", "layoutlmv3", "markuplm", "altclip", "clap", "claptextmodel",
)  # fmt: skip
CALL_KEYS = {"max_length": "model_max_length", "padding_side": "padding_side", "padding": "", "pad_to_multiple_of": ""}
"""Of `processing_kwargs`, with the key of the tokenizer that each sets, if any."""
CALL_DEFAULTS = [("truncation", True), ("truncation", "longest_first"), ("add_special_tokens", True)]
DEFAULT_LENGTH = 512
NO_LIMIT = 10**6
"""`tokenizer_config.json` says 1e30 where it knows of no limit."""


class TextSetup(FeedSetup[TextOptions]):
    key, rank = "text", 1
    option = TextOptions | None, Field(None, description="Feed the model tokenized text.")

    def __init__(self, options: TextOptions, graph: Graph, path: str, folder: str) -> None:
        super().__init__(options, graph, path, folder)
        self._sentence = SentenceModel(options, path, graph, self.facts)

    def default_outputs(self) -> dict[str, Any]:
        if not self._sentence.default_apply or self.graph.facts.task == "pairs":
            return {}
        reason = "a job with no outputs writes the embedding that modules.json defines"
        self.facts["corrected: default output"] = reason
        return {"embedding": {"tensor": self._sentence.tokens, "apply": "embed"}}

    def claim(self, free: Sequence[Value], batch_size: int | None) -> list[Feed]:
        inputs = _find_inputs(self.graph, free)
        text = self._text = self._read_feed(inputs)
        if text.padding.is_required and not text.has_mask:  # the graph needs none, but pooling does
            inputs["mask"] = GraphBuilder(self.graph).input("attention_mask", np.int64, inputs["ids"].shape or ())
        text.roles = {role: (value.name, np.dtype(value.dtype)) for role, value in inputs.items()}
        text.inputs = [value.name for value in inputs.values()]
        named = repr(text.columns[0]) if text.columns else UNNAMED
        source = f"{named} paired with {text.pair!r}" if text.pair else named
        lines = (f"{inputs['ids'].name}: {line}" for line in text.description)
        text.description = [f"{', '.join(text.inputs)}: the tokens of {source}", *lines]
        self.pooler = Pooler(self.graph, inputs.get("mask"), pads_left=text.padding.side == "left")
        return [text]

    def _read_feed(self, inputs: dict[str, Value]) -> TextFeed:
        options, sentence, length = self.options, self._sentence, (sizes(inputs["ids"]) or (None, None))[1]
        path, saved = read_tokenizer(options.tokenizer, self.path)
        tokenizer = _load_tokenizer(saved, path)
        config = config_beside("config.json", self.path, options.tokenizer)
        with reading(f"the config files of {path}"):
            overrides = _overrides(sentence.config, options)
            files = TokenizerFiles(json.loads(saved), overrides, config, options.tokenizer, self.path)
            # The id that pads where no result can show it.
            pad_ids = [config.get("pad_token_id"), files.ids.get("<pad>"), files.ids.get("[PAD]"), 0]
            pad_id = next(each for each in pad_ids if isinstance(each, int) and each >= 0)
            amended = list(dict.fromkeys(files.amend()))
            padding_position = _padding_position(config, files) if "positions" in inputs else None
            limits = self._stated_limits(overrides, files.config, config)
            if length:
                limits.append((length, "the length of the model's input"))
            else:
                limits += _table_limits(self.graph, inputs.get("positions"), padding_position)
            max_length, origin = min(limits, default=(DEFAULT_LENGTH, "the default; set model.text.max_length"))
            text = TextFeed(
                inputs=[],
                columns=[options.column, *filter(None, [options.pair])] if options.column else [],
                pair=options.pair,
                description=[f"at most {max_length} tokens ({origin})"],
                wanted=pa.string(),
                varies=not length,
                tokenizer_json=json.dumps(files.spec) if amended else saved,
                max_length=max_length,
                padding=_padding(options, files, length or 0, "mask" in inputs, max_length, pad_id),
                has_mask="mask" in inputs,
                prefix=sentence.prefix,
                lowercase=bool(sentence.config.get("do_lower_case")),
                splits_special_tokens=bool(files.config.get("split_special_tokens")),
                truncation_side=options.truncation_side or files.side("truncation"),
                has_types="token_type_ids" in (files.config.get("model_input_names") or ["token_type_ids"]),
                padding_position=padding_position,
            )
        _measure_ends(text, _load_tokenizer(text.tokenizer_json, path) if amended else tokenizer, files, origin)
        self.facts["tokenizer"] = digest(f"{saved}{text.lowercase}{pad_id}")
        if options.chunk:
            _allow_pieces(text, options.chunk.overlap)
            self.facts["chunks"] = f"overlap {options.chunk.overlap}"
        if amended:
            self.facts["tokenizer settings"] = digest(text.tokenizer_json)
        for name, line in _departures(text, amended, pad_id, "types" in inputs):
            text.description.append(line)
            is_the_jobs = getattr(options, name.replace(" ", "_"), None) is not None
            self.facts[name if is_the_jobs else f"corrected: {name}"] = line
        return text

    def fingerprint(self, feeds: Sequence[Feed]) -> dict[str, str]:
        text = next(feed for feed in feeds if isinstance(feed, TextFeed))
        return self.facts | {"text": f"{json.dumps(text.columns)}, up to {text.max_length} tokens"}

    def _stated_limits(self, overrides: Json, tokenizer: Json, model: Json) -> list[tuple[int, str]]:
        """Not the one in tokenizer.json, which is often left over from training."""
        if self.options.max_length:
            return [(self.options.max_length, "model.text.max_length")]
        # A tokenizer that the job names brings its own settings, but the length is the model's to say.
        if own := self.options.tokenizer and find_beside("tokenizer_config.json", self.path):
            tokenizer = read_config(own)
        limits = _limits_in("tokenizer_config.json", tokenizer, "model_max_length")
        limits += _limits_in("config.json", model, "max_position_embeddings", "n_positions")
        name, sentence = "sentence_bert_config.json", self._sentence.config
        return _limits_in(name, overrides, "model_max_length") or _limits_in(name, sentence, "max_seq_length") or limits

    def begin_output(self, output: Output) -> None:
        """The padding is ours, and so must not be written. A sentence model has a say in its own outputs."""
        assert self.pooler
        if "entities" in output.apply:
            self._text.tells_words = True
        mask, shape = self.pooler.mask, output.value.shape or ()
        if mask and output.has_rows and not any(each in POOLING for each in output.apply):
            least_rank = 3 if self._text.padding.is_required else 2
            if len(shape) >= least_rank and shape[1:2] == (mask.shape or (None, None))[1:2]:
                output.value, output.mask = self.pooler.build.op("Unpad", output.value, mask), mask.name
        self._sentence.begin_output(output, self.pooler, self._text.prefix_tokens)

    def explain(self) -> list[str]:
        return self._sentence.explain()

    @classmethod
    def advice(cls, name: str, row_shape: Sequence[int | None]) -> str | None:
        advice = "To feed it text, set model.text in the job file, as in `text: {column: body}`."
        return advice if name == "input_ids" else None

    @classmethod
    def draft(cls, sketch: Sketch) -> None:
        if find_input(ROLES["ids"], sketch.free) is None:
            return
        sketch.free = [value for value in sketch.free if not any(find_input(role, [value]) for role in ROLES.values())]
        rows, graph = sketch.rows, sketch.graph
        if not (texts := [field.name for field in rows.schema if is_text(field.type)]):
            raise SpecError(f"The model reads text, but no column holds any: {flow_list(rows.column_names)}.")

        def size(name: str) -> int:
            return sum(len(text or "") for text in rows[name].to_pylist())

        column = "text" if texts == ["path", "text"] else max(texts, key=size)  # a name may outdo a short document
        sketch.add("text:")
        if graph.facts.task == "pairs" and len(texts) > 1:
            first = max((name for name in texts if name != column), key=size)
            sketch.guess(
                f"  column: {quoted(first)}",
                f"the model scores two texts: is {first} the query, and {column} the passage?",
            )
            sketch.add(f"  pair: {quoted(column)}")
        else:
            sketch.add(f"  column: {quoted(column)}", "the column with the most text; `pair:` adds a second")
        if not (graph.facts.task or find_beside("tokenizer.json", sketch.path)):
            sketch.guess("  tokenizer: tokenizer.json", "no tokenizer.json lies beside the model; give its path")
        sketch.add("  # max_length: 256", "default: the model's own limit")
        sketch.add("  # chunk: {overlap: 32}", "a row for each piece of a long text; default: it is cut")
        setup = cls(TextOptions(column=column), graph, sketch.path, "")
        sentence = setup._sentence
        with suppress(SpecError):  # a model that is cached in part would pass for whole when offline
            setup._read_feed(_find_inputs(graph, graph.inputs))
        for name, prompt in sentence.prompts.items():
            if prompt:
                is_default = ", the default" * (prompt == sentence.prefix)
                sketch.add(f"  # prefix: {quoted(prompt)}", f"the model's prompt for {name}{is_default}")
        if sentence.tokens and sentence.default_apply:
            sketch.embeddings[sentence.tokens] = sentence.default_apply, "as modules.json says"
        sketch.unpooled += [value.name for value in graph.outputs if value.rank == 3 and not sentence.modules]


def _find_inputs(graph: Graph, free: Sequence[Value]) -> dict[str, Value]:
    inputs = {role: value for role, names in ROLES.items() if (value := find_input(names, free)) is not None}
    others = [value for value in free if value not in inputs.values()]
    ids = inputs.setdefault("ids", others[0]) if len(others) == 1 else inputs.get("ids")
    if ids is None or ids.dtype is None or ids.dtype.kind not in "iu" or len(sizes(ids) or "NL") != 2:
        raise SpecError(
            "model.text needs an input of token ids, such as input_ids, with the shape [batch, length]. "
            f"The model's inputs are: {listed(value.name for value in graph.inputs)}."
        )
    return {role: value for role, value in inputs.items() if role != "positions" or value.rank in (2, None)}


def _load_tokenizer(tokenizer_json: str, path: Path) -> Tokenizer:
    try:
        return Tokenizer(tokenizer_json)
    except Exception as error:
        raise SpecError(f"{path} is not a tokenizer.json that can be used: {error}") from error


def _overrides(sentence: Json, options: TextOptions) -> Json:
    """What sentence-transformers tells the tokenizer, as keys of tokenizer_config.json."""
    processing = sentence.get("processing_kwargs") or {}
    call = (processing.get("common") or {}) | (processing.get("text") or {})
    unknown = [key for key in call if key not in CALL_KEYS and (key, call[key]) not in CALL_DEFAULTS]
    unknown += ["a chat template"] * ("message" in (sentence.get("modality_config") or {}))
    if unknown and options.modules:
        raise SpecError(
            f"sentence_bert_config.json prepares texts with {unknown[0]}, which is not supported. "
            "Prepare them in a Python step, and set model.text.modules to false."
        )
    overrides = sentence.get("processor_kwargs") or sentence.get("tokenizer_args") or {}
    return overrides | {name: call[key] for key, name in CALL_KEYS.items() if name and call.get(key)}


def _padding_position(config: Json, files: TokenizerFiles) -> int | None:
    kind = re.sub("[-_]", "", config.get("model_type") or files.family)
    if kind not in COUNT_FROM_PADDING:
        return None
    return 1 if kind == "mpnet" or config.get("pad_token_id") is None else int(config["pad_token_id"])


def _padding(
    options: TextOptions, files: TokenizerFiles, least: int, has_mask: bool, limit: int, pad_id: int
) -> Padding:
    """A model that has a mask and takes any length scores a text as if alone, so the files' padding is a leftover."""
    saved, multiple = files.spec.get("padding") or {}, 1
    if not (least or has_mask):
        strategy = saved.get("strategy")
        fixed = strategy["Fixed"] if isinstance(strategy, dict) else 0
        least = limit if "siglip" in files.family else min(fixed, limit)
        multiple = saved.get("pad_to_multiple_of") or 1
    if not least and multiple == 1:
        return Padding(pad_id)
    pad_id = next(each for each in (files.id_of("pad_token"), saved.get("pad_id"), pad_id) if each is not None)
    return Padding(pad_id, saved.get("pad_type_id", 0), options.padding_side or files.side("padding"), least, multiple)


def _measure_ends(text: TextFeed, tokenizer: Tokenizer, files: TokenizerFiles, origin: str) -> None:
    """Counts the prefix's tokens as sentence-transformers does, and checks that there is room for a text."""
    prefix = text.prefix.lower() if text.lowercase else text.prefix
    empty, start, whole = tokenizer.encode(["", prefix, (prefix, "") if text.pair else prefix], NO_LIMIT)
    special = {*empty.ids, *(files.ids.get(token["content"]) for token in files.special_tokens)}
    text.prefix_tokens = len(start) - bool(special.intersection(start.ids[-1:]))
    text.special_tokens = len(whole)
    if text.max_length <= len(whole):
        raise SpecError(
            f"A limit of {text.max_length} tokens ({origin}) leaves no room beside {len(whole)} "
            f"special tokens{' and tokens of the prefix' * bool(prefix)}."
        )


def _allow_pieces(text: TextFeed, overlap: int) -> None:
    if text.pair:
        raise SpecError(
            "model.text.chunk cannot cut a pair of texts. Cut the long one in a step before, and explode it."
        )
    if 2 * overlap > (room := text.max_length - text.special_tokens):
        raise SpecError(f"model.text.chunk.overlap may be at most half of the {room} tokens that a piece has room for.")
    text.writes, text.overlap = COLUMNS, overlap
    text.description.append(f"a row for each piece of a longer text, which repeats up to {overlap} tokens")


def _departures(text: TextFeed, amended: list[str], plain_pad_id: int, reads_types: bool) -> Iterator[tuple[str, str]]:
    """Each way in which the tokens differ from those of tokenizer.json alone, cut and padded on the right."""
    padding = text.padding
    if amended or text.splits_special_tokens:
        keys = [*amended, *["split_special_tokens"] * text.splits_special_tokens]
        yield "tokenizer config", f"the tokenizer's config files are obeyed: {', '.join(keys)}"
    if text.prefix:
        yield "prefix", f"each text starts with {text.prefix!r}"
    if text.truncation_side == "left":
        yield "truncation side", "a long text keeps its last tokens"
    if padding.side == "left":
        yield "padding side", "texts are padded on the left"
    if padding.is_required and text.varies:
        multiple = f" and a multiple of {padding.multiple}" * (padding.multiple > 1)
        yield "padding", f"texts are padded to at least {padding.least or 1} tokens{multiple}, as the graph has no mask"
    if padding.id != plain_pad_id or (padding.type_id and reads_types):
        yield "padding token", f"texts are padded with token {padding.id}, of type {padding.type_id}"
    if not text.has_types and reads_types and text.pair:
        yield "token types", "every token is of type 0, as model_input_names has no token_type_ids"
    if text.padding_position is not None:
        yield "positions", f"positions count from {text.padding_position + 1}"


def _limits_in(name: str, config: Json, *keys: str) -> list[tuple[int, str]]:
    stated = (key for key in keys if isinstance(config.get(key), int) and 0 < config[key] < NO_LIMIT)
    return [(config[key], f"{key} in {name}") for key in stated]


def _table_limits(graph: Graph, positions: Value | None, padding_position: int | None) -> Iterator[tuple[int, str]]:
    """The length of each table that is looked up or sliced by position."""
    origin, tables = "the positions that the model has", []
    for node in graph.nodes:
        table = node.input(0).constant
        if table is None or table.ndim < 2 or all(value.constant is not None for value in node.inputs):
            continue
        if node.op == "Gather" and table.ndim == 2 and not node.attributes.get("axis"):
            if (node.inputs[1].made_by("Cast") or node).inputs[-1] is positions:
                yield len(table) - (0 if padding_position is None else padding_position + 1), origin
            tables.append((table.shape, ops_behind(node.inputs[1])))
        elif node.op == "Slice":
            yield from ((table.shape[axis], origin) for axis in node.ints("axes", 3) or [0] if table.shape[axis] > 2)
    for (rows, width), ops in tables:
        # Tables narrower than the vocabulary's hold relative positions, and those of two rows hold token types.
        if ops & {"Range", "CumSum"} and width == max(shape for shape, _ in tables)[1] and rows > 2:
            yield rows - 2 if "CumSum" in ops else rows, origin  # RoBERTa and MPNet count positions from 2
