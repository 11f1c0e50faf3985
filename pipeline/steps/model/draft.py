"""The keys of a model that suit its graph and some rows, for `batchinfer init`."""

from collections.abc import Callable

import pyarrow as pa

from ...storage.hub import pin
from ..feeds import Sketch, feed_kinds, flow_list, quoted
from .loading import load_model


def sketch_model(path: str, sample: Callable[[list[str]], pa.Table]) -> Sketch:
    """`sample` is given the names of the model's inputs."""
    pinned = pin([path])[path]
    graph = load_model(pinned)
    sketch = Sketch(pinned, graph, sample([value.name for value in graph.inputs]))
    sketch.add(f"path: {quoted(path)}")
    for kind in reversed(feed_kinds()):
        kind.draft(sketch)
    sketch.add("outputs:", "output column: tensor")
    for value in graph.outputs:
        _add_output(sketch, value.name)
    sketch.add("# tolerance: 1e-3", "accept this error for speed; default: none")
    return sketch


def _add_output(sketch: Sketch, tensor: str) -> None:
    def applied(operations: str) -> str:
        return f"{{tensor: {quoted(tensor)}, apply: {operations}}}"

    apply, why = sketch.embeddings.get(tensor, ([], ""))
    name = "embedding" if apply else tensor
    while name in sketch.rows.column_names:
        name = f"predicted_{name}"
    sketch.add(f"  {quoted(name)}: {applied(flow_list(apply)) if apply else quoted(tensor)}", why)
    if tensor in sketch.unpooled:
        guess = f"{tensor} has a vector for each token; pool it?"
        sketch.guess(f"  # embedding: {applied('[mean_pool, normalize]')}", guess)
    elif tensor == "logits" and not apply:
        sketch.add(f"  # top: {applied('[softmax, {top_k: 5}], labels: config.json')}")
