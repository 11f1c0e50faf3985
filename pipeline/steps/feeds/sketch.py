"""The `model:` section that `batchinfer init` drafts, to which each kind of feed adds its lines."""

import json
import re
from collections.abc import Iterable

import pyarrow as pa

from ....runtime import Graph, Value, sizes
from ...rows.arrays import is_list
from ...rows.names import namesake

COMMENT_COLUMN = 32


class Sketch:
    def __init__(self, path: str, graph: Graph, rows: pa.Table) -> None:
        self.path, self.graph, self.rows = path, graph, rows
        self.lines: list[str] = []
        self.guesses: list[str] = []
        """What only the user can confirm."""
        self.free = [value for value in graph.inputs if not self._has_own_column(value)]
        """The inputs that are yet to be fed."""
        self.embeddings: dict[str, tuple[list[str], str]] = {}
        """Outputs to write as an embedding: with what operations, and why."""
        self.unpooled: list[str] = []
        """Outputs that the user may want to pool."""

    def add(self, line: str, comment: str = "") -> None:
        self.lines.append(commented(f"  {line}", comment))

    def guess(self, line: str, guess: str) -> None:
        self.add(line, f"CHECK: {guess}")
        self.guesses.append(guess)

    def _has_own_column(self, value: Value) -> bool:
        is_one_value = [size for size in (sizes(value) or ())[1:] if size != 1] in ([], [None])
        column = namesake(value.name, self.rows.column_names)
        return column is not None and (is_one_value or is_list(self.rows[column].type))


def commented(line: str, comment: str = "") -> str:
    return f"{line:<{COMMENT_COLUMN - 2}}  # {ascii(comment)[1:-1]}" if comment else line


def quoted(text: str) -> str:
    """The text as a YAML scalar."""
    if re.fullmatch(r"[\w./]([\w./*-]|:/)*", text) and text.lower() != "null":
        return text
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(text, ensure_ascii=False))


def flow_list(names: Iterable[str]) -> str:
    return f"[{', '.join(map(quoted, names))}]"
