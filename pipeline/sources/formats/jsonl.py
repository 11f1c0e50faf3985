"""JSON Lines. Arrow parses each block; one that it refuses is gone through line by line."""

import json
import math
import re
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.json as pajson
from pyarrow import types

from ...errors import SpecError
from ...rows.arrays import has_infinity, one_batch
from ..types import map_type
from .format import Chunk, Hints, InputFile, Request, partition_of
from .text import NOT_UTF8, WHITESPACE, TextFormat, block_bytes, count_lines, parse_blocks, read_block

HEAD_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_SAMPLE_CELLS = 20_000_000

KEY = re.compile(rb'"([^"]*+)"\s*+:')
LARGE_NUMBER = re.compile(rb"\d[eE]\+?\d{3}|\d{200}")
LONG_INTEGER = re.compile(rb"[:,\[]\s*-?\d{16,}\s*[,\]}]")


class JsonLines(TextFormat):
    name = "jsonl"
    suffixes = (".jsonl", ".ndjson", ".json")

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        head = self.head(file, HEAD_BYTES)
        lines = _lines(head.data)
        if not lines and head.share < 1:
            raise ValueError(f"it starts with over {HEAD_BYTES >> 20} MiB of blank lines, which is the limit")
        found = _infer(head.data, lines)
        if lines and (not found or lines[0].lstrip().startswith(b"[")):
            raise SpecError(
                f"{file.location} is not JSON Lines, with one object on each line: it starts with "
                f"{lines[0].decode()[:40]!r}. For one JSON array, `jq -c '.[]'` converts it."
            )
        for name in hints.taken_as(types.is_floating, found):
            found[name] = map_type(found[name], _as_float)  # whole in the first lines proves nothing
        return pa.schema({**found, **hints.declared}), head.estimate(file, len(lines))

    def settle(self, type: pa.DataType) -> pa.DataType:
        """Where the first lines show nothing, text can hold whatever comes."""
        return pa.string() if types.is_null(type) or (types.is_struct(type) and not type.num_fields) else type

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        if not file.estimated_rows:
            return
        partition = partition_of(file.name)
        known = {name: map_type(type, _as_parsed) for name, type in request.known.items() if name not in partition}
        # In the file's order, as Arrow looks a key up only if it is not the one that the schema has next.
        needed = {name: known[name] for name in known if name in request.columns} or dict([next(iter(known.items()))])
        # Arrow ignores unknown keys at every depth or at none, and inside a needed column they are data.
        if request.keeps_all or any("struct<" in str(type) for type in needed.values()):
            options = pajson.ParseOptions(pa.schema(known), unexpected_field_behavior="error")
        else:
            options = pajson.ParseOptions(pa.schema(needed), unexpected_field_behavior="ignore")

        def parse(block: bytes) -> Chunk:
            batch = _arrow(block, lines := count_lines(block), options)
            chunk = _parse_lines(block, needed, request) if batch is None else Chunk(batch)
            return chunk._replace(blank_rows=max(lines - chunk.batch.num_rows, 0))

        with self.open(file) as stream:
            yield from parse_blocks(stream, lambda: read_block(stream, block_bytes(len(known))), parse, WHITESPACE)


def _lines(block: bytes) -> list[bytes]:
    return [line for line in block.splitlines() if line.strip()]


def _arrow(block: bytes, lines: int, options: pajson.ParseOptions | None = None) -> pa.RecordBatch | None:
    """The block's rows, if Arrow can read them, they are one to a line, and no number has overflowed."""
    with suppress(pa.ArrowInvalid):
        reading = pajson.ReadOptions(use_threads=False, block_size=len(block) + 1)
        batch = one_batch(pajson.read_json(pa.BufferReader(block), reading, options))
        overflows = any(map(has_infinity, batch.columns)) and LARGE_NUMBER.search(block)
        if not overflows and (batch.num_rows == lines or batch.num_rows == len(_lines(block))):
            return batch
    return None


def _infer(head: bytes, lines: list[bytes]) -> dict[str, pa.DataType]:
    batch = None if _is_sparse(head, len(lines)) else _arrow(head, count_lines(head))
    # Arrow rounds an integer that is too long, or that has fractions for neighbours.
    if batch is not None and not ("double" in str(batch.schema.types) and LONG_INTEGER.search(head)):
        return {field.name: _limited(map_type(field.type, _as_parsed)) for field in batch.schema}
    columns: dict[str, list[Any]] = {}
    for line in lines:
        with suppress(ValueError):
            for name, value in _record(line).items():
                columns.setdefault(name, []).append(value)
    return {name: _type_of(values) for name, values in columns.items()}


