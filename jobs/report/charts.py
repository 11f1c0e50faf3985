"""HTML and SVG for the report. Every text that is put into them is escaped here."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence

from ..terminal import printable

COLOURS = ["#3b7dd8", "#e8833a", "#2fa37c", "#c8508f", "#8867d0", "#b59a1e", "#35a6c4", "#d1524a"]
LABEL_CHARACTERS = 200

STYLE = """
:root { color-scheme: light dark; --faint: #8884; --dim: light-dark(#5c6470, #a4abb6) }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin: 0 } h3 { font-size: 1rem; margin: 0 0 .4rem }
h2 { font-size: 1.1rem; margin: 1.8rem 0 .7rem; padding-bottom: .2rem; border-bottom: 1px solid var(--faint) }
h1, h3, p, li, td { overflow-wrap: anywhere; unicode-bidi: isolate }
p { margin: .3rem 0; color: var(--dim) } ul { margin: 0; padding-left: 1.2rem }
table { display: grid; grid-template-columns: fit-content(55%) 1fr auto auto; gap: .2rem .7rem; align-items: center }
tbody, tr { display: contents } td { padding: 0 } td div { height: .8rem; min-width: 1px; border-radius: 2px }
td.amount { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
svg { display: block; width: 100%; overflow: visible } text { fill: var(--dim); font-size: 12px }
line { stroke: var(--faint) } polyline { fill: none; stroke-width: 2; stroke-linejoin: round }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(18rem, 1fr)); gap: 1.2rem 2rem }
.sheet { overflow-x: auto } .sheet table { display: table; border-collapse: collapse }
.sheet tbody { display: table-row-group } .sheet tr { display: table-row; border-bottom: 1px solid var(--faint) }
.sheet td, th { padding: .25rem 1.2rem .25rem 0; text-align: left; overflow-wrap: normal }
.sheet .amount { text-align: right }
.sheet svg { width: 8rem; height: 1.6rem } small { display: block; color: var(--dim); font-weight: normal }
.large { color: #d1524a; font-weight: bold } .moderate { color: #e8833a; font-weight: bold }
.key { margin-right: 1rem; white-space: nowrap; display: inline-block }
"""


class Html(str):
    """Markup. Any other string is text."""


def tag(name: str, *children: object, **attributes: object) -> Html:
    """`class_` stands for `class`."""
    given = "".join(f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items())
    inside = "".join(each if isinstance(each, Html) else html.escape(printable(str(each))) for each in children)
    return Html(f"<{name}{given}>{inside}</{name}>")


def page(title: str, body: Iterable[Html]) -> str:
    head = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    )
    head = tag("head", head, tag("title", title), tag("style", Html(STYLE)))
    return f"<!doctype html>\n{tag('html', head, tag('body', *body), lang='en')}\n"


def shortened(text: str, most: int = LABEL_CHARACTERS) -> str:
    return text[:most] + "…" * (len(text) > most)


def sheet(titles: Sequence[str], rows: Iterable[Sequence[str]], amounts: int) -> Html:
    """So many columns after the first hold numbers."""

    def row(kind: str, cells: Sequence[str]) -> Html:
        return tag("tr", *(tag(kind, each, class_="amount" * (0 < at <= amounts)) for at, each in enumerate(cells)))

    return tag("div", tag("table", row("th", titles), *(row("td", each) for each in rows)), class_="sheet")


def spark(*series: Sequence[float]) -> Html:
    """Small columns. Of two series, the first is grey."""
    most, shapes = max(map(max, series)) or 1, []
    for place, (amounts, fill) in enumerate(zip(series, ("#999", COLOURS[0])[-len(series) :], strict=True)):
        for at, top in enumerate(amount and max(0.04, amount / most) for amount in amounts):
            x, width = at + 0.85 * place / len(series), 0.85 / len(series)
            shapes.append(tag("rect", x=f"{x:.2f}", y=f"{1 - top:.2f}", width=width, height=f"{top:.2f}", fill=fill))
    return tag("svg", *shapes, viewBox=f"0 0 {len(series[0])} 1", preserveAspectRatio="none", role="img")


def bars(amounts: Mapping[str, float], total: float, amount_format: str = "{:,}") -> Html:
    """A row for each label, with its share of the total."""
    largest, rows = max(amounts.values(), default=0) or 1, []
    for label, amount in amounts.items():
        bar = tag("div", style=f"width: {amount / largest:.1%}; background: {COLOURS[0]}")
        numbers = (tag("td", text, class_="amount") for text in (amount_format.format(amount), f"{amount / total:.1%}"))
        rows.append(tag("tr", tag("td", shortened(label)), tag("td", bar), *numbers))
    return tag("table", *rows)


def columns(counts: Sequence[int], left: str, right: str) -> Html:
    """A histogram, with a label under each end. No bin that holds a value is too low to see."""
    width, height = 300 / len(counts), 80
    tops = (number and max(1, number / max(counts) * height) for number in counts)
    shapes = (
        tag("rect", x=f"{at * width:.1f}", y=f"{height - top:.1f}", width=f"{width - 1:.1f}", height=f"{top:.1f}")
        for at, top in enumerate(tops)
    )
    axis = [tag("line", x2=300, y1=height, y2=height), _text(left, 0, 95, "start"), _text(right, 300, 95, "end")]
    return tag("svg", tag("g", *shapes, fill=COLOURS[0]), *axis, viewBox="0 0 300 100", role="img")


def lines(series: Mapping[str, Sequence[tuple[float, float]]]) -> Html:
    """A line through each series' points in time, on axes that start at zero."""
    left, width, height = 75, 885, 180
    x_most, y_most = (max(point[axis] for points in series.values() for point in points) or 1 for axis in (0, 1))
    shapes, keys = [], []
    for tick in _ticks(y_most):
        y = 10 + height * (1 - tick / y_most)
        shapes += [tag("line", x1=left, x2=left + width, y1=y, y2=y), _text(f"{tick:,.10g}", left - 8, y + 4, "end")]
    for tick in _ticks(x_most):
        shapes.append(_text(f"{tick:,.10g} s", left + tick / x_most * width, height + 28, "middle"))
    for at, (name, points) in enumerate(series.items()):
        colour = COLOURS[at % len(COLOURS)]
        path = " ".join(f"{left + x / x_most * width:.1f},{10 + height * (1 - y / y_most):.1f}" for x, y in points)
        shapes.append(tag("polyline", tag("title", name), points=path, stroke=colour))
        keys.append(tag("span", tag("span", "● ", style=f"color: {colour}"), name, class_="key"))
    legend = keys if len(keys) <= len(COLOURS) else [f"{len(keys):,} lines. Point at one to see its name."]
    return tag("div", tag("svg", *shapes, viewBox="0 0 990 215", role="img"), tag("p", *legend))


def _ticks(most: float) -> list[float]:
    """Up to seven round numbers, from zero."""
    power = 10 ** math.floor(math.log10(most / 6))
    step = next(size * power for size in (1, 2, 5, 10, 20) if most / (size * power) <= 6)
    return [at * step for at in range(int(most / step) + 1)]


def _text(text: str, x: float, y: float, anchor: str) -> Html:
    return tag("text", text, x=x, y=y, **{"text-anchor": anchor})
