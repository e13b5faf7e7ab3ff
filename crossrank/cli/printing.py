"""Figures, as the commands print them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_MEASURES = "click_rate", "calibration", "logloss"
_DESIGNS = {
    "split": "over the times when both were served",
    "periods": "served at different times, so the times may be the cause",
    "shadow": "as its shadow, on the same rows",
    "same rows": "on the same rows",
}


def summary(figures: Mapping[str, Any], between: str = "  ", prefix: str = "") -> str:
    """The other labels' figures follow the main one's, with their names before them."""
    others = list(figures.get("labels", {}).items())[1:]
    own = (
        f"{prefix}{name} {_figure(value)}"
        for name, value in figures.items()
        if not isinstance(value, dict)
    )
    return between.join([*own, *(summary(each, between, f"{label}.") for label, each in others)])


def _figure(value: float) -> str:
    return f"{value:.{4 * (value % 1 > 0)}f}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    # A value from a user's file must not break a line, or steer the terminal.
    cells = [[each if each.isprintable() else repr(each) for each in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]
        for row in cells
    )
    return "\n".join("  ".join(line).rstrip() for line in lines)


def _by_name(title: str, figures: Mapping[str, Mapping[str, Any]]) -> str:
    names = dict.fromkeys(name for each in figures.values() for name in each if name != "labels")
    rows = (
        [key or "(missing)", *(_figure(each[name]) if name in each else "-" for name in names)]
        for key, each in figures.items()
    )
    return _table([[title, *names], *rows])


def slices(column: str, by_value: Mapping[str, Mapping[str, Any]]) -> str:
    labels = list(next(iter(by_value.values())).get("labels", ()))
    tables = (
        f"{label}:\n{_by_name(column, {k: v['labels'][label] for k, v in by_value.items()})}"
        for label in labels
    )
    return "\n\n".join(tables) or _by_name(column, by_value)


def comparison(found: Mapping[str, Any]) -> str:
    parts = []
    for label, each in found.get("labels", {"": found}).items():
        parts.append(f"{label}:\n" * bool(label) + _by_name("version", each["versions"]))
        parts += map(_difference, each["differences"])
    if not found["differences"]:
        return "\n\n".join([*parts, "One version served these rows, so there is no difference."])
    return "\n\n".join([*parts, f"Intervals are of 95%, with the {found['unit']} as the unit."])


def _difference(found: Mapping[str, Any]) -> str:
    def rows() -> Iterator[list[str]]:
        yield ["", found["base"], found["version"], "difference", "interval", ""]
        for name in filter(found.__contains__, _MEASURES):
            own, interval, verdict = found[name], "too few clicks", ""
            if "low" in own:
                interval = f"{own['low']:+.5f} to {own['high']:+.5f}"
                verdict = "higher" if own["low"] > 0 else "lower" if own["high"] < 0 else "unclear"
            values = f"{own['base']:.5f}", f"{own['value']:.5f}", f"{own['difference']:+.5f}"
            yield [name, *values, interval, verdict]

    title = f"{found['version']} against {found['base']}, {_DESIGNS[found['design']]}"
    return f"{title} ({found['rows']:,} of its rows):\n{_table(list(rows()))}"
