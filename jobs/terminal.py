"""Text for people: amounts, and printing that lets no user's text act on the terminal."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping

import typer

TITLE_WIDTH = 12
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with its control characters, newlines aside, written as escapes."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str, *, err: bool = False) -> None:
    typer.echo(printable(text), err=err)


def say_headline(word: str, colour: str, text: str, *, err: bool = False) -> None:
    styled = word if os.environ.get("NO_COLOR") else typer.style(word, fg=colour, bold=True)
    typer.echo(f"{styled} {printable(text)}", err=err)


def say_sections(sections: Mapping[str, Iterable[str]], *, err: bool = False) -> None:
    """Each section's lines, beside its title. A section with no lines is left out."""
    for title, lines in sections.items():
        for i, line in enumerate(part for text in lines for part in printable(text).split("\n")):
            line = f"  {'' if i else title:<{TITLE_WIDTH}} {line}"
            if (sys.stderr if err else sys.stdout).isatty():
                indent, width = " " * (TITLE_WIDTH + 5), shutil.get_terminal_size().columns
                line = textwrap.fill(
                    line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
                )
            typer.echo(line, err=err)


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


def short_path(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)  # noqa: PTH109
