"""The chart: a panel of bars for each figure that has a peer, in a light or a dark scheme."""

from html import escape

from bench.rows import Row, number
from bench.session import PEERS

_PANEL, _GUTTER, _MARGIN = 420, 36, 24
_LABEL, _BAR, _LINE, _HEADING = 142, 210, 24, 50
_STYLE = """
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif }
text { fill: #1f2328 } .page { fill: #fff } .quiet { fill: #59636e; font-size: 12px }
.title { font-size: 14px; font-weight: 600 } .strong { font-weight: 600 }
.ours { fill: #0969da } .peer { fill: #afb8c1 } .missed { fill: #b3400d }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .page { fill: #0d1117 } .quiet { fill: #9198a1 }
  .ours { fill: #4493f8 } .peer { fill: #59636e } .missed { fill: #f0883e }
}
"""


def _text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    return (
        f'<text x="{x:.0f}" y="{y}" class="{style}" text-anchor="{anchor}">{escape(words)}</text>'
    )


def _panel(rows: list[Row], x: int, y: int) -> list[str]:
    first = rows[0]
    bars = [
        ("turnlog", first.value),
        *sorted(((r.against, r.other) for r in rows), key=lambda b: b[1]),
    ]
    longest = max(value for _, value in bars) or 1
    shapes = [
        _text(x, y + 14, first.name, "title"),
        _text(x, y + 31, f"{'Higher' if first.at_least else 'Lower'} is better", "quiet"),
    ]
    if missed := [row for row in rows if row.verdict == "missed"]:
        row = missed[0]
        words = f"Missed: {number(row.ratio)}x {row.against}, target {row.target}"
        shapes.append(_text(x + _PANEL, y + 31, words, "quiet missed", "end"))
    for line, (label, value) in enumerate(bars):
        top, width = y + _HEADING - 8 + line * _LINE, max(_BAR * value / longest, 2)
        style, fill = ("", "peer") if line else ("strong", "ours")
        shapes += [
            _text(x, top + 13, label, style),
            f'<rect x="{x + _LABEL}" y="{top}" width="{width:.1f}" height="17" rx="2" '
            f'class="{fill}"/>',
            _text(x + _LABEL + width + 6, top + 13, first.amount(value), style),
        ]
    return shapes


def draw(rows: list[Row], caption: str) -> str:
    grouped: dict[str, list[Row]] = {}
    for row in rows:
        if row.against in PEERS.values():
            grouped.setdefault(row.name, []).append(row)
    panels, shapes, y = list(grouped.values()), [], _MARGIN
    for start in range(0, len(panels), 2):
        pair = panels[start : start + 2]
        for column, panel in enumerate(pair):
            shapes += _panel(panel, _MARGIN + column * (_PANEL + _GUTTER), y)
        y += _HEADING + _LINE * (1 + max(map(len, pair))) + 12
    shapes.append(_text(_MARGIN, y + 4, caption, "quiet"))
    width, height = 2 * (_MARGIN + _PANEL) + _GUTTER, y + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img">',
            "<title>turnlog and its peers on the invoice run</title>",
            f"<style>{_STYLE}</style>",
            '<rect width="100%" height="100%" rx="8" class="page"/>',
            *shapes,
            "</svg>\n",
        ]
    )
