"""The driver's side of `tolerance`: has a worker choose the precisions, keeps the choice, and sums up the checks."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from ...output.parts import Staged
from ...sources.sampling import Places, spread_places
from ...sources.spans import Layout
from .choosing import MIN_JOB_ROWS, Stakes
from .precisions import Choices


@dataclass
class _Tally:
    rows: Counter[str] = field(default_factory=Counter)
    """By precision."""
    rows_checked: int = 0
    worst: float = 0.0
    shards_redone: int = 0
    excess: float = 0.0


class Tuning:
    """`record` is told each change of choice, before any part that was scored under it is published."""

    def __init__(self, tolerances: Mapping[int, float], choices: Choices, record: Callable[[Choices], None]) -> None:
        self._tolerances, self.choices, self._record = tolerances, choices, record
        self._tallies = defaultdict[int, _Tally](_Tally)
        self._why_not = "narrowing cannot pay, as the job is short or the model has no large float32 products"
        self._rows_left = 0
        self.wants_a_worker = self.is_choosing = False

    def plan(self, rows_left: int) -> None:
        self._rows_left = rows_left
        self.wants_a_worker = bool(self._tolerances) and not self.choices and rows_left >= MIN_JOB_ROWS

    async def choose(
        self, choose: Callable[[Places, Stakes], Awaitable[Choices]], layout: Layout, workers: int
    ) -> None:
        """The first worker to start chooses, and no other tries again: a row of the sample may be what killed it."""
        self.wants_a_worker, self.is_choosing = False, True
        stakes = Stakes(layout.total_rows, self._rows_left / workers)
        why_not, self._why_not = self._why_not, "choosing a precision did not finish"
        try:
            choices = await choose(spread_places(layout, stakes.sample_rows()), stakes)
        finally:
            self.is_choosing = False
        self._why_not = why_not
        if choices:
            self._adopt(choices)
        for place, choice in choices.items():
            if choice.is_narrow:
                self._tallies[place].rows_checked += choice.sample_rows
                self._tallies[place].worst = choice.sample_error

    def note(self, staged: Staged) -> None:
        """Where a shard had to be widened, so is the rest of the job."""
        for place in self._tolerances:
            tally, guard = self._tallies[place], staged.guards.get(place)
            tally.rows[str(guard.choice) if guard else "float32"] += staged.part.rows_written
            if guard is None:
                continue
            tally.rows_checked += guard.rows_checked
            tally.worst, tally.excess = max(tally.worst, guard.worst), max(tally.excess, guard.excess)
            tally.shards_redone += guard.excess > 0
            if guard.choice.narrowness < self.choices[place].narrowness:
                self._adopt({place: guard.choice})

    def lines(self) -> list[str]:
        several = len(self._tolerances) > 1
        return [f"step {at + 1}: {line}" if several else line for at in self._tolerances for line in self._describe(at)]

    def _adopt(self, choices: Choices) -> None:
        self.choices = {**self.choices, **choices}
        self._record(self.choices)

    def _describe(self, place: int) -> list[str]:
        tally, choice, tolerance = self._tallies[place], self.choices.get(place), self._tolerances[place]
        if choice is None:
            return [f"float32: {self._why_not}"] if tally.rows else []
        if not (choice.is_narrow or tally.shards_redone):
            return [f"float32: nothing narrower was safely within the tolerance of {tolerance:g}"]
        lines = [f"{name} for {rows:,} rows" for name, rows in tally.rows.most_common() if rows] or [str(choice)]
        if tally.rows_checked:
            lines.append(
                f"worst error seen {tally.worst:.1e} in {tally.rows_checked:,} sampled rows; tolerance {tolerance:g}"
            )
        if tally.shards_redone:
            lines.append(
                f"shards redone wider: {tally.shards_redone:,}, for an error of {tally.excess:.1e}. "
                "Narrower shards may hold such rows too, unsampled."
            )
        return lines
