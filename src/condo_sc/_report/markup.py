"""Pieces of a page. Every string is escaped unless it is already :class:`Html`."""

import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from io import BytesIO
from typing import Any

import numpy as np

from ..pl._style import offscreen

_DPI = 150
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff; max-width: 56rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.5rem; margin: 0 }
h2 { font-size: 1.25rem; margin: 2.2rem 0 .6rem; padding-bottom: .2rem; border-bottom: 1px solid #d0d7de }
h3 { font-size: 1rem; margin: 1.4rem 0 .3rem }
h2, h3 { break-after: avoid }
.note, figcaption { color: #57606a; font-size: .9rem }
.verdict { margin: 1.2rem 0; padding: .8rem 1.2rem; border-left: .5rem solid; print-color-adjust: exact }
.verdict h2 { margin: 0; border: 0 }
.verdict ul { margin: .4rem 0 0; padding-left: 1.2rem }
.good { border-color: #1a7f37; background: #eefaf1 }
.mixed { border-color: #bf8700; background: #fff8e1 }
.worse { border-color: #cf222e; background: #ffefed }
.unknown { border-color: #6e7781; background: #f3f5f7 }
.plain { border-color: #4878a8; background: #f0f5fa }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(20rem, 100%), 1fr)); gap: 0 1.5rem }
figure { margin: 1rem 0; break-inside: avoid }
img { max-width: 100% }
.table { overflow-x: auto; margin: .6rem 0 }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: left; vertical-align: top; border-bottom: 1px solid #e4e8ec }
th { border-color: #57606a; vertical-align: bottom }
.number { text-align: right }
td.number { white-space: nowrap }
mark { background: #ffe1dc; font-weight: 600; print-color-adjust: exact }
@media (max-width: 36rem) {
  body { font-size: .95rem; margin-top: 1rem }
  .verdict { padding: .6rem .7rem }
  .verdict h2 { font-size: 1.1rem }
  table { font-size: .8rem }
  th, td { padding: .25rem .35rem }
  td { white-space: nowrap }
}
summary { cursor: pointer; color: #0a58ca; font-size: .9rem }
"""
_ROWS_SHOWN = 15


class Html(str):
    """Markup that is safe to put in the page as it is."""


def join(parts: Iterable[object]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(str(part)) for part in parts))


def tag(name: str, *parts: object, kind: str = "") -> Html:
    opening = f'{name} class="{kind}"' if kind else name
    return Html(f"<{opening}>{join(parts)}</{name}>")


def note(*parts: object) -> Html:
    return tag("p", *parts, kind="note")


def bullets(items: Iterable[object]) -> Html:
    return tag("ul", *(tag("li", item) for item in items))


def table(header: Sequence[str], rows: Sequence[Sequence[object]], numbers: range = range(0)) -> Html:
    """The columns in `numbers` are set to the right. The end of a long table is folded away."""

    def line(cell: str, values: Sequence[object]) -> Html:
        return tag("tr", *(tag(cell, value, kind="number" * (i in numbers)) for i, value in enumerate(values)))

    def whole(part: Sequence[Sequence[object]]) -> Html:
        body = tag("tbody", *(line("td", row) for row in part))
        return tag("div", tag("table", tag("thead", line("th", header)), body), kind="table")

    if len(rows) <= _ROWS_SHOWN + 5:
        return whole(rows)
    rest = rows[_ROWS_SHOWN:]
    return join([whole(rows[:_ROWS_SHOWN]), tag("details", tag("summary", f"{len(rest):,} more"), whole(rest))])


@contextmanager
def drawing() -> Iterator[None]:
    with offscreen(), warnings.catch_warnings():
        # A plot shows a box for a character that its font lacks, and the tables have the text.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def figure(axes: Any, description: str, caption: str) -> Html:
    picture, file = np.ravel(axes)[0].figure, BytesIO()
    picture.savefig(file, format="png", dpi=_DPI, metadata={"Software": None})
    source, width = b64encode(file.getvalue()).decode(), round(100 * picture.get_figwidth())
    image = Html(f'<img alt="{escape(description)}" width="{width}" src="data:image/png;base64,{source}">')
    return tag("figure", image, tag("figcaption", caption))


def document(title: str, parts: Iterable[object]) -> str:
    head = (
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width">{tag("title", title)}<style>{_STYLE}</style>'
    )
    body = "\n".join(join([part]) for part in parts)
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head>\n<body>\n{body}\n</body></html>\n'
