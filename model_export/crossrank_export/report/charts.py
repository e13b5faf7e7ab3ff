"""Charts as inline SVG and HTML. Every name that goes in is escaped here."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

import numpy as np

_COLOURS = ("#2563eb", "#ea580c", "#16a34a", "#9333ea", "#0891b2", "#64748b")
_WIDTH, _HEIGHT, _LEFT, _BELOW = 460, 260, 58, 38


def lines(
    series: Mapping[str, tuple[Sequence[float], Sequence[float]]], x_title: str, y_title: str
) -> str:
    xs, ys = (np.concatenate([each[axis] for each in series.values()]) for axis in (0, 1))

    def scale(values: Iterable[float], of: np.ndarray, start: int, end: int) -> list[float]:
        return [start + (end - start) * (value - of.min()) / (np.ptp(of) or 1) for value in values]

    across, up = (xs, _LEFT, _WIDTH - 20), (ys, _HEIGHT - _BELOW, 10)
    marks = []
    for x_tick, y_tick in zip(
        *(np.linspace(of.min(), of.max(), 5) for of in (xs, ys)), strict=True
    ):
        (x,), (y,) = scale([x_tick], *across), scale([y_tick], *up)
        marks += [
            f'<path d="M{_LEFT} {y:.1f}H{_WIDTH - 20}" stroke="#e2e8f0"/>',
            f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{y_tick:.3g}</text>',
            f'<text x="{x:.1f}" y="{_HEIGHT - 22}" text-anchor="middle">{x_tick:.3g}</text>',
        ]
    legend = []
    for at, (name, (x_values, y_values)) in enumerate(series.items()):
        colour = _COLOURS[at % len(_COLOURS)]
        pairs = zip(scale(x_values, *across), scale(y_values, *up), strict=True)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in pairs)
        marks.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        legend.append(f'<b style="color:{colour}">&mdash; {escape(name)}</b>')
    marks += [
        f'<text x="{(_WIDTH + _LEFT) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">'
        f"{escape(x_title)}</text>",
        f'<text transform="translate(11 {_HEIGHT / 2 - 14}) rotate(-90)" text-anchor="middle">'
        f"{escape(y_title)}</text>",
    ]
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}">{"".join(marks)}</svg><p>{" ".join(legend)}</p>'


def heat_map(names: Sequence[str], strengths: np.ndarray) -> str:
    cell, margin = 14, 7 * min(max(map(len, names)), 18) + 8
    size, marks = margin + cell * len(names), []
    for row, name in enumerate(names):
        at, label = margin + cell * row + 11, escape(name[:18])
        marks += [
            f'<text x="{margin - 4}" y="{at}" text-anchor="end">{label}</text>',
            f'<text transform="translate({at} {margin - 4}) rotate(-90)">{label}</text>',
        ]
        marks += [
            f'<rect x="{margin + cell * column}" y="{at - 11}" width="13" height="13" '
            f'fill="{_COLOURS[0]}" opacity="{strength / (strengths.max() or 1):.2f}">'
            f"<title>{label} &times; {escape(names[column])}: {strength:.3g}</title></rect>"
            for column, strength in enumerate(strengths[row])
        ]
    return (
        f'<svg viewBox="0 0 {size} {size}" style="max-width:{1.6 * size}px">{"".join(marks)}</svg>'
    )


def table(head: Sequence[str], rows: Iterable[Sequence[str | tuple[str, float]]]) -> str:
    """A cell is text, or text with the length of a bar behind it, from 0 to 1."""

    def cell(content: str | tuple[str, float]) -> str:
        text, length = (content, 0) if isinstance(content, str) else content
        return f'<td style="--bar:{max(length, 0):.0%}">{escape(text)}</td>'

    heads = "".join(f"<th>{escape(title)}</th>" for title in head)
    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    return f"<table><tr>{heads}</tr>{body}</table>"
