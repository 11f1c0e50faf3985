"""Printing that lets no user's text act on the terminal."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from ..pipeline.output.status import Progress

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
    wrapper = textwrap.TextWrapper(shutil.get_terminal_size().columns, break_long_words=False, break_on_hyphens=False)
    wrapper.subsequent_indent, wraps = " " * (TITLE_WIDTH + 5), (sys.stderr if err else sys.stdout).isatty()
    for title, lines in sections.items():
        for i, line in enumerate(part for text in lines for part in printable(text).split("\n")):
            line = f"  {'' if i else title:<{TITLE_WIDTH}} {line}"
            typer.echo(wrapper.fill(line) if wraps else line, err=err)


def short_path(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)  # noqa: PTH109


def describe_rows(progress: "Progress") -> str:
    total = f"{'' if progress.total_is_exact else '~'}{progress.rows_total:,}"
    rejected = f" ({progress.rows_rejected:,} rejected)" if progress.rows_rejected else ""
    return f"{progress.rows_done:,}/{total} rows{rejected}"
