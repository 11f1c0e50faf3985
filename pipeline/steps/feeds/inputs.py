"""All that feeds one model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from ...errors import SpecError
from ...rows.arrays import arrow_type, is_bytes, is_text
from ...rows.names import require
from ...sources import CATEGORIES
from .calls import Feed
from .columns.feed import ColumnFeed, TensorFeed
from .columns.ports import OpenPort
from .image.feed import ImageFeed
from .text.feed import TextFeed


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
