"""What a checkpoint was trained to do, going by its files."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from ...errors import ModelError
from ...ir import Facts
from ..define import ModelFiles

HEADS: dict[str, Any] = {
    "ForSequenceClassification": ("classes", "text"),
    "ForTokenClassification": ("entities", "text"),
    "ForImageClassification": ("classes", "image"),
    "ForImageClassificationWithTeacher": ("classes", "image"),
    "ForObjectDetection": ("objects", "image"),
}
BARE = re.compile(r"\w*Model(WithProjection)?|\w*For(MaskedLM|PreTraining|MaskedImageModeling)|")
"""A model that was only pretrained is used for its embeddings."""
GENERATES = re.compile(r"\w*LMHeadModel|VisionEncoderDecoderModel")
SETTINGS = "config_sentence_transformers.json"
SUPPORTED = "embeddings, classification, reranking, entities, and the classification, embedding and detection of images"


def read_json(path: Path | None) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from error


def is_pooled(files: ModelFiles) -> bool:
    """Whether modules of sentence-transformers take the place of a head."""
    return any(each["type"].endswith(".Pooling") for each in read_json(files.peek("modules.json")))


def facts_of(config: dict[str, Any], files: ModelFiles) -> Facts:
    if any(name.startswith("AutoModel") for name in config.get("auto_map", ())):
        raise ModelError("it needs code from its own repository, which is never run. Export it to ONNX yourself")
    if config.get("quantization_config"):
        raise ModelError("quantized checkpoints are not supported. Use the original, with model.tolerance")
    if "pretrained_cfg" in config:  # timm's
        return Facts("classes", "image", "softmax") if config.get("num_classes") else Facts("embedding", "image")
    if "model_type" not in config:
        raise ModelError("its config.json has no model_type, so it is no checkpoint of transformers or of timm")
    architecture = (config.get("architectures") or [""])[0]
    if is_pooled(files):
        settings = read_json(files.peek(SETTINGS))
        if settings.get("model_type") != "CrossEncoder":
            return Facts("embedding", "text")
        return Facts("pairs", "text", _squash(settings.get("activation_fn") or "Sigmoid"))
    if head := next((found for ending, found in HEADS.items() if architecture.endswith(ending)), None):
        facts, names = Facts(*head), config.get("id2label") or {}
        count = len(names) or config.get("num_labels") or config.get("_num_labels") or 2
        facts.labels["logits"] = [str(names.get(str(at), f"LABEL_{at}")) for at in range(count)]
        if facts.task == "classes":
            _choose_scores(facts, config, files)
        return facts
    if architecture.endswith("ForCausalLM"):
        raise ModelError("it generates text, and so needs a prompt: `model: {path: ..., generate: {prompt: ...}}`")
    if architecture == "WhisperForConditionalGeneration":
        raise ModelError("it transcribes audio, which takes a job and not one graph")
    sees = bool(files.peek("preprocessor_config.json") or files.peek("processor_config.json"))
    hears = sees and "sampling_rate" in json.dumps(read_json(files.peek("preprocessor_config.json")))
    generates = GENERATES.fullmatch(architecture) or config.get("is_encoder_decoder")
    if generates or hears or not BARE.fullmatch(architecture):
        raise ModelError(
            f"its task, that of {architecture or config['model_type']}, is not supported. These are: {SUPPORTED}"
        )
    return Facts("embedding", "image" if sees or "num_channels" in config else "text")


def _choose_scores(facts: Facts, config: dict[str, Any], files: ModelFiles) -> None:
    """As a cross-encoder's files say, or else as transformers' pipelines do."""
    settings = read_json(files.peek(SETTINGS)) if facts.medium == "text" else {}
    stated = settings.get("activation_fn") or (config.get("sentence_transformers") or {}).get("activation_fn")
    stated, problem = stated or config.get("sbert_ce_default_activation_function"), config.get("problem_type")
    if len(facts.labels["logits"]) > 1:
        facts.squash = {"regression": None, "multi_label_classification": "sigmoid"}.get(problem or "", "softmax")
        return
    facts.task, facts.labels = "pairs" if stated else "score", {}
    facts.squash = _squash(stated or ("Identity" if problem == "regression" else "Sigmoid"))


def _squash(activation: str) -> Literal["sigmoid"] | None:
    if (name := activation.rpartition(".")[2]) not in ("Identity", "Sigmoid"):
        raise ModelError(f"it passes its score through {activation}, which is not supported")
    return "sigmoid" if name == "Sigmoid" else None
