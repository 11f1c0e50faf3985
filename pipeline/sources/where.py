"""Sets of rows that are told by their values: what `input.where` asks for, and what a file or row group may hold."""

import re
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from datetime import date, datetime
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..errors import SpecError
from ..rows.arrays import decoded, is_text, value_type
from ..rows.names import require
from .types import is_number

DAY = r"\d{4}-\d\d-\d\d"


class Values(NamedTuple):
    """Of one column."""

    ranges: list[tuple[Any, Any]]
    """Each includes its ends. None is no end."""
    null: bool = False

    @classmethod
    def of(cls, value: Any) -> "Values":
        return cls([], True) if value is None else cls([(value, value)])

    def __and__(self, other: "Values") -> "Values":
        ends = ((_end(max, a[0], b[0]), _end(min, a[1], b[1])) for a in self.ranges for b in other.ranges)
        return Values(
            [(low, high) for low, high in ends if None in (low, high) or low <= high], self.null and other.null
        )


Box = Mapping[str, Values]
"""The rows that have these values. Any other column may have any."""


def _end(choose: Any, *ends: Any) -> Any:
    return choose((end for end in ends if end is not None), default=None)


def overlap(one: Box, other: Box) -> Box:
    return {**one, **other} | {name: one[name] & other[name] for name in one.keys() & other.keys()}


def verdict(bounds: Box, boxes: Iterable[Box]) -> bool | None:
    """True if all rows within the bounds are in one of the boxes, False if none is, and None if only they can tell."""
    found = False
    for both in (overlap(bounds, box) for box in boxes):
        if both == bounds:
            return True
        found = None if all(map(any, both.values())) else found
    return found


def matching(batch: pa.RecordBatch, boxes: Iterable[Box]) -> np.ndarray:
    nothing = np.zeros(len(batch), bool)
    inside = (reduce(and_, (_among(batch, *each) for each in box.items()), ~nothing) for box in boxes)
    return reduce(or_, inside, nothing)


def _among(batch: pa.RecordBatch, name: str, values: Values) -> np.ndarray:
    import pyarrow.compute as pc

    def holds(function: str, *operands: Any, options: Any = None) -> np.ndarray:
        return pc.call_function(function, [column, *operands], options).fill_null(False).to_numpy(False)

    column = decoded(batch[name])
    if types.is_null(column.type):
        return np.full(len(column), values.null)
    if types.is_integer(column.type) and column.type != pa.uint64():
        column = column.cast(pa.int64())
    elif types.is_timestamp(column.type):  # Python's times have microseconds
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    points = pa.array([low for low, high in values.ranges if low == high is not None], column.type)
    found = holds("is_in", options=pc.SetLookupOptions(points)) | (holds("is_null") & values.null)
    if any(isinstance(end, str) and re.match(DAY, end) for ends in values.ranges for end in ends):
        is_day = holds("match_substring_regex", options=pc.MatchSubstringOptions(f"^({DAY}|$)"))
        if not (is_day | holds("is_null")).all():
            raise SpecError(
                f"input.where has a date for {name!r}, which is text that is not all like 2027-01-31. "
                "Write its dates in that way, or list the values as the input spells them."
            )
    for low, high in values.ranges:
        ends = (("greater_equal", low), ("less_equal", high)) if low != high or low is None else ()
        tests = [holds(function, pa.scalar(end, column.type)) for function, end in ends if end is not None]
        found |= reduce(and_, tests, holds("is_valid")) if ends else False
    return found


def parse_where(given: Mapping[str, Any], schema: pa.Schema) -> Box:
    box = {}
    for name, wanted in given.items():
        type_ = value_type(schema.field(require(name, schema.names, "input.where")).type)
        try:
            box[name] = _parse(wanted, type_)
        except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
            raise SpecError(
                f"input.where cannot compare {name!r}, which is {type_}, with {wanted}: {error}."
            ) from error
    return box


def _parse(wanted: Any, type_: pa.DataType) -> Values:
    if not isinstance(wanted, Mapping):
        items = wanted if isinstance(wanted, list | tuple | Set | range | np.ndarray) else [wanted]
        ranges = [(typed(each, type_), _last(each, type_)) for each in items if each is not None]
        return Values(sorted(set(ranges)), any(each is None for each in items))
    if not wanted or wanted.keys() - {"min", "max"}:
        raise ValueError("give a value, a list of values, or min and max")
    if is_text(type_) and any(re.fullmatch(r"-?[\d.]+", str(each)) for each in wanted.values()):
        raise ValueError("as text, 10 comes before 9. Give the column a type in input.types")
    return Values([(typed(wanted.get("min"), type_), _last(wanted.get("max"), type_))])


def _last(value: Any, type_: pa.DataType) -> Any:
    """Among times, a date means all of that day. As text, they have a space or a T after it."""
    is_day = re.fullmatch(DAY, str(value))
    if is_day and is_text(type_):
        return f"{value}T~"
    return typed(f"{value} 23:59:59.999999" if is_day and types.is_timestamp(type_) else value, type_)


def typed(value: Any, type_: pa.DataType) -> Any:
    """As Python has a value of that type. A time with no offset is in its column's zone."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        raise ValueError("give a value, a list of values, or min and max")
    if value is None or is_text(type_) or types.is_null(type_):
        return value if value is None else str(value)
    if types.is_timestamp(type_):
        time = datetime.fromisoformat(str(value))
        if time.tzinfo and not type_.tz:
            raise ValueError("the column has no time zone")
        return time if time.tzinfo or not type_.tz else time.replace(tzinfo=pa.scalar(0, type_).as_py().tzinfo)
    if not (is_number(type_) or types.is_date(type_) or types.is_boolean(type_)):
        raise ValueError("it takes only numbers, text, dates and times")
    if types.is_date(type_):
        return date.fromisoformat(str(value).removesuffix(" 00:00:00"))
    if types.is_integer(type_):
        return pa.scalar(int(str(value)), type_ if type_ == pa.uint64() else pa.int64()).as_py()
    return pa.scalar(str(value)).cast(type_).as_py()


def to_json(box: Box) -> dict[str, Any]:
    def plain(end: Any) -> Any:
        return end if end is None else str(end)

    return {name: [[list(map(plain, ends)) for ends in each.ranges], each.null] for name, each in box.items()}


def from_json(record: Mapping[str, Any], schema: pa.Schema) -> Box:
    """A column that has since gone, or changed its kind, may have any value."""
    box = {}
    for name, (ranges, null) in record.items():
        with suppress(KeyError, ValueError, OverflowError):
            type_ = value_type(schema.field(name).type)
            box[name] = Values([(typed(low, type_), typed(high, type_)) for low, high in ranges], null)
    return box
