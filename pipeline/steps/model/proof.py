"""A job proves its engine: a few real rows also run, one by one, on the graph as its file has it."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from ....runtime import Graph, Node, Target, ops_behind
from ....runtime.operators import traits_of
from ...rows.arrays import evenly
from ..feeds import Call, Tensors
from ..step import RowError
from ..steward import ScoreAgain, Steward
from ..tolerance import FINE, Difference, differs

Way = Literal["engine", "plain", "one by one"]
"""How a model is run: on our engine; else unrewritten, on ONNX Runtime or our references; else that, a row a call."""
Score = Callable[[Call, Tensors], list[pa.Array]]

ROWS_AT_ONCE, LEAST_ROWS, MOST_ROWS = 16, 3, 48
SECONDS = 0.1
THOROUGH_ROWS = 2000  # in a dry run, for up to half of its time
WAIT_SECONDS = 10.0  # for the shard that has the proof, before another gets it too. It then doubles.
MAX_DEATHS = 4
REPORT = "Unless a plugin is the cause, please report this as a bug of batchinfer."


def rounding_of(graph: Graph) -> float:
    """How far apart two right results may be, relative to their size. Flipped roundings to a byte add up."""
    nodes, original = graph.nodes, graph.facts.original
    if original and original.rounding:
        return original.rounding
    if any(traits_of(node).random for node in nodes):
        return np.inf
    products = [node for node in nodes if node.op == "MatMul"] if any(node.op == "Round" for node in nodes) else []
    if any(map(_rounds_to_bytes, nodes)) or any("Round" in ops_behind(node.inputs[0]) for node in products):
        return 0.25
    return 2e-2 if any(value.dtype == np.float16 for node in nodes for value in node.outputs) else FINE


def _rounds_to_bytes(node: Node) -> bool:
    """A mask that is cast, or pixels that are moved, are not rounded."""
    takes_floats = any(x.quantization or (x.dtype and x.dtype.kind == "f") for x in node.inputs)
    return takes_floats and node.op != "Cast" and any(y.dtype in (np.int8, np.uint8) for y in node.outputs)


@dataclass
class Proof:
    """The brief for one shard."""

    way: Way
    rounding: float
    most_rows: int = 0
    """How many of its rows are to be compared."""
    seconds: float = 0.0
    """How much longer that may take."""
    rows: int = 0
    rows_compared: int = 0
    compared: dict[str, list[pa.Array]] = field(default_factory=dict)
    """For each output: the rows as they were found, as they were expected, and as that when nudged."""
    mismatch: str = ""
    obstacle: str = ""
    """Why there can be no proof."""
    crashes: list[str] = field(default_factory=list)
    target: Target | None = None

    @property
    def is_due(self) -> bool:
        if self.rows_compared >= self.most_rows or self.obstacle or self.way == "one by one":
            return False
        return self.seconds > 0 or self.rows_compared < LEAST_ROWS

    def check(self, call: Call, found: dict[str, pa.Array], plain: Score, not_finite: Collection[int]) -> None:
        """`found` is what the whole call gave. Raises ScoreAgain with the next way if that is wrong."""
        expected = self._expected(call, plain)
        for row in expected.keys() & not_finite:  # what becomes of a NaN that was fed is rarely specified
            if not all(np.isfinite(x).all() for x in call.only([row]).tensors.values() if _is_floats(x)):
                del expected[row]
        for at, (name, column) in enumerate(found.items() if expected else ()):
            rows = [[column[row : row + 1], each[at], each[at]] for row, each in expected.items()]
            ours, exact, nudged = self._with_earlier(name, rows)
            if differs(ours, exact, self.rounding, nudged):
                moved = ((_nudged(call.only([row]), plain) or each)[at] for row, each in expected.items())
                ours, exact, nudged = self._with_earlier(name, [[*a[:2], b] for a, b in zip(rows, moved, strict=True)])
                if differs(ours, exact, self.rounding, nudged):
                    self._give_way(f"{name}: {Difference.of(ours, exact).describe(0)}")
            self.compared[name] = [ours, exact, nudged]

    def _with_earlier(self, name: str, rows: list[list[pa.Array]]) -> list[pa.Array]:
        earlier = [self.compared[name]] if name in self.compared else []
        return [pa.concat_arrays(each) for each in zip(*earlier, *rows, strict=True)]

    def check_failure(self, row: Call, error: Exception, plain: Score) -> None:
        with suppress(RowError):
            plain(row, row.tensors)
            self._give_way(f"it fails on a row that the graph can score ({error})")

    def _expected(self, call: Call, plain: Score) -> dict[int, list[pa.Array]]:
        """For a few of its rows, from both ends and between."""
        expected, spread = {}, evenly(len(call), max(ROWS_AT_ONCE, self.most_rows // 3)).tolist()
        for row in takewhile(lambda _: self.is_due, dict.fromkeys([len(call) - 1, *spread[::4], *spread])):
            alone, started = call.only([row]), time.perf_counter()
            try:
                expected[row] = plain(alone, alone.tensors)
            except RowError as error:
                self.obstacle = str(error)
                break
            self.seconds -= time.perf_counter() - started if self.rows_compared else 0  # the first has it loaded
            self.rows_compared += 1
        return expected

    def _give_way(self, mismatch: str) -> None:
        self.way, self.mismatch = "plain" if self.way == "engine" else "one by one", self.mismatch or mismatch
        self.rows_compared = 0
        self.compared.clear()
        raise ScoreAgain


def _is_floats(tensor: Any) -> bool:
    return isinstance(tensor, np.ndarray) and tensor.dtype.kind == "f"


def _nudged(row: Call, plain: Score) -> list[pa.Array] | None:
    """The results with the last bits of the row's floats changed. If that fails, it is no fault of the row's."""
    tensors = dict(row.tensors)
    for name, x in row.tensors.items():
        if _is_floats(x):
            steps = np.random.default_rng(0).choice([-2, 2], x.shape) * np.finfo(x.dtype).eps
            tensors[name] = x * (1 + steps).astype(x.dtype)
    with suppress(RowError):
        return plain(row, tensors)


class Prover(Steward):
    """One shard at a time is given the proof. The others are scored meanwhile, and wait for it to be published.

    The proof may be what kills a worker. So after a death it goes only with rows that have been scored without it.
    """

    def __init__(
        self,
        rounding: float,
        decision: Any,
        note: Callable[[Target | None], None],
        *,
        thorough: bool,
        library: str | None = None,
    ) -> None:
        """`note` is told the CPU type on which the engine has passed, or None when it has not.

        A graph that translates a model is proven by that model's `library`.
        """
        self._note, self._library = note, library
        if decision:
            note(None)
        self._latest = replace(Proof("engine", rounding), **decision or {})
        self._latest.obstacle = "the graph draws random numbers" if rounding == np.inf else ""
        self._is_thorough, self._is_settled = thorough, bool(decision or self._latest.obstacle)
        self._out_since: float | None = None
        self._wait_seconds, self._deaths = WAIT_SECONDS, 0

    def decision(self) -> Any:
        return {"way": self._latest.way, "mismatch": self._latest.mismatch} if self._latest.mismatch else None

    def brief(self, seconds: float, *, again: bool) -> Proof:
        if self._is_settled or not (again or (self._out_since is None and not self._deaths)):
            return Proof(self._latest.way, self._latest.rounding)
        self._out_since = time.monotonic()
        rows, seconds = (THOROUGH_ROWS, seconds / 2) if self._is_thorough else (MOST_ROWS, SECONDS)
        return Proof(self._latest.way, self._latest.rounding, rows, seconds)

    def take_back(self, brief: Proof, *, died: bool) -> None:
        if not brief.most_rows:
            return
        self._out_since, self._deaths = None, self._deaths + died
        if self._deaths >= MAX_DEATHS and not self._is_settled:
            brief.obstacle = "the workers that tried it died, hung or ran out of memory"
        is_news = brief.rows_compared or brief.obstacle or brief.mismatch
        if is_news and (not self._latest.mismatch or brief.way == "one by one"):
            self._latest, self._is_settled, self.found_fault = brief, True, bool(brief.mismatch)
            if brief.mismatch or (brief.rows_compared >= LEAST_ROWS and not brief.obstacle):
                self._note(None if brief.mismatch else brief.target)

    def verdict(self, brief: Proof) -> bool | None:
        """If no proof is on its way, one shard is refused, so as to take it. The others go on waiting."""
        if self._is_settled or brief.most_rows or not brief.rows:
            return not brief.rows or brief.way == self._latest.way
        if self._out_since is not None:
            if time.monotonic() < self._out_since + self._wait_seconds:
                return None
            self._wait_seconds *= 2
        self._out_since = time.monotonic()
        return False

    def report(self) -> dict[str, list[str]]:
        proof = self._latest
        notes = [f"The model runs unrewritten, which is slower, as {each}. {REPORT}" for each in proof.crashes]
        if proof.mismatch and self._library:
            notes.append(
                f"The engine differs from {self._library} ({proof.mismatch}), so the job runs that, which is slower."
            )
        elif proof.mismatch:
            way = "a row at a time" if proof.way == "one by one" else "as it is"
            notes.append(
                f"The engine differs from the model's unrewritten graph on ONNX Runtime ({proof.mismatch}). "
                f"So the job runs that graph {way}, which is slower. {REPORT if proof.way == 'plain' else ''}".rstrip()
            )
        if proof.obstacle:
            notes.append(
                f"The engine is not proven against {self._library or 'the unrewritten graph'}: {proof.obstacle}"
            )
        agreed = [f"{name}: {Difference.of(*each[:2]).describe()}" for name, each in proof.compared.items()]
        return {
            self._library or "ONNX Runtime": agreed if self._is_thorough and not proof.mismatch else [],
            "notes": notes,
        }
