"""Text as a kind of feed: tokens before the graph, and padding and pooling after it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import Field

from .....runtime import GraphBuilder, Value
from ....errors import SpecError
from ....rows.arrays import is_text
from ....storage.model_files import find_beside
from ..feed import Feed, FeedSetup, Model, Output
from ..pooling import POOLING, Pooler, find_input
from ..sketch import Sketch, flow_list, quoted
from .options import TextOptions
from .sentence_model import SENTENCE, SentenceModel
from .settings import ROLES, read_settings


class TextSetup(FeedSetup[TextOptions]):
    key, rank = "text", 1
    option = TextOptions | None, Field(None, description="Feed the model tokenized text.")

    def __init__(self, options: TextOptions, model: Model) -> None:
        super().__init__(options, model)
        self._sentence = SentenceModel(options, model.path, model.graph)
        self.corrections = self._sentence.corrections

    def default_outputs(self) -> dict[str, Any]:
        if not self._sentence.default_apply:
            return {}
        self.corrections["default output"] = "a job with no outputs writes the embedding that modules.json defines"
        return {"embedding": {"tensor": self._sentence.tokens, "apply": "embed"}}

    def claim(self, free: Sequence[Value], batch_size: int | None) -> list[Feed]:
        graph = self.model.graph
        text, self._settings = read_settings(self.options, self.model, free, self._sentence)
        if text.padding.is_required and "mask" not in text.roles:  # the graph needs none, but pooling does
            shape = graph.value(text.roles["ids"][0]).shape or ()
            text.roles["mask"] = GraphBuilder(graph).input("attention_mask", np.int64, shape).name, np.dtype(np.int64)
        text.inputs = [name for name, _ in text.roles.values()]
        source = " paired with ".join(map(repr, text.columns))
        text.description.insert(0, f"{', '.join(text.inputs)}: the tokens of {source}")
        mask = text.roles["mask"][0] if "mask" in text.roles else None
        self._text, self.pooler = text, Pooler.on(graph, mask, pads_left=text.padding.side == "left")
        return [text]

    def begin_output(self, output: Output) -> None:
        """The padding is ours, and so must not be written. A sentence model has a say in its own outputs."""
        assert self.pooler
        pooler, sentence, pools = self.pooler, self._sentence, [each in POOLING for each in output.apply]
        if pooler.mask and output.has_rows and not any(pools) and self._has_tokens(output.value, pooler.mask):
            output.value, output.mask = pooler.build.op("Unpad", output.value, pooler.mask), pooler.mask.name
        if output.tensor == SENTENCE:
            output.value = sentence.from_graph(pooler.build, output.value)
        elif output.tensor == sentence.tokens and any(pools[:1]):
            output.value, done = sentence.pool(pooler, output.value, output.apply[0], self._text.prefix_tokens)
            output.done.append(done)

    def _has_tokens(self, x: Value, mask: Value) -> bool:
        shape, (_, length, *_) = x.shape or (), mask.shape or (None, None)
        return len(shape) > (2 if self._text.padding.is_required else 1) and shape[1:2] == (length,)

    def fingerprint(self, feeds: Sequence[Feed]) -> dict[str, str]:
        return self._settings | self._sentence.fingerprint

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
        rows, model = sketch.rows, Model(sketch.path, sketch.graph, "")
        if not (texts := [field.name for field in rows.schema if is_text(field.type)]):
            raise SpecError(f"The model reads text, but no column holds any: {flow_list(rows.column_names)}.")
        column = max(texts, key=lambda name: sum(len(text or "") for text in rows[name].to_pylist()))
        sketch.add("text:")
        sketch.add(f"  column: {quoted(column)}", "the column with the most text; `pair:` adds a second")
        if not find_beside("tokenizer.json", model.path):
            sketch.guess("  tokenizer: tokenizer.json", "no tokenizer.json lies beside the model; give its path")
        sketch.add("  # max_length: 256", "default: the model's own limit")
        options = TextOptions(column=column)
        sentence = SentenceModel(options, model.path, model.graph)
        with suppress(SpecError):  # a model that is cached in part would pass for whole when offline
            read_settings(options, model, model.graph.inputs, sentence)
        for name, prompt in sentence.prompts.items():
            if prompt:
                is_default = ", the default" * (prompt == sentence.prefix)
                sketch.add(f"  # prefix: {quoted(prompt)}", f"the model's prompt for {name}{is_default}")
        if sentence.tokens and sentence.default_apply:
            sketch.embeddings[sentence.tokens] = sentence.default_apply, "as modules.json says"
        sketch.unpooled += [value.name for value in model.graph.outputs if value.rank == 3 and not sentence.modules]
