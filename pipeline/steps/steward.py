"""Decisions that all of a job's workers must share. The scheduler carries them, and knows nothing of what they are."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ..rows import Rows
from ..storage import Location

T = TypeVar("T")
Draw = Callable[[int], Rows]
"""Gives about so many rows from across the input."""
Briefs = Mapping[int, Mapping[str, Any]]
"""By the step's place, then by the steward's name."""
Decisions = Mapping[str, Mapping[str, Any]]
"""Likewise, as JSON."""


class ScoreAgain(Exception):
    """A runner has changed its brief. All that was scored under it must be scored again."""


def until_settled(attempt: Callable[[], T]) -> T:
    while True:
        try:
            return attempt()
        except ScoreAgain:
            continue


class Stakes(NamedTuple):
    """The job that a decision is for."""

    rows: int
    rows_left: int
    workers: int = 1


class Question(NamedTuple):
    """Something that takes a runner and a sample to find out. It pickles."""

    activity: str
    sample_rows: int
    most_seconds: float
    ask: Callable[[Any, Draw], Any]
    """Is given the runner, and draws rows as its step would get them."""


Questions = Mapping[tuple[int, str], Question]


class Steward:
    """Keeps one decision on the driver. A brief goes out with each shard; the runner obeys it and writes in it."""

    found_fault = False
    """Whether a dry run should fail."""

    def decision(self) -> Any:
        """As JSON, for the plan. None until there is something that a resume must keep to."""

    def begin(self, folder: Location, *, afresh: bool) -> None:
        """In a run, before any row is scored. It may keep files in this folder of the job's state."""

    def end(self) -> None:
        """Every row has been published."""

    def question(self, stakes: Stakes) -> Question | None:
        """For the first worker. The others score meanwhile."""

    def learn(self, answer: Any) -> None:
        """None if that worker died."""

    def brief(self, seconds: float, *, again: bool) -> Any:
        """For about so much work. `again` if those rows have been scored once, and were refused."""

    def take_back(self, brief: Any, *, died: bool) -> None:
        """After every attempt. If that failed, the brief is as it went out. To hang or lack memory is to die."""

    def verdict(self, brief: Any) -> bool | None:
        """Whether what was scored under it may be published. None to be asked again, after a while."""
        return True

    def count(self, brief: Any) -> None:
        """What was scored under it has been published."""

    def report(self) -> dict[str, list[str]]:
        """Lines for the user, by section."""
        return {}


class Stewards:
    """Those of all the steps."""

    def __init__(self, by_step: Sequence[Mapping[str, Steward]]) -> None:
        self._by_step = by_step
        self._all = {(place, name): each for place, own in enumerate(by_step) for name, each in own.items()}

    @property
    def found_fault(self) -> bool:
        return any(steward.found_fault for steward in self._all.values())

    @property
    def decisions(self) -> Decisions:
        decisions = defaultdict(dict)
        for (place, name), steward in self._all.items():
            if (decision := steward.decision()) is not None:
                decisions[str(place)][name] = decision
        return dict(decisions)

    def begin(self, folder: Location, *, afresh: bool) -> None:
        for steward in self._all.values():
            steward.begin(folder, afresh=afresh)

    def end(self) -> None:
        for steward in self._all.values():
            steward.end()

    def questions(self, stakes: Stakes) -> Questions:
        return {key: question for key, steward in self._all.items() if (question := steward.question(stakes))}

    def learn(self, answers: Mapping[tuple[int, str], Any]) -> None:
        for key, answer in answers.items():
            self._all[key].learn(answer)

    def brief(self, seconds: float, *, again: bool = False) -> Briefs:
        steps = enumerate(self._by_step)
        return {at: {name: each.brief(seconds, again=again) for name, each in own.items()} for at, own in steps}

    def take_back(self, briefs: Briefs, *, died: bool = False) -> None:
        for steward, brief in self._with(briefs):
            steward.take_back(brief, died=died)

    def verdict(self, briefs: Briefs) -> bool | None:
        verdicts = {steward.verdict(brief) for steward, brief in self._with(briefs)}
        return False if False in verdicts else None if None in verdicts else True

    def count(self, briefs: Briefs) -> None:
        for steward, brief in self._with(briefs):
            steward.count(brief)

    def report(self) -> dict[str, list[str]]:
        sections = defaultdict(list)
        for (place, _), steward in self._all.items():
            for section, lines in steward.report().items():
                sections[section] += of_step(place, self._by_step, lines)
        return sections

    def _with(self, briefs: Briefs) -> list[tuple[Steward, Any]]:
        return [(steward, briefs[place][name]) for (place, name), steward in self._all.items()]


def of_step(place: int, steps: Sequence[Any], lines: list[str]) -> list[str]:
    return [f"step {place + 1}: {line}" for line in lines] if len(steps) > 1 else lines
