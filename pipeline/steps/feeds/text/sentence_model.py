"""What sentence-transformers does around a transformer: a prompt before it, and modules after it."""

import json
import posixpath
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .....runtime import Graph, GraphBuilder, ModelError, Value, sizes
from ....errors import SpecError
from ....storage import digest, fetch, fetch_if_present, is_in_doubt, read_config, read_json, reading
from ....storage.model_files import config_beside, find_beside, locate_beside
from .. import MODES, POOLING, Output, Pooler
from .options import TextOptions

OLD_CONFIGS = ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
OLD_MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
"""In the order in which their vectors are joined."""
ACTIVATIONS = {"ReLU": "Relu", "LeakyReLU": "LeakyRelu", "ELU": "Elu", "GELU": "Gelu", "SiLU": "Swish"}
ACTIVATIONS |= {name: name for name in ("Identity", "Tanh", "Sigmoid", "Softplus")}
TOKENS, SENTENCE = "token_embeddings", "sentence_embedding"
SKIPPED_PROMPT = "the prompt's tokens are left out of the pooling, as its config.json says"
WAY_OUT = "Export the whole model to ONNX, or set model.text.modules to false to do without them."


@dataclass
class Module:
    kind: str
    """The name of its class; the full one, if that is not of sentence-transformers."""
    folder: str

    @cached_property
    def config(self) -> dict[str, Any]:
        path = posixpath.join(self.folder, "config.json")
        return read_config(fetch_if_present(path) if self.kind == "Normalize" else fetch(path))

    @cached_property
    def weights(self) -> dict[str, np.ndarray]:
        from .....runtime.importers.checkpoints.weights import Tensors

        if self.kind not in ("Dense", "LayerNorm"):
            return {}
        if (path := fetch_if_present(posixpath.join(self.folder, "model.safetensors"))) is None:
            raise SpecError(
                f"The {self.kind} module in {self.folder} has no model.safetensors, and a pickle is never read. "
                "Load the model with sentence-transformers and save it again."
            )
        with reading(str(path), ModelError):
            return {name: each.copy() for name, each in sorted(Tensors(path).items())}

    @property
    def modes(self) -> list[str]:
        old = [mode for key, mode in OLD_MODES.items() if self.config.get(f"pooling_mode_{key}")]
        modes = self.config.get("pooling_mode", old or "mean")
        return modes if isinstance(modes, list) else [modes]

    def run(self, build: GraphBuilder, x: Value) -> Value:
        """Any but the pooling."""
        weights = {name: each.astype(x.dtype) for name, each in self.weights.items()}
        if self.kind == "Normalize":
            return build.op("LpNormalization", x, axis=-1, p=2)
        width, found = weights["linear.weight" if self.kind == "Dense" else "norm.weight"].shape[-1], sizes(x) or [None]
        if found[-1] not in (width, None):
            raise SpecError(
                f"The {self.kind} module in {self.folder} takes {width} values, not {found[-1]}. Apply `embed` to "
                "pool as the model does or, if the graph has this layer already, set model.text.modules to false."
            )
        if self.kind == "LayerNorm":
            return build.op("LayerNormalization", x, weights["norm.weight"], weights["norm.bias"], axis=-1)
        function = self.config.get("activation_function", "torch.nn.Tanh")
        if not (function.startswith("torch.") and (activation := ACTIVATIONS.get(function.rpartition(".")[2]))):
            raise SpecError(f"The Dense module in {self.folder} uses {function}, which is not supported. {WAY_OUT}")
        y = build.op("MatMul", x, weights["linear.weight"].T.copy())
        y = build.op("Add", y, weights["linear.bias"]) if self.config.get("bias", True) else y
        y = build.op("Mul", y, build.op("Sigmoid", y)) if activation == "Swish" else build.op(activation, y)
        if not self.config.get("use_residual"):
            return y
        projection = weights.get("residual.weight")
        return build.op("Add", y, x if projection is None else build.op("MatMul", x, projection.T.copy()))


