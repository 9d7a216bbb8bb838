"""The ratios as an SVG of bars, on a logarithmic axis through 1."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 790, 230, 30, 74, 19
_TICKS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)
# A background of its own, since a page's theme need not be the one that the browser reports.
_STYLE = """
svg { --paper: #fff; --ink: #1f2328; --grid: #d1d9e0; --less: #0969da; --more: #bc4c00; font: 12px sans-serif }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --grid: #3d444d; --less: #4493f8; --more: #f0883e }
}
text { fill: var(--ink); dominant-baseline: central }
.paper { fill: var(--paper) } .less { fill: var(--less) } .more { fill: var(--more) }
.grid { stroke: var(--grid) } .ink { stroke: var(--ink); stroke-width: 1.5 }
"""


class Bar(NamedTuple):
    label: str
    ratio: float
    target: float | None


def chart(title: str, bars: Sequence[Bar]) -> str:
    bottom = _TOP + _ROW * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 12}" '
        f'viewBox="0 0 {_WIDTH} {bottom + 12}" role="img">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        '<rect class="paper" width="100%" height="100%" rx="6"/>',
        f'<text x="14" y="20" font-size="14" font-weight="bold">{title}</text>',
        '<text x="14" y="39">Left of 1, moorage takes less. A tick marks the target. The axis is logarithmic.</text>',
    ]
    for tick in _TICKS:
        parts.append(_line("ink" if tick == 1 else "grid", _x(tick), _TOP - 3, bottom))
        parts.append(_text(f"{tick:g}", _x(tick), _TOP - 12, "middle"))
    for row, (label, ratio, target) in enumerate(bars):
        y, is_less = _TOP + _ROW * row + _ROW // 2, ratio <= 1
        left, right = sorted((_x(ratio), _x(1)))
        kind = "less" if is_less else "more"
        parts += [
            _text(label, _LEFT - 14, y, "end"),
            f'<rect class="{kind}" x="{left}" y="{y - 6}" width="{right - left}" height="12"/>',
            _text(f"{ratio:.2f}", _x(1) + (6 if is_less else -6), y, "start" if is_less else "end"),
            *([_line("ink", _x(target), y - 8, y + 8)] if target else []),
        ]
    return "\n".join([*parts, "</svg>\n"])


def _x(ratio: float) -> int:
    low, high = _TICKS[0], _TICKS[-1]
    return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * math.log(min(max(ratio, low), high) / low, high / low))


def _line(kind: str, x: int, top: int, bottom: int) -> str:
    return f'<path class="{kind}" d="M{x} {top}V{bottom}"/>'


def _text(text: str, x: int, y: int, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'
