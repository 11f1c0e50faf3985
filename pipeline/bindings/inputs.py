"""All that feeds one model."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ...runtime import Graph
from ..errors import SpecError
from ..options.model import Unquoted
from ..sources import CATEGORIES
from .arrays import arrow_type, is_bytes, is_text
from .calls import Feed
from .columns import ColumnFeed, TensorFeed
from .images import ImageFeed
from .matching import require
from .ports import OpenPort
from .text import TextFeed

WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
WORDS |= {f"{sign}.{name}": float(sign + name) for sign in ("", "+", "-") for name in ("inf", "nan")}


@dataclass
class Inputs:
    ports: list[OpenPort]
    text: TextFeed | None
    image: ImageFeed | None
    bound: list[ColumnFeed | TensorFeed] | None = None
    """The ports with their columns. After a Python step, only the first batch tells what columns there are."""

    def bind(self, schema: pa.Schema) -> "Inputs":
        for name in self.text.columns if self.text else []:
            type_ = schema.field(require(name, schema.names, "model.text")).type
            if not (is_text(type_) or pa.types.is_null(type_)):
                raise SpecError(f"Column {name!r} is {type_}, but model.text needs strings.")
        for name in self.image.columns if self.image else []:
            type_ = schema.field(require(name, schema.names, "model.image.column")).type
            has_bytes = isinstance(type_, pa.StructType) and "bytes" in type_.names
            if not (is_bytes(type_) or is_text(type_) or has_bytes or pa.types.is_null(type_)):
                raise SpecError(f"Column {name!r} is {type_}, but model.image needs the bytes or the paths of files.")
        return replace(self, bound=[port.bind(schema) for port in self.ports])

    @property
    def feeds(self) -> list[Feed]:
        return [feed for feed in (*(self.bound or []), self.text, self.image) if feed]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for feed in self.feeds for name in feed.columns))

    def uses(self, available: list[str]) -> Iterator[tuple[str, pa.DataType | None]]:
        """Each column that is read, with the type that text is best parsed to for it, if any."""
        for feed in self.feeds:
            dtype = feed.port.dtype if isinstance(feed, ColumnFeed) else None
            parsed = None if dtype is None else CATEGORIES if dtype.kind == "O" else arrow_type(dtype)
            yield from ((name, parsed) for name in feed.columns)
        for port in self.ports if self.bound is None else []:
            yield from ((name, None) for name in port.candidates(available))


def typed_constants(graph: Graph, constants: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each if graph.value(name).dtype == object else _as_numbers(each) for name, each in constants.items()}


def _as_numbers(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_numbers(each) for each in value]
    if not isinstance(value, Unquoted):
        return value
    for parse in (int, lambda text: int(text, 0), float):
        with suppress(ValueError):
            return parse(value)
    return WORDS.get(value.lower(), value)
