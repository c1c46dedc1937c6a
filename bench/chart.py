"""A bar chart as SVG: one panel for each workload, each on its own scale."""

from statistics import median
from xml.sax.saxutils import escape

_WIDTH, _LABELS, _BARS, _ROW, _TITLE = 400, 100, 220, 22, 44
_OURS, _OTHERS = "#1f6feb", "#9aa4af"


def draw(panels: dict[str, dict[str, list[float]]]) -> str:
    """A bar is a median, and the line on it runs from the lowest to the highest."""
    height = _TITLE + _ROW * max(map(len, panels.values()))
    size = f'width="{2 * _WIDTH}" height="{height * ((len(panels) + 1) // 2) + 10}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">']
    lines.append(f'<rect {size} fill="white"/>')
    for number, (title, bars) in enumerate(panels.items()):
        lines.append(f'<g transform="translate({number % 2 * _WIDTH + 10} {number // 2 * height})">')
        lines += [f'<text y="{_TITLE - 12}" font-weight="bold">{escape(title)}</text>', *_bars(bars), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def _bars(bars: dict[str, list[float]]) -> list[str]:
    scale, lines = _BARS / max(map(max, bars.values())), []
    for number, (name, values) in enumerate(bars.items()):
        top, colour = _TITLE + number * _ROW, _OURS if name in ("Stockade", "Uncompiled", "Without root") else _OTHERS
        low, high = (_LABELS + each * scale for each in (min(values), max(values)))
        lines += [
            f'<text y="{top + 12}">{escape(name)}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{median(values) * scale:.1f}" height="16" fill="{colour}"/>',
            f'<path d="M{low:.1f} {top + 8}H{high:.1f}" stroke="black"/>',
            f'<text x="{high + 6:.1f}" y="{top + 12}">{median(values):,.0f}</text>',
        ]
    return lines
