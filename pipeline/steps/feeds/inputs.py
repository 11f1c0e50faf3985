"""All that feeds one model."""

from dataclasses import dataclass, replace

import pyarrow as pa

from ...errors import SpecError
from ...rows.arrays import arrow_type, is_bytes, is_text
from ...rows.names import require
from ...sources import CATEGORIES
from .calls import Call, Feed, Loaded, plan_calls
from .columns.feed import ColumnFeed, TensorFeed
from .columns.ports import OpenPort
from .image.feed import ImageFeed
from .notes import Notes, good_rows
from .text.feed import TextFeed

# Texts and images grow when they are prepared, so only this many are held at once.
TEXTS_AT_ONCE = 8192
IMAGES_AT_ONCE = 32


@dataclass
class Feeds:
    ports: list[OpenPort]
    text: TextFeed | None
    image: ImageFeed | None
    bound: list[ColumnFeed | TensorFeed] | None = None
    """The ports with their columns. After a Python step, only the first batch tells what columns there are."""

    def bind(self, schema: pa.Schema) -> "Feeds":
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

    @property
    def is_bound(self) -> bool:
        return self.bound is not None

    @property
    def at_once(self) -> int | None:
        """The most rows to load together, where that is costly. Such rows are also worth searching for repeats."""
        return IMAGES_AT_ONCE if self.image else TEXTS_AT_ONCE if self.text else None

    def reads(self, schema: pa.Schema) -> dict[str, pa.DataType | None]:
        """Each column that is read, with the type that text is best parsed to for it, if any."""
        ports = self.ports if self.bound is None else []
        read = dict.fromkeys(name for port in ports for name in port.candidates(schema.names))
        for feed in self.feeds:
            dtype = feed.port.dtype if isinstance(feed, ColumnFeed) else None
            parsed = None if dtype is None else CATEGORIES if dtype.kind == "O" else arrow_type(dtype)
            read |= {name: parsed if read.get(name, parsed) == parsed else None for name in feed.columns}
        return {name: read[name] for name in schema.names if name in read}

    def calls(self, batch: pa.RecordBatch, notes: Notes, *, most: int, fixed: int | None, pads: bool) -> list[Call]:
        loaded = [feed.load(batch, notes) for feed in self.feeds]
        if fixed:
            loaded = [replace(each, capacity=fixed) for each in loaded]
        good = good_rows(len(batch), notes.errors) if notes.errors else None
        return [Call(loaded, rows, fixed) for rows in plan_calls(len(batch), good, loaded, most, pads=pads)]

    def trial(self) -> list[Call]:
        """A made-up row without and with padding, if calls may be padded."""
        if not self.text or not self.text.pads or self.text.fixed_length or self.ports or self.image:
            return []
        return [Call([Loaded(lambda rows, each=each: each)], slice(0, 1)) for each in self.text.trial()]
