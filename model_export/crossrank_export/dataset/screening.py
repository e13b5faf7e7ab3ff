"""Columns that would make a model wrong in silence, if they were taken for ordinary features."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from crossrank_service.model.config import DataConfig
from crossrank_service.native.kernel import Floats, Ints

from . import signal
from .column_types import Column

_EPISODES = "request req session sess impression imp auction search srch pageview trace visit"
_ID_WORDS = "id uuid guid key"
_WEIGHTS = "weight weights wt w sampleweight rowweight instanceweight exampleweight"
_COUNTS = """impressions impr imprs imps count cnt rowcount nrows numrows impressioncount
nimpressions numimpressions totalimpressions"""
_OUTCOME_WORDS = """clicks ctr cost costs cpc cpm cpa charges spend spent revenue roas conv
conversion conversions bookings sales orders amount thru"""
_PLACE_WORDS = "position pos rank slot"
_ALMOST_ALL, _MOST_PLACES = 0.98, 1000


class Verdict(NamedTuple):
    reason: str
    remedy: str | None = None
    """If there is one, training stops until the config says what the column is."""


def screened(column: Column, data: DataConfig, labels: Floats) -> Verdict | None:
    """Why a column that the config does not list under `[features]` is not one, if it is not."""
    name, is_listed = column.name, column.name in (*data.context, data.user)
    if not column.is_readable:
        return Verdict(f"is of type {column.values.type}, which no feature takes")
    if name.startswith("served_") and not is_listed:
        return Verdict("is from crossrank's own request log")
    if is_episode_id(column) and not is_listed:
        return Verdict("is a request's or a session's id")
    if not (data.impressions or data.weight or is_listed) and (role := _counting_role(column)):
        return Verdict(
            "looks like how much each row counts",
            f"If so, pass --{role} {shlex.quote(name)}. If not, pass --ignore {shlex.quote(name)}",
        )
    for label, values in zip(data.labels, labels.T, strict=True):
        if column.counts and (why := _leak(column, values[: len(column.cells)], data)):
            of_label = f" ({label})" * (len(data.labels) > 1)
            return Verdict(
                f"{why}{of_label}",
                f"It is probably not known before the click. Pass --ignore {shlex.quote(name)}",
            )
    return Verdict(why) if (why := column.useless_as(bool(data.impressions))) else None


def is_episode_id(column: Column) -> bool:
    words = column.words
    before = (
        words[:-1] if column.has_word(_ID_WORDS, last=True) else words if len(words) == 1 else []
    )
    is_named = bool(before) and before[-1] in _EPISODES.split()
    # `search` alone is as likely a query, and `visit` a flag.
    return (is_named and (len(words) > 1 or words[0] in ("request", "session"))) or (
        "".join(words) in {each + "id" for each in _EPISODES.split()}
    )


def _counting_role(column: Column) -> str | None:
    name = "".join(column.words)
    if name not in (*_WEIGHTS.split(), *_COUNTS.split()) or not column.formats or column.is_date:
        return None
    if len(column.filled) < 2 or not (column.numbers >= 0).all():
        return None
    if name in _WEIGHTS.split():
        return "weight"
    return None if (column.numbers % 1).any() else "impressions" if "imp" in name else "weight"


def _leak(column: Column, labels: Floats, data: DataConfig) -> str | None:
    if data.impressions and column.type == "number" and column.has_word(_OUTCOME_WORDS):
        return "is named as a result of the clicks"
    if signal.gives_label_away(column.cells, labels):
        return "gives the label away"
    if any(signal.only_on_clicks(rows, labels > 0) for rows in column.marked_rows()):
        return "has values that only ever occur on clicked rows"
    return None


def top_position(column: Column, groups: Ints) -> int | None:
    """Where a column numbers the candidates within each group, its first number."""
    if not column.formats or column.is_date or len(column.numbers) != len(groups):
        return None
    numbers = column.numbers
    if not (
        ((numbers >= 0) & (numbers <= _MOST_PLACES) & (numbers % 1 == 0)).all()
        and numbers.min() <= 1
    ):
        return None
    order = np.lexsort((numbers, groups))
    steps = np.diff(numbers[order])[np.diff(groups[order]) == 0]
    if not len(steps) or (steps > 0).mean() < _ALMOST_ALL:
        return None
    # A sample, or a log that dropped non-clicks, has gaps; its name then has to say so.
    is_counted = (steps == 1).mean() > 0.8 and not column.has_word("id ids", last=True)
    return int(numbers.min()) if is_counted or column.has_word(_PLACE_WORDS) else None


def request_ids(columns: Sequence[Column]) -> Ints | None:
    """Each row's request, by the finest id of that kind, in a log with no group named."""
    ids = [each for each in columns if each.is_readable and is_episode_id(each)]
    return max(ids, key=lambda each: len(each.counts)).cells if ids else None
