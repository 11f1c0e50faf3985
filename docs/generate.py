"""Write the pages that follow from the code: python docs/generate.py [FOLDER]."""

import sys
from collections import defaultdict
from pathlib import Path

import onnx.defs

from batchinfer.jobs.spec.schema import job_schema
from batchinfer.runtime import Node
from batchinfer.runtime.backends import backends
from batchinfer.runtime.backends.cpu.kernels.tuned import TunedKernel
from batchinfer.runtime.backends.cpu.rewrites.expansions import EXPAND
from batchinfer.runtime.backends.cpu.rewrites.transposes import MOVE_CHANNELS
from batchinfer.runtime.compile.rewrites.lower import LOWER
from batchinfer.runtime.execute.kernel import _registered
from batchinfer.runtime.operators import OPERATORS, OURS, traits_of

INTRODUCTION = """\
# Operators

<!-- Made by docs/generate.py from the engine's registries. Run `make docs` to renew it. -->

Each operator is listed with the best tier that it can get. A node whose types, attributes or opset that tier does not
cover gets the next one. `batchinfer inspect MODEL` shows what each node of a model got.

| Tier | Runs as |
|---|---|
| tuned | generated machine code, by the kernels named or after the rewrite named |
| view | another shape for the same memory |
| expanded | simpler operators, each in its own tier |
| reference | NumPy, where that is faster than a hand-over to ONNX Runtime |
| delegate | ONNX Runtime with its optimizer off, if it loads the node and is not \
[known to get it wrong](trees.md#where-onnx-runtime-differs); else NumPy |

The last column says whether the operator has a NumPy definition, which `delegate=False` falls back on and
`inspect --verify` compares with. Rewrites also take whole patterns from the delegate, such as the
`DynamicQuantizeLinear` and `MatMulInteger` of a dynamically quantized product.
"""
TITLES = {"": "ONNX", OURS: "Made by rewrites and bindings"}


def tier_of(domain: str, op: str) -> tuple[str, list[str]]:
    """The tier, and the kernels or rewrites that give it."""
    kernels = sorted((kernel for name, kernel in _registered if name == op), key=lambda kernel: kernel.__name__)
    tuned = [kernel.__name__ for kernel in kernels if issubclass(kernel, TunedKernel)]
    node = Node(op, [], [], domain=domain)
    rules = [rule for rule in (*LOWER, *EXPAND, *MOVE_CHANNELS) if any(each.accepts(node) for each in rule.patterns)]
    versions = OPERATORS.get((domain, op), [])
    if traits_of(node).view:
        return "view", []
    if tuned or rules:
        return "tuned", tuned + [rule.function.__name__ for rule in rules]
    if op == "Constant":
        return "read as a weight", []
    if any(version.expansion for version in versions):
        return "expanded", []
    is_ours = domain == OURS or any(version.glue for version in versions)
    return "reference" if is_ours else "delegate", [kernel.__name__ for kernel in kernels]


def operators_page() -> str:
    backends()  # registers their kernels
    standard = {(each.domain, each.name) for each in onnx.defs.get_all_schemas() if each.domain in ("", "ai.onnx.ml")}
    rows = defaultdict(list)
    for domain, op in sorted(standard | {key for key, versions in OPERATORS.items() if versions}):
        tier, names = tier_of(domain, op)
        by = ", ".join(f"`{name}`" for name in names)
        rows[domain].append(f"| {op} | {tier} | {by} | {'yes' if OPERATORS.get((domain, op)) else 'no'} |\n")
    head = "| Operator | Tier | By | NumPy |\n|---|---|---|---|\n"
    domains = sorted(rows, key=lambda domain: domain == OURS)
    return INTRODUCTION + "".join(f"\n## {TITLES.get(each, each)}\n\n{head}{''.join(rows[each])}" for each in domains)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    (folder / "operators.md").write_text(operators_page(), encoding="utf-8")
    (folder / "job.schema.json").write_text(job_schema() + "\n", encoding="utf-8")