def _type_of(values: list[Any]) -> pa.DataType:
    try:
        if _is_sparse(json.dumps(values).encode(), len(values)):
            return pa.string()
        type = _limited(pa.array(values).type)
        for value in values:
            _fit(value, type)
        return type
    except (pa.ArrowException, OverflowError, RecursionError, ValueError):
        return pa.string()


def _is_sparse(text: bytes, rows: int) -> bool:
    """Objects whose keys are data, such as word counts, would make a column of every key."""
    return len(text) * rows > 5 * MAX_SAMPLE_CELLS and len(set(KEY.findall(text))) * rows > MAX_SAMPLE_CELLS


def _limited(type: pa.DataType) -> pa.DataType:
    """Text for what is nested more deeply than Arrow's and Parquet's readers accept."""
    level = [type]
    for _ in range(MAX_DEPTH if type.num_fields else 1):
        level = [parent.field(index).type for parent in level for index in range(parent.num_fields)]
    return pa.string() if level else type


def _as_float(type: pa.DataType) -> pa.DataType:
    return pa.float64() if types.is_integer(type) or types.is_null(type) else type


def _as_parsed(type: pa.DataType) -> pa.DataType:
    """The nearest of JSON's own types. Dates stay as they are written."""
    if types.is_floating(type):
        return pa.float64()
    if types.is_integer(type):
        return type if type == pa.uint64() else pa.int64()
    return type if types.is_nested(type) or types.is_boolean(type) or types.is_null(type) else pa.string()


DECODER = json.JSONDecoder(parse_float=lambda text: text if math.isinf(number := float(text)) else number)
"""A number that would overflow stays text."""


def _record(line: bytes) -> dict[str, Any]:
    """Its errors never quote the line, which may have columns that the job does not keep."""
    try:
        record = DECODER.decode(line.decode())
    except UnicodeDecodeError:
        raise ValueError(f"the line {NOT_UTF8}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the line is not JSON ({error})") from None
    if not isinstance(record, dict):
        raise ValueError("the line is not a JSON object")
    return record


def _parse_lines(block: bytes, needed: dict[str, pa.DataType], request: Request) -> Chunk:
    rows, errors = [], {}
    for position, line in enumerate(_lines(block)):
        rows.append(row := {})
        try:
            record = _record(line)
        except ValueError as error:
            errors[position] = str(error)
            continue
        for name, value in record.items():
            try:
                if name in needed:
                    row[name] = _fit(value, needed[name])
                elif request.keeps_all and value is not None and name not in request.known:
                    raise ValueError("the first lines do not have it. Add it to input.types, or set output.keep")
            except UnfitError as error:
                shown = reprlib.repr(error.value) if name in request.kept else "the value"
                advice = "Choose another type, such as string, in input.types"
                errors.setdefault(position, f"column {name!r}: {shown} does not fit {error.type}. {advice}")
            except (ValueError, RecursionError) as error:
                errors.setdefault(position, f"column {name!r}: {error}")
    return Chunk(pa.RecordBatch.from_pylist(rows, pa.schema(needed)), errors)


class UnfitError(ValueError):
    def __init__(self, value: Any, type: pa.DataType) -> None:
        self.value, self.type = value, type


def _fit(value: Any, type: pa.DataType) -> Any:
    """The value as `type` holds it, with nothing lost."""
    if value is None:
        return None
    if types.is_string(type):
        return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).encode()
    if isinstance(value, list) and types.is_list(type):
        return [_fit(item, type.value_type) for item in value]
    if isinstance(value, dict) and types.is_struct(type) and all(type.get_field_index(key) >= 0 for key in value):
        return {key: _fit(item, type.field(key).type) for key, item in value.items()}
    if isinstance(value, bool):
        if types.is_boolean(type):
            return value
    elif isinstance(value, int | float):
        if types.is_floating(type) and (isinstance(value, float) or abs(value) <= 2**53):
            return value
        low = 0 if type == pa.uint64() else -(2**63)
        if types.is_integer(type) and low <= value < low + 2**64 and value == int(value):
            return int(value)
    raise UnfitError(value, type)
