"""Amounts, as people read them."""

from collections.abc import Mapping


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    if round(seconds) < 3600:
        return "{} min {:02} s".format(*divmod(round(seconds), 60))
    return "{:,} h {:02} min".format(*divmod(round(seconds / 60), 60))


def size(size_bytes: float) -> str:
    for unit, unit_bytes in [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)]:
        if size_bytes >= unit_bytes:
            return f"{size_bytes / unit_bytes:,.1f} {unit}"
    return f"{size_bytes:.0f} bytes"


def rate(rows_per_second: float) -> str:
    return f"{rows_per_second:,.{0 if rows_per_second >= 10 else 1}f} rows/s"


def tokens_used(tokens: Mapping[str, float]) -> str:
    kinds = {"prompt": "of prompts", "generated": "generated"}
    return " and ".join(
        f"{count(round(tokens[kind]), 'token')} {what}" for kind, what in kinds.items() if tokens.get(kind)
    )
