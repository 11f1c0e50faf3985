"""What was odd about the data, though it did not stop the job."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, Self

from ..wording import count

Kind = Literal["nulls", "unseen", "truncated", "frames", "not_finite", "blank"]

WORDING: dict[Kind, str] = {
    "nulls": "with a null",
    "unseen": "with a category that the model has never seen",
    "truncated": "with text cut to the length limit",
    "frames": "with an image of several pages or frames, of which only the first was scored",
    "not_finite": "with a result that is not finite",
    "blank": "skipped for being blank",
}
MAX_EXAMPLES = 5


@dataclass(frozen=True, order=True)
class Unseen:
    column: str
    value: str
    nearest: str
    """The known category most like it."""


@dataclass
class Findings:
    rows: Counter[tuple[str, Kind]] = field(default_factory=Counter)
    """How many rows of each column had each kind of finding."""
    examples: Counter[Unseen] = field(default_factory=Counter)
    """The commonest unseen categories of each column."""

    @classmethod
    def of(cls, column: str, kind: Kind, rows: int) -> Self:
        return cls(Counter({(column, kind): rows} if rows else {}))

    def __bool__(self) -> bool:
        return bool(self.rows)

    def __add__(self, other: "Findings") -> "Findings":
        if not other:
            return self
        examples, taken = Counter[Unseen](), Counter[str]()
        for example, rows in (self.examples + other.examples).most_common():
            taken[example.column] += 1
            if taken[example.column] <= MAX_EXAMPLES:
                examples[example] = rows
        return Findings(self.rows + other.rows, examples)

    def lines(self) -> list[str]:
        lines = []
        for (column, kind), rows in sorted(self.rows.items()):
            line = f"{'the input' if kind == 'blank' else repr(column)}: {count(rows, 'row')} {WORDING[kind]}"
            examples = (example for example, _ in self.examples.most_common() if example.column == column)
            shown = ", ".join(f"{each.value!r} (nearest known: {each.nearest!r})" for each in examples)
            lines.append(f"{line}: {shown}" if kind == "unseen" else line)
        return lines
