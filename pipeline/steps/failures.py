"""An exception in a step, as the reason for a rejected row and as a traceback for the step's author."""

import os
import re
import traceback
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..shortage import causes
from .step import RowError

MAX_REASON_LENGTH = 1000
MAX_TRACEBACKS = 20
MAX_CAUSES = 3
MAX_FRAMES = 20
MIN_TELLING_LENGTH = 4  # a shorter value would be found in any message
QUOTED_LENGTH = 24  # a longer value is known by its start, as a message may cut it short
MAX_ITEMS = 1000  # of a list or a struct

_OURS = tuple(f"{Path(__file__).parents[2] / layer}/" for layer in ("jobs", "pipeline", "runtime"))
_CALLERS_OF_USERS = ("/python/step.py", "/user_code/importing.py")


def unkept_values(row: pa.RecordBatch, kept: Collection[str]) -> dict[str, str]:
    """The ways in which a message may quote the row's other columns, each with its column's name."""
    quotes = {}
    for name in set(row.schema.names) - {*kept, "_file", "_row"}:
        with suppress(ValueError, OverflowError):  # Arrow has dates and times that Python has not
            quotes |= dict.fromkeys(islice(_spellings(row.column(name)[0].as_py()), MAX_ITEMS), name)
    return {quote: name for quote, name in quotes.items() if len(quote) >= MIN_TELLING_LENGTH}


def reason_for(error: BaseException, hidden: dict[str, str] | None = None) -> str:
    """`hidden` is what `unkept_values` gives."""
    error = _unwrapped(error)
    message = str(error)[: 2 * MAX_REASON_LENGTH]
    for quote, name in sorted((hidden or {}).items(), key=lambda item: -len(item[0])):
        if len(quote) < QUOTED_LENGTH:
            message = f"<{name}>".join(re.split(rf"(?<!\w){re.escape(quote)}(?!\w)", message))
            continue
        first, *others = message.split(quote[:QUOTED_LENGTH])
        rests = (each[len(os.path.commonprefix([each, quote[QUOTED_LENGTH:]])) :] for each in others)  # noqa: RUF071
        message = f"<{name}>".join([first, *rests])
    return f"{type(error).__name__}: {message}"[:MAX_REASON_LENGTH]


def users_traceback(error: BaseException, hidden: dict[str, str] | None = None) -> dict[str, str]:
    """Under a key that is the same for every row that fails in the same way. Empty if no Python step raised it."""
    error = _unwrapped(error)
    if not (frames := _users_frames(error)):
        return {}
    lines = []
    for each in islice(causes(error), MAX_CAUSES):
        lines.append(f"{'after' if lines else 'A step raised'} {reason_for(each, hidden)}\n")
        lines += traceback.format_list(_without_ours(traceback.extract_tb(each.__traceback__))[-MAX_FRAMES:])
    return {f"{type(error).__name__} {[(frame.filename, frame.lineno) for frame in frames]}": "".join(lines)}


def place_of(error: BaseException) -> str:
    """For the end of a message: the last line of the user's own code that the error came through, if any."""
    frames = [frame for frame in _users_frames(_unwrapped(error)) if Path(frame.filename).suffix == ".py"]
    own = [frame for frame in frames if "/lib/python" not in frame.filename]
    return "".join(f" ({frame.filename}, line {frame.lineno})" for frame in own[-1:])


def _unwrapped(error: BaseException) -> BaseException:
    return error.__cause__ or error if isinstance(error, RowError) else error


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.StackSummary.extract(traceback.walk_tb(error.__traceback__), lookup_lines=False)
    return _without_ours(frames) if any(frame.filename.endswith(_CALLERS_OF_USERS) for frame in frames) else []


def _without_ours(frames: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    last = max((at for at, frame in enumerate(frames) if frame.filename.startswith(_OURS)), default=-1)
    return frames[last + 1 :]


def _spellings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _spellings(item)
    elif isinstance(value, str | bytes):
        value = value[: 2 * MAX_REASON_LENGTH]
        yield repr(value).removeprefix("b")[1:-1]
        yield value if isinstance(value, str) else value.decode(errors="replace")
    elif not isinstance(value, bool | None):
        yield str(value)
