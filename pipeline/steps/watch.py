"""What lies outside a job and yet decides a step's results. A resume compares it with what is on record."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..sources import InputFile
from ..storage import Location


@dataclass(frozen=True)
class OwnFiles:
    """The job's, which come and go with no effect on any step."""

    output: Location
    state: Location
    inputs: Sequence[InputFile]


class Watch(Protocol):
    record: str
    """Its entry in the plan's fingerprint. Empty for none."""

    def change(self, recorded: str) -> str | None:
        """What to tell the user, if it differs from that in a way that matters."""
        ...


@dataclass
class Digest:
    """Any change matters. Unlike a part of the fingerprint, it is taken on trust where there is none on record."""

    record: str

    def change(self, recorded: str) -> str | None:
        return f"was {recorded}, is {self.record}" if recorded else None