class SentenceModel:
    """For a model that is not of that library, it is empty and does nothing."""

    def __init__(self, options: TextOptions, model_path: str, graph: Graph, facts: dict[str, str]) -> None:
        """What it adds to the graph goes into `facts`, the fingerprint."""
        self._options, self._facts = options, facts
        places = model_path, options.tokenizer
        listing = locate_beside("modules.json", model_path)
        names = (f"sentence_{name}_config.json" for name in ("bert", *(OLD_CONFIGS if listing else ())))
        self.config = read_config(next(filter(None, (find_beside(name, *places) for name in names)), None))
        """Of the transformer."""
        settings = config_beside("config_sentence_transformers.json", model_path)
        if options.modules and not listing:
            _refuse_partial_cache(model_path)
        with reading("config_sentence_transformers.json"):
            self.prompts = {name: "" + (text or "") for name, text in (settings.get("prompts") or {}).items()}
            default = settings.get("default_prompt_name") if options.prefix is None else None
            self.prefix = self.prompts[default] if default else options.prefix or ""
            self.width = options.truncate_dim or (int(settings.get("truncate_dim") or 0) if options.modules else 0)
        with reading("modules.json"):
            self.modules = _modules(listing[0], read_json(listing[1])) if listing and options.modules else []
        vectors = [each for each in graph.outputs if each.rank == 3 and each.dtype and each.dtype.kind == "f"]
        vectors.sort(key=lambda each: each.name not in (TOKENS, "last_hidden_state"))
        self.tokens = vectors[0].name if vectors else None
        """The output that the modules read."""
        self._is_in_graph = any(each.name == SENTENCE for each in graph.outputs)
        self._kinds = [module.kind for module in self.modules]
        self._pooling = next((module for module in self.modules if module.kind == "Pooling"), None)
        self._is_layered = bool(self.width) or self._kinds not in ([], ["Pooling"], ["Pooling", "Normalize"])

    @property
    def default_apply(self) -> list[str]:
        """What makes the model's embedding of its tokens. In the job's own words, if those say it all."""
        if not (self.modules and self.tokens) or self._is_in_graph:
            return []
        names = [name for name, mode in MODES.items() if self._pooling and self._pooling.modes == [mode]]
        if self._is_layered or not names:
            return ["embed"]
        return [*names, "normalize"] if self.modules[1:] else names

    def explain(self) -> list[str]:
        lines = [f"the model's modules.json: {self._described()}"] if self.modules else []
        offered = ", ".join(f"{name} {text!r}" for name, text in self.prompts.items() if text)
        return lines + [f"the model's prompts, for model.text.prefix: {offered}"] * bool(offered and not self.prefix)

    def begin_output(self, output: Output, pooler: Pooler, prompt_tokens: int) -> None:
        """A graph that has the modules in it knows nothing of the prompt or of `truncate_dim`."""
        is_pooled = output.tensor == self.tokens and bool(output.apply) and output.apply[0] in POOLING
        if output.tensor != SENTENCE and not is_pooled:
            return
        skips_prompt = self.prefix and self._pooling and not self._pooling.config.get("include_prompt", True)
        if skips_prompt and output.tensor == SENTENCE:
            raise SpecError(
                f"The model leaves its prompt out of the pooling, which the graph's {SENTENCE} cannot do. "
                f"Write {{tensor: {self.tokens or TOKENS}, apply: embed}}."
            )
        if skips_prompt:
            self._facts["corrected: pooling"] = SKIPPED_PROMPT
        if output.tensor != SENTENCE:
            output.value, done = self._pool(pooler, output.value, output.apply[0], prompt_tokens if skips_prompt else 0)
            output.done.append(done)
        if self.width and self.width < ((sizes(output.value) or [None])[-1] or np.inf):
            key = "truncate_dim" if self._options.truncate_dim else "corrected: truncate_dim"
            self._facts[key] = f"an embedding keeps its first {self.width} values"
            output.value = pooler.build.op("Slice", output.value, [0], [self.width], [1])

    def _pool(self, pooler: Pooler, x: Value, operation: str, skipped: int) -> tuple[Value, str]:
        """The operation on the transformer's tokens, and what that came to. A job's pooling replaces the model's."""
        mode = MODES.get(operation)
        if mode and not self._is_layered:
            return pooler.pool(x, mode, skipped), operation
        if mode and not self.modules:
            return pooler.pool(x, mode), f"{operation}, {self._described()}"
        self._check_modules()
        features = {TOKENS: x}
        for module in self.modules:
            with reading(f"the {module.kind} module in {module.folder}"):
                if module.kind == "Pooling":
                    parts = [pooler.pool(features[TOKENS], way, skipped) for way in ([mode] if mode else module.modes)]
                    x = features[SENTENCE] = pooler.build.op("Concat", *parts, axis=1) if parts[1:] else parts[0]
                else:
                    name = module.config.get("module_input_name", SENTENCE)
                    x = module.run(pooler.build, features[name])
                    features[module.config.get("module_output_name") or name] = x
        parts = [(each.config, [digest(w.tobytes()) for w in each.weights.values()]) for each in self.modules]
        self._facts["modules"] = digest(json.dumps([self._described(), parts], sort_keys=True))
        if mode:
            self._facts["corrected: modules"] = "the modules that modules.json puts after the pooling are applied"
        return x, self._described(mode)

    def _check_modules(self) -> None:
        if not (kinds := self._kinds):
            raise SpecError("embed needs a modules.json that states the pooling. Name one, such as mean_pool.")
        if unknown := [kind for kind in kinds if kind not in ("Pooling", "Dense", "LayerNorm", "Normalize")]:
            raise SpecError(f"modules.json has modules that are not supported: {', '.join(unknown)}. {WAY_OUT}")
        if "Pooling" not in kinds:
            raise SpecError(f"modules.json has {', '.join(kinds)} with no pooling, which is not supported. {WAY_OUT}")

    def _described(self, mode: str | None = None) -> str:
        steps = [
            f"{mode or ' and '.join(map(str, each.modes))} pooling" if each.kind == "Pooling" else each.kind
            for each in self.modules
        ]
        return ", ".join(steps + [f"the first {self.width} values"] * bool(self.width))


def _refuse_partial_cache(model_path: str) -> None:
    """sentence-transformers saves modules.json whenever it saves one of its other files."""
    for name in ("sentence_bert_config.json", "config_sentence_transformers.json"):
        if "://" not in model_path and (path := find_beside(name, model_path)) and is_in_doubt(path, "modules.json"):
            raise SpecError(
                f"The hub's cache has this model's {name} but not its modules.json, which states its pooling and "
                "layers. Run `batchinfer check` on the job once where the hub can be reached, or set "
                "model.text.modules to false to do without them."
            )


def _modules(folder: str, entries: list[dict[str, Any]]) -> list[Module]:
    """Those after the first, which is the graph. Dropout does nothing outside training."""
    modules = []
    for entry in entries[1:]:
        package, *_, name = entry["type"].split(".")
        kind = name if package == "sentence_transformers" else entry["type"]
        if posixpath.normpath(entry["path"]).split("/")[0] in ("", ".."):
            raise ValueError(f"{entry['path']!r} is outside the model's folder")
        modules += [Module(kind, posixpath.join(folder, entry["path"]))] * (kind != "Dropout")
    return modules
