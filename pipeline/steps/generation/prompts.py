"""From a row to the messages about it. Whatever the row holds stays text."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa

from ...errors import SpecError
from ...rows.arrays import decoded, is_bytes, value_type
from ...rows.names import require

PART = re.compile(r"\{([^{}\"'\n]+)\}|\{\{?|\}\}?")
"""Other braces, as in an example of JSON, stand for themselves."""

Messages = list[dict[str, str]]


class Prompt:
    def __init__(self, user: str, system: str | None) -> None:
        self._roles = {role: _parts(text) for role, text in (("system", system), ("user", user)) if text is not None}
        self.columns = list(dict.fromkeys(name for parts in self._roles.values() for name in parts[1::2]))
        if not self.columns:
            raise SpecError("generate.prompt names no column, so every row would get one answer. Put {COLUMN} in it.")

    def check(self, schema: pa.Schema) -> None:
        for name in self.columns:
            if is_bytes(value_type(schema.field(require(name, schema.names, "generate.prompt")).type)):
                raise SpecError(f"Column {name!r} holds bytes, but a prompt needs text. Decode it in a Python step.")

    def fill(self, batch: pa.RecordBatch, controls: re.Pattern, mark: str) -> Iterator[Messages | ValueError]:
        """Where a row's text would make one of the `controls`, the `mark` is put inside that."""
        self.check(batch.schema)
        for values in zip(*(_values(decoded(batch[name])) for name in self.columns), strict=True):
            row = dict(zip(self.columns, map(_as_text, values), strict=True))
            if None in values:
                yield ValueError(f"{self.columns[values.index(None)]!r} is null")
                continue
            filled = {role: [row[p] if at % 2 else p for at, p in enumerate(own)] for role, own in self._roles.items()}
            yield [{"role": role, "content": _defused(parts, controls, mark)} for role, parts in filled.items()]


def _parts(template: str) -> list[str]:
    """Plain text and the names of columns, in turn."""
    parts, done, opened = [""], 0, []
    while found := PART.search(template, done):
        parts[-1] += template[done : found.start()] + ("" if found[1] else found[0][0])
        parts += [found[1], ""] if found[1] else []
        done = found.end()
        if found[0] in ("{", "{{"):
            opened.append(found[0])
        elif not found[1] and opened and opened.pop() == "{":  # so in nested JSON, `}}` is two
            done = found.start() + 1
    return [*parts[:-1], parts[-1] + template[done:]]


def _values(column: pa.Array) -> list[Any]:
    """A float32 has its own few digits, not a float64's."""
    return (column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column).to_pylist()


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)


def _defused(parts: Sequence[str], controls: re.Pattern, mark: str) -> str:
    ends = list(accumulate(map(len, parts)))
    of_the_row = list(zip(ends[::2], ends[1::2], strict=False))

    def broken(found: re.Match) -> str:
        is_the_rows = any(start < found.end() and found.start() < stop for start, stop in of_the_row)
        return mark.join(found[0]) if is_the_rows else found[0]

    return controls.sub(broken, "".join(parts))
