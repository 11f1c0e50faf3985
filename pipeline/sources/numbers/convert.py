"""Values to another type, text to numbers above all. One that does not fit becomes null, with a reason."""

import reprlib
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from pyarrow import types

from ...rows.arrays import decoded, has_infinity, is_text, null_rows, strings, to_numpy
from ..types import CATEGORIES, TEXT, is_number
from .marks import IN_DOUBT, MISSING, STOPS, DecimalMarkError, Mark, grouped_pattern

pc: Any = pyarrow.compute  # its functions are made at import, where a type checker cannot see them

SWAP_MARKS = bytes.maketrans(b",.", b".,")


def convert(
    values: pa.Array, type: pa.DataType, decimal: Mark, *, may_quote: bool = False
) -> tuple[pa.Array, dict[int, str]]:
    """The converted values, and what is wrong with each that failed, by position."""
    through = pa.float64() if types.is_floating(type) else type
    if is_text(values.type) and (types.is_primitive(type) or types.is_decimal(type)):
        text = _plain_text(values)
        result, failed = _parse(text, through, decimal)
        if has_infinity(result):
            failed += _where(pc.is_inf(result), pc.match_substring_regex(text, r"\d"))
    else:
        result = _cast_each(values, through)
        failed = _lost(values, result)
    if through != type:
        wide, result = result, result.cast(type)
        if has_infinity(result):
            failed += _where(pc.is_inf(result), pc.is_finite(wide))
    return result, {position: _reason(values[position], type, may_quote) for position in failed}


def convert_column(
    name: str, values: pa.Array, type: pa.DataType, decimal: Mark, errors: dict[int, str], *, may_quote: bool
) -> pa.Array:
    """Adds to `errors`, by position."""
    if type == CATEGORIES:
        return _plain_text(values).dictionary_encode()
    try:
        values, failures = convert(values, type, decimal, may_quote=may_quote)
    except DecimalMarkError as error:
        raise DecimalMarkError(f"The column {name!r} {error}") from None
    for position, failure in failures.items():
        errors.setdefault(position, f"column {name!r}: {failure}")
    return values


def _plain_text(values: pa.Array) -> pa.Array:
    return values if values.type == TEXT else decoded(values).cast(TEXT)


def _check_mark(text: pa.Array, decimal: Mark) -> None:
    if decimal in STOPS and pc.match_substring_regex(text, rf"^\s*(?:{STOPS[decimal]})\s*$").true_count:
        raise DecimalMarkError(IN_DOUBT)


def _reason(value: pa.Scalar, type: pa.DataType, may_quote: bool) -> str:
    found = value.as_py()
    has_comma = is_number(type) and isinstance(found, str) and "," in found
    advice = ". If it is a number, set input.decimal" if has_comma else ""
    return f"{reprlib.repr(found) if may_quote else 'the value'} does not fit {type}{advice}"


def _parse(text: pa.Array, type: pa.DataType, decimal: Mark) -> tuple[pa.Array, list[int]]:
    text = _empty_as_null(text)
    if decimal == "unknown" and is_number(type):
        _check_mark(text, decimal)
    if decimal == "," and is_number(type):
        validity, offsets, data = text.buffers()
        swapped = pa.py_buffer(data.to_pybytes().translate(SWAP_MARKS))
        text = pa.Array.from_buffers(text.type, len(text), [validity, offsets, swapped], offset=text.offset)
    with suppress(pa.ArrowInvalid):
        return _cast(text, type), []
    text = pc.utf8_trim_whitespace(text)
    text = pc.if_else(pc.is_in(text, strings(MISSING)), pa.nulls(1, text.type)[0], text)
    with suppress(pa.ArrowInvalid):
        return _cast(text, type), []
    distinct = text.dictionary_encode()
    spellings = distinct.dictionary
    if is_number(type):
        spellings = _plain_numbers(spellings, decimal)
    if types.is_integer(type):
        spellings = _cast_each(spellings, pa.decimal128(38))  # takes 12.0 and 1e3 exactly, and refuses 0.5
    result = _cast_each(spellings, type).take(distinct.indices)
    return result, _lost(text, result)


def _empty_as_null(text: pa.Array) -> pa.Array:
    if text.offset:
        text = pa.concat_arrays([text])
    filled = pc.binary_length(text).cast(pa.bool_())
    if not filled.false_count:
        return text
    validity = pc.and_kleene(filled, text.is_valid()).buffers()[1]
    return pa.Array.from_buffers(text.type, len(text), [validity, *text.buffers()[1:]])


def _plain_numbers(text: pa.Array, decimal: Mark) -> pa.Array:
    """Respell numbers as Arrow reads them. Any known decimal mark is a point by now."""
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    # SAP writes the minus last, and accountants write brackets.
    text = pc.replace_substring_regex(text, r"^(?:(\d[\d.,]*)-|\((\.?\d[^()]*)\))$", r"-\1\2")
    _check_mark(text, decimal)
    for pattern, plain in (("^(?i)true$", "1"), ("^(?i)false$", "0")):
        text = pc.replace_substring_regex(text, pattern, plain)
    if decimal not in (".", ","):  # 1,234 could be either, and stays as it is
        return pc.replace_substring_regex(text, r"^([+-]?\d+),(\d\d?|\d{4,})$", r"\1.\2")
    is_grouped = pc.match_substring_regex(text, rf"^{grouped_pattern('.')}$")
    return pc.if_else(is_grouped, pc.replace_substring_regex(text, r"[^\d.+-]", ""), text)


def _cast(values: pa.Array, type: pa.DataType) -> pa.Array:
    """Arrow lets a decimal wrap round if its text has too many digits, so it is held against the nearest float."""
    result = values if values.type == type else values.cast(type)
    if types.is_decimal(type) and is_text(values.type):
        exact, rough = result.cast(pa.float64()), values.cast(pa.float64())
        if not np.delete(np.isclose(to_numpy(exact), to_numpy(rough), rtol=1e-9, atol=0), null_rows(result)).all():
            raise pa.ArrowInvalid("a decimal has too many digits")
    return result


def _cast_each(values: pa.Array, type: pa.DataType) -> pa.Array:
    try:
        return _cast(values, type)
    except pa.ArrowInvalid:
        if len(values) <= 1:
            return pa.nulls(len(values), type)
    half = len(values) // 2
    return pa.concat_arrays([_cast_each(values[:half], type), _cast_each(values[half:], type)])


def _lost(before: pa.Array, after: pa.Array) -> list[int]:
    return [] if before.null_count == after.null_count else _where(before.is_valid(), after.is_null())


def _where(one: pa.Array, other: pa.Array) -> list[int]:
    return pc.indices_nonzero(pc.and_(one, other)).to_pylist()
