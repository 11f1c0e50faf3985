"""`batchinfer inspect`: a model as the engine runs it."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ... import runtime
from ...pipeline.errors import SpecError
from ...pipeline.rows.names import listed
from ...pipeline.steps.model import load_model, task_columns
from ...pipeline.steps.user_code import UserCode, import_plugin
from ...pipeline.wording import count
from ...runtime import Engine, Graph, ModelError, PreparedModel, RunError
from ..terminal import say, say_headline, say_sections

NAME_WIDTH = 48
Inputs = dict[str, np.ndarray]


def inspect_model(path: str, sizes: str, plugins: Sequence[str], *, profiles: bool, verifies: bool) -> int:
    """Print the report, and return the exit code."""
    if not re.fullmatch(r"[1-9]\d{0,8}(x[1-9]\d{0,8})*", sizes):
        raise SpecError(f"--sizes cannot be {sizes!r}. Write whole numbers from 1, as in 1000, 8x128 or 8x3x224.")
    with (code := UserCode(str(Path.cwd()))).loading():
        for module in plugins:
            import_plugin(module, code.folder)
        return _report(path, sizes, profiles=profiles, verifies=verifies)


def _report(path: str, sizes: str, *, profiles: bool, verifies: bool) -> int:
    try:
        _, graph = load_model(path)
        model = runtime.prepare(graph, keep_nodes=verifies)
        if graph.facts.task:
            say("\n  ".join(["Model", *_facts_lines(graph)]) + "\n")
        say(runtime.describe(model))
        if not (profiles or verifies):
            return 0
        inputs = runtime.make_up_inputs(graph.inputs, [int(size) for size in sizes.split("x")])
        say("\n  ".join(["\nMade-up inputs", *(f"{name}: {list(x.shape)}" for name, x in inputs.items())]))
        if profiles:
            say("\n  ".join(["\nProfile, on one thread", *_profile_lines(model, inputs)]))
        return _say_verdict(model, inputs) if verifies else 0
    except ModelError as error:
        raise SpecError(str(error)) from error
    except RunError as error:
        raise SpecError(f"The model cannot run on made-up inputs. Other --sizes may help.\n{error}") from error


def _facts_lines(graph: Graph) -> list[str]:
    facts = graph.facts
    features = [
        f"{field.name or at}{f' ({len(field.categories):,} categories)' * bool(field.categories)}"
        for at, field in enumerate(facts.fields)
        if field.input
    ]
    lines = [*facts.notes, f"reads: {facts.medium or listed(features) or 'the columns under model.inputs.x'}"]
    lines.append(f"writes: {listed(task_columns(graph))}")
    return lines + [
        f"labels: {listed(map(str, facts.labels[name]))}"
        for name in ("logits", "probabilities")
        if name in facts.labels
    ]


def _profile_lines(model: PreparedModel, inputs: Inputs) -> list[str]:
    with Engine(model) as engine:
        seconds, operations = runtime.profile(engine, inputs), runtime.count_operations(engine, inputs)
    total = sum(seconds.values()) or 1e-9

    def line(taken: float, done: int, label: str) -> str:
        speed = f"{done / taken / 1e9:,.1f}" if done and taken > 0 else "-"
        return f"{taken * 1e3:10,.3f} {taken / total:6.1%} {speed:>8}  {label}"

    steps = [step for step in model.steps if step.name in seconds]
    width = max((len(step.name[-NAME_WIDTH:]) for step in steps), default=0)
    lines = [f"{'ms':>10} {'share':>6} {'Gop/s':>8}  node"]
    for step in steps:
        label = f"{step.name[-NAME_WIDTH:]:{width}}  {step.op} ({type(step.kernel).__name__})"
        lines.append(line(seconds[step.name], operations[step.name], label))
    return [*lines, line(total, operations.total(), "total")]


def _say_verdict(model: PreparedModel, inputs: Inputs) -> int:
    verdict = runtime.verify(model, inputs)
    say("")
    if verdict.culprit:
        say_headline("Differs:", "red", f"{verdict.culprit} is the first that differs from its reference")
        say_sections({"output": [verdict.difference]})
        return 1
    say_headline("Verified:", "green", f"none of {count(len(verdict.compared), 'node')} differs from its reference")
    unchecked = [str(step) for step in model.steps if step.name in verdict.unchecked]
    say_sections({"no reference": unchecked})
    return 0
