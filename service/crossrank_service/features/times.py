"""Times, as seconds since 1970, and the zone that a log's clocks were in."""

import math
from datetime import UTC, datetime
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

from ..native.kernel import Ints, kernel
from ..native.memory import byte_at

HOUR, DAY = 3600, 86_400
LAST_SECONDS = 1e11
"""These reach the year 5138. More are milliseconds, or a smaller unit."""
FEWEST_SECONDS = 1e8
"""A number with fewer digits may be a date such as 20260105."""
_FIRST_YEAR, _LAST_YEAR, _END = 1970, 2099, 4_102_444_800
# A row of a zone's table: when an offset starts, in UTC and on the clock, and the offset.
_FROM_UTC, _FROM_LOCAL, _OFFSET = range(3)


@cache
def zone_table(name: str | None) -> Ints:
    """A zone's offsets from 1970 to 2099, which kernels cannot ask `zoneinfo` for."""
    zone = ZoneInfo(name) if name else UTC

    def offset(seconds: int) -> int:
        return int(datetime.fromtimestamp(seconds, zone).utcoffset().total_seconds())  # type: ignore[union-attr]

    rows = [(-(2**62), -(2**62), offset(0))]
    for high in range(0, _END, 5 * DAY) if name else ():
        low, before = high - 5 * DAY, rows[-1][_OFFSET]
        if (after := offset(high)) != before:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset(middle) == before else (low, middle)
            # As in Python, a clock time that is skipped or repeated has the earlier offset.
            rows.append((high, high + max(before, after), after))
    return np.array(rows, np.int64)


@kernel
def _offset(seconds: float, zone: Ints, column: int) -> int:
    low, left = 0, len(zone)
    while left > 1:
        half = left >> 1
        low += half * (zone[low + half, column] <= seconds)
        left -= half
    return zone[low, _OFFSET]  # type: ignore[no-any-return]


@kernel
def hour_and_weekday(seconds: float, zone: Ints) -> tuple[int, int]:
    """On the zone's clock; Monday is 0. Both are in range for any finite time."""
    local = min(max(seconds, -1e15), 1e15) + _offset(seconds, zone, _FROM_UTC)
    hours = math.floor(local / HOUR)
    return hours % 24, (hours // 24 + 3) % 7


@kernel
def from_local(micros: int, zone: Ints) -> float:
    """Microseconds on the zone's clock to seconds, or NaN beyond the zone's table."""
    if len(zone) > 1 and not 0 <= micros < _END * 1_000_000:
        return math.nan
    return (micros - 1_000_000 * _offset(micros / 1e6, zone, _FROM_LOCAL)) / 1e6


@kernel
def from_epoch(number: float) -> float:
    """Seconds, from a count since 1970 whose size tells its unit; NaN if it is too large."""
    unit = 1.0
    while abs(number) >= LAST_SECONDS * unit and unit < 1e12:
        unit *= 1000
    return number / unit if unit < 1e12 else math.nan


@kernel
def _digits(at: int, count: int, before: int) -> int:
    """The number at an address, or a negative one. It must follow the byte `before`, if any."""
    value = 0 if not before or byte_at(at - 1) == before else -1
    for each in range(at, at + count):
        digit = byte_at(each) - ord("0")
        value = 10 * value + digit if 0 <= digit <= 9 and value >= 0 else -1
    return value


@kernel
def _days(year: int, month: int, day: int) -> int:
    """Since 1970, in the years of a zone's table, where every fourth is a leap year; or -1."""
    if not (_FIRST_YEAR <= year <= _LAST_YEAR and 1 <= month <= 12):
        return -1
    is_leap = year % 4 == 0
    if not 1 <= day <= (28 + is_leap if month == 2 else 30 + (month + month // 8) % 2):
        return -1
    in_year = (367 * month - 362) // 12 - (month > 2) * (2 - is_leap) + day - 1
    return 365 * (year - _FIRST_YEAR) + (year - 1969) // 4 + in_year


@kernel
def from_iso(at: int, end: int, zone: Ints) -> float:
    """`2026-05-20`, perhaps with `T14:30`, `:05`, `.25` and `Z` or `+02:00`; NaN for anything else.

    It reads only between the two addresses.
    """
    if end - at != 10 and (
        end - at < 16 or (byte_at(at + 10) != ord("T") and byte_at(at + 10) != ord(" "))
    ):
        return math.nan
    days = _days(_digits(at, 4, 0), _digits(at + 5, 2, ord("-")), _digits(at + 8, 2, ord("-")))
    hour = minute = second = micros = 0
    at += 10
    if at < end:
        hour, minute, at = _digits(at + 1, 2, 0), _digits(at + 4, 2, ord(":")), at + 6
        if end - at >= 3 and byte_at(at) == ord(":"):
            second, at, worth = _digits(at + 1, 2, 0), at + 3, 100_000
            if end - at >= 2 and _digits(at + 1, 1, ord(".")) >= 0:
                at += 1
                while at < end and _digits(at, 1, 0) >= 0:
                    micros, worth, at = micros + worth * _digits(at, 1, 0), worth // 10, at + 1
    if days < 0 or not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60):
        return math.nan
    micros += 1_000_000 * (DAY * days + HOUR * hour + 60 * minute + second)
    if at == end:
        return from_local(micros, zone)
    if end - at == 1 and byte_at(at) == ord("Z"):
        return micros / 1e6
    if end - at != 6 or (byte_at(at) != ord("+") and byte_at(at) != ord("-")):
        return math.nan
    hour, minute = _digits(at + 1, 2, 0), _digits(at + 4, 2, ord(":"))
    if not (0 <= hour < 24 and 0 <= minute < 60):
        return math.nan
    sign = 1 if byte_at(at) == ord("+") else -1
    return (micros - 1_000_000 * sign * (HOUR * hour + 60 * minute)) / 1e6
