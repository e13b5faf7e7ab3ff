"""Which columns are times, which of them says when a row happened, and what that can teach."""

import re
from collections.abc import Sequence

import numpy as np

from crossrank_service.features.feature import Feature
from crossrank_service.features.formats import ISO, NUMBER_FORMATS
from crossrank_service.features.times import DAY, FEWEST_SECONDS, from_epoch
from crossrank_service.native.kernel import Doubles

from .column_types import Column
from .format_guess import readings

_TIME_WORDS = (
    "time timestamp stamp tstamp unixtime ts t date datetime dt day hour at on epoch when ds"
)
_EVENT_WORDS = """event impression shown show served request logged log view viewed display
displayed visit click clicked search unix utc local ms millis sec seconds"""
_ATTRIBUTE_WORDS = """published publish listed born birth release released signup registered joined
updated modified expires expiry last first next end launch added posted since until"""
_DIGITS = {
    "%Y%m%d": 8,
    "%y%m%d%H": 8,
    "%Y%m%d%H": 10,
    "%Y%m%d%H%M": 12,
    "%Y%m%d%H%M%S": 14,
    "%y%m%d": 6,
}
_EARLIEST, _LATEST = 3e8, 3e9
"""From 1979 to 2065: where numbers are taken for times."""
_ZONED = re.compile(r"\d(Z| UTC|[-+]\d\d:?\d\d)$|:\d\d(\.\d+)?[-+]\d\d$")
_IN_ORDER, _CHECKED_VALUES = 0.98, 2000
_DAYS_FOR_HOURS, _DAYS_FOR_WEEKDAYS = 1.9, 6


def number_format(column: Column, is_named_as_time: bool = False) -> str | None:
    """The format in which a column of numbers is a time, if it is one. `ISO` takes epoch times."""
    if not column.formats.keys() & {*NUMBER_FORMATS} or column.has_word("id ids", last=True):
        return None
    numbers = column.numbers[~np.isnan(column.numbers)]
    if not (is_named_as_time or column.has_word(_TIME_WORDS)):
        return None
    texts = [
        str(int(each)) for each in np.unique(numbers)[:: max(len(numbers) // _CHECKED_VALUES, 1)]
    ]
    is_whole = not (numbers % 1).any()
    forms = [
        form for form, digits in _DIGITS.items() if is_whole and {digits} == set(map(len, texts))
    ]
    for form, seconds in readings(texts, forms).items():
        if min(seconds) > _EARLIEST and max(seconds) < _LATEST:
            return form
    is_readable = not ((numbers != 0) & (np.abs(numbers) < FEWEST_SECONDS / 1000)).any()
    return (
        ISO if is_readable and _EARLIEST < from_epoch(float(np.median(numbers))) < _LATEST else None
    )


def is_time(column: Column) -> bool:
    return column.is_date or number_format(column) is not None


def evident(columns: Sequence[Column]) -> str | None:
    """The one evident event time: by its name, by the log's order, or as each row has its own."""
    times = [each for each in columns if is_time(each) and len(each.filled) > 1]
    times = [each for each in times if np.isnan(each.numbers).mean() < 1 - _IN_ORDER]
    named = [
        each for each in times if set(each.words) <= {*_TIME_WORDS.split(), *_EVENT_WORDS.split()}
    ]
    in_order = [each for each in times if _is_in_order(each.numbers)]
    # An item's or a user's time recurs with it, where each event has its own.
    distinct = [
        each
        for each in times
        if len(each.filled) > len(each.numbers) / 2 and not each.has_word(_ATTRIBUTE_WORDS)
    ]
    if found := [each for each in named if each in in_order] or named or in_order or distinct:
        # A date beside a timestamp is the same time, less exactly.
        found.sort(key=lambda each: -len(each.filled))
        if len(found) == 1 or len(found[0].filled) > 5 * len(found[1].filled):
            return found[0].name
    return None


def _is_in_order(numbers: Doubles) -> bool:
    steps = np.diff(numbers[~np.isnan(numbers)])
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return bool(max(rises, falls) >= max(_IN_ORDER * (rises + falls), 3))


def zone_of(column: Column, form: str) -> str | None:
    """A zone for a log whose times are absolute. Others' zone is not known."""
    if zone := getattr(column.values.type, "tz", None):
        return zone if "/" in zone else "UTC"
    is_epoch = form == ISO and not column.is_date
    return "UTC" if is_epoch or all(_ZONED.search(text) for text in column.filled[:100]) else None


def clock_features(clock: Feature, seconds: Doubles) -> list[Feature]:
    """The hour and the weekday, where each is seen often enough to tell it from a trend."""
    seconds = seconds[~np.isnan(seconds)]
    days, hours_apart = np.ptp(seconds) / DAY, len(np.unique(seconds % DAY)) > 2
    parts = {"hour": days >= _DAYS_FOR_HOURS and hours_apart, "weekday": days >= _DAYS_FOR_WEEKDAYS}
    return [
        Feature.model_validate(
            {"name": f"{clock.name}:{part}", "type": "category", "context": True, "of_clock": part}
        )
        for part, is_learned in parts.items()
        if is_learned
    ]
