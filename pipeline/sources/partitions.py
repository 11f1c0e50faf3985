"""Hive partitions: folders named `column=value`."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

import pyarrow as pa


def partition_of(name: str) -> dict[str, str | None]:
    if "=" not in name:
        return {}
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder[1:])
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def partition_types(names: Iterable[str]) -> dict[str, pa.DataType]:
    """Integers where every value is spelled as one, so that `month=01` stays `01`."""
    types = {}
    for key, value in {pair: None for name in names for pair in partition_of(name).items()}:
        if value is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value):
            types.setdefault(key, pa.int64())
        else:
            types[key] = pa.string()
    return types
