"""Charts as inline SVG and HTML. Every name that goes in is escaped here."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _BELOW = 400, 250, 58, 18, 40
_COLOURS = 6
"""The style sheet has so many."""
Cell = str | tuple[str, float]
"""Text, or text with the length of a bar behind it, from 0 to 1."""


class Axis(NamedTuple):
    title: str
    is_whole: bool = False
    is_share: bool = False

    def ticks(self, values: np.ndarray) -> list[float]:
        """Round numbers, from the least of `values` or below it to the greatest or above it."""
        low, high = float(values.min()), float(values.max())
        rough = max((high - low or abs(high) or 1) / 5, self.is_whole)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(each * power for each in (1, 2, 5, 10) if each * power >= rough)
        first = math.floor(low / step)
        return [at * step for at in range(first, max(math.ceil(high / step), first + 1) + 1)]

    def spelled(self, tick: float) -> str:
        return f"{100 * tick:g}%" if self.is_share else f"{tick:g}"


def lines(
    series: Mapping[str, tuple[Sequence[float], Sequence[float]]],
    across: Axis,
    up: Axis,
    diagonal: str = "",
) -> str:
    """`diagonal` names the line of equal values, which is then drawn dashed, under the others."""
    xs, ys = (np.concatenate([each[axis] for each in series.values()]) for axis in (0, 1))
    if diagonal:
        xs = ys = np.r_[xs, ys]
    x_ticks, y_ticks = across.ticks(xs), up.ticks(ys)
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BELOW

    def x_of(value: float) -> str:
        return f"{np.interp(value, (x_ticks[0], x_ticks[-1]), (_LEFT, right)):.1f}"

    def y_of(value: float) -> str:
        return f"{np.interp(value, (y_ticks[0], y_ticks[-1]), (bottom, 10)):.1f}"

    marks = [
        f'<path class="grid" d="M{_LEFT} {y_of(tick)}H{right}"/><text x="{_LEFT - 6}" '
        f'y="{y_of(tick)}" dy="4" text-anchor="end">{up.spelled(tick)}</text>'
        for tick in y_ticks
    ]
    marks += [
        f'<text x="{x_of(tick)}" y="{bottom + 17}">{across.spelled(tick)}</text>'
        for tick in x_ticks
    ]
    marks += [
        f'<text x="{(_LEFT + right) / 2}" y="{_HEIGHT - 4}">{escape(across.title)}</text>',
        f'<text transform="translate(11 {bottom / 2}) rotate(-90)">{escape(up.title)}</text>',
        f'<path class="diagonal" d="M{_LEFT} {bottom}L{right} 10"/>' * bool(diagonal),
    ]
    legend = []
    for at, (name, values) in enumerate(series.items()):
        points, colour = [(x_of(x), y_of(y)) for x, y in zip(*values, strict=True)], at % _COLOURS
        dots = (f'<circle cx="{x}" cy="{y}" r="2.5"/>' for x, y in points if len(points) <= 30)
        path = " ".join(map(",".join, points))
        marks.append(f'<g class="c{colour}"><polyline points="{path}"/>{"".join(dots)}</g>')
        legend.append(f'<b class="c{colour}">&mdash;&nbsp;{escape(name)}</b>')
    legend += [f"- - {escape(diagonal)}"] * bool(diagonal)
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" text-anchor="middle" role="img">{"".join(marks)}'
        f"</svg><p>{' &emsp;'.join(legend)}</p>"
    )


def table(head: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Lines break only between words, and after a name's `:`."""

    def cell(content: Cell) -> str:
        text, length = (content, 0) if isinstance(content, str) else content
        breakable = escape(text).replace(":", ":<wbr>")
        return f'<td style="--bar:{max(length, 0):.0%}">{breakable}</td>'

    heads = "".join(f"<th>{escape(title)}</th>" for title in head)
    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    return f'<div class="table"><table><tr>{heads}</tr>{body}</table></div>'
