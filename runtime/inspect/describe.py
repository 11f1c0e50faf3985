"""What `batchinfer inspect` prints: inputs, outputs, kernels and the memory plan."""

from ..errors import RunError
from ..execute import Planner, PreparedModel, Step, Threads
from ..ir import Dim, Value

EXAMPLE_SIZE = 64


def describe(model: PreparedModel) -> str:
    sections = {
        "Inputs": [str(model.types[slot]) for slot in model.inputs.values()],
        "Outputs": [f"{name}: {str(model.types[slot]).rpartition(': ')[2]}" for name, slot in model.outputs.items()],
        f"Nodes, with each kernel's score on {model.target}": _nodes(model.steps),
        "Rewrites that were declined": model.declined,
        "Memory": _memory(model),
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)


def _nodes(steps: list[Step]) -> list[str]:
    rows = []
    for step in steps:
        best, *beaten = (f"{kernel} {score}" for kernel, score in step.scores.items())
        rows.append([step.name[-48:], step.op, f"{best} over {', '.join(beaten)}" if beaten else best, step.detail])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _memory(model: PreparedModel) -> list[str]:
    """Plans without running, with every size that the model leaves open set to an example."""

    def example(slot: int) -> Value:
        kind = model.types[slot]
        return Value(kind.dtype, kind.shape and tuple(EXAMPLE_SIZE if isinstance(n, Dim) else n for n in kind.shape))

    planner, plan, arrived, arena_bytes = Planner(model, Threads(1)), None, model.inputs.values(), 0
    weights = f"weights: {model.weight_bytes:,} bytes, shared by the engines on a machine"
    try:
        while plan is None or plan.outline.stop < len(model.steps):
            plan = planner.plan(plan, {slot: example(slot) for slot in arrived})
            arena_bytes = max(arena_bytes, plan.layout.arena_bytes)
            arrived = plan.outline.unknown
    except RunError:
        return [weights, "arena and scratch: depend on the inputs' sizes"]
    sizes, scratch_bytes = f"with every open size at {EXAMPLE_SIZE}", planner.scratch.buffer.size
    return [weights, f"arena: {arena_bytes:,} bytes {sizes}", f"scratch: {scratch_bytes:,} bytes for each thread"]
