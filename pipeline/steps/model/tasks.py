"""What a job that says no more than `model: PATH` reads and writes, going by the facts that the model's files state."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from ....runtime import Graph
from ...errors import SpecError
from ...storage import find_beside, is_in_doubt
from .options import ModelKeys, OutputColumnOptions

Keys = TypeVar("Keys", bound=ModelKeys)
THRESHOLD = 0.5  # as in transformers' pipeline
READERS = {"text": "text", "image": "images"}


def with_feed(options: Keys, graph: Graph, name: str) -> Keys:
    """With `text` or `image`, if the model reads that and the job gives it nothing."""
    facts, given = graph.facts, options.model_dump(exclude_unset=True)
    if facts.task and (odd := [key for key in READERS if given.get(key) is not None and key != facts.medium]):
        raise SpecError(f"{name} reads {READERS.get(facts.medium or '', 'columns')}. Remove model.{odd[0]}.")
    if facts.task == "pairs" and not (options.inputs or (options.text and options.text.pair)):
        raise SpecError(
            f"{name} scores two texts at once. Name their columns: `text: {{column: query, pair: passage}}`."
        )
    embeds_text = (facts.task, facts.medium) == ("embedding", "text")
    if embeds_text and name.startswith("hf://") and _may_lack_modules(options.path):
        raise SpecError(
            f"The hub's cache cannot tell how {name} pools its tokens. "
            "Run `batchinfer check` on the job once where the hub can be reached."
        )
    if not facts.medium or options.inputs or given.get(facts.medium) is not None:
        return options
    return options.model_validate(given | {facts.medium: {}})


def _may_lack_modules(path: str) -> bool:
    """Offline, where another library may have cached only the files that it needed."""
    return "://" not in path and not find_beside("modules.json", path) and is_in_doubt(Path(path), "modules.json")


def task_columns(graph: Graph, options: ModelKeys | None = None) -> dict[str, OutputColumnOptions]:
    """What the model was trained to give. Nothing for a plain graph."""
    facts = graph.facts
    squashed = [facts.squash] if facts.squash else []
    columns: dict[str, tuple[str, list[Any]]] = {}
    match facts.task:
        case "embedding":
            columns["embedding"] = ("last_hidden_state", ["mean_pool"]) if facts.medium == "text" else ("embedding", [])
        case "classes":
            columns = {"label": ("logits", [*squashed, "argmax"]), "score": ("logits", [*squashed, "max"])}
        case "pairs" if graph.outputs[0].name == "last_hidden_state":  # its head is in modules.json
            columns["score"] = "last_hidden_state", ["embed", *squashed]
        case "score" | "pairs":  # CrossEncoder differs from the pipeline, where no file says which
            is_crossed = facts.task == "score" and options and options.text and options.text.pair
            columns["score"] = "logits", ["sigmoid"] if is_crossed else squashed
        case "entities":
            columns["entities"] = "logits", ["softmax", "entities"]
        case "objects":
            columns["objects"] = "logits", [{"objects": THRESHOLD}]
        case "table":
            columns = {value.name: (value.name, []) for value in graph.outputs}
    columns |= _explanations(options, graph) if options else {}
    return {name: OutputColumnOptions(tensor=tensor, apply=apply) for name, (tensor, apply) in columns.items()}


def _explanations(options: ModelKeys, graph: Graph) -> dict[str, tuple[str, list[Any]]]:
    if not options.explain:
        return {}
    if "contributions" not in graph.facts.labels:
        raise SpecError(f"Cannot explain {options.path}: {graph.facts.unexplained}. Remove model.explain.")
    if options.explain == "all":
        return {name: (name, []) for name in ("contributions", "baseline")}
    return {"reasons": ("contributions", [{"reasons": options.explain}])}


def chosen_columns(
    options: ModelKeys, usual: Mapping[str, OutputColumnOptions], graph: Graph
) -> dict[str, OutputColumnOptions]:
    """A job's `outputs` may name the usual columns as it does tensors. `explain` adds those that it leaves out."""
    if not options.outputs:
        return dict(usual)
    chosen, named = {}, {each.tensor for each in options.outputs.values()}
    for name, own in options.outputs.items():
        base = usual.get(own.tensor) if graph.facts.task else None
        chosen[name] = own.model_copy(update={"tensor": base.tensor, "apply": base.apply + own.apply}) if base else own
    return chosen | {name: usual[name] for name in _explanations(options, graph) if name not in {*named, *chosen}}
