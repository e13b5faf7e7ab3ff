"""Numbers and dates as text, each read in one named format. Nothing here guesses."""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

PLAIN, ISO = "1234.5", "iso"
POINT_FORMATS, COMMA_FORMATS = (PLAIN, "1,234.5"), ("1234,5", "1.234,5")
NUMBER_FORMATS = POINT_FORMATS + COMMA_FORMATS
"""Any other format is a date's: `ISO`, or a `strptime` pattern."""
BY_DECIMAL_MARK = {".": POINT_FORMATS[-1], ",": COMMA_FORMATS[-1]}
"""For each mark, the format that also takes separated thousands."""
MISSING_SPELLINGS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "\\N", "NaN", "nan")

_NOT_A_NUMBER = {each.casefold() for each in (*MISSING_SPELLINGS, "", "None", "NaT", "-", "--")}
_DECORATION = str.maketrans({"\N{MINUS SIGN}": "-"} | dict.fromkeys("$€£¥"))
_ACCOUNTANTS_MINUS = re.compile(r"\((.+)\)|(.+)-")
_LONGEST = 400
_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86_400.0, "w": 604_800.0}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_blank(text: str) -> bool:
    """Whether `text` says that a number is missing."""
    return text.strip().casefold() in _NOT_A_NUMBER


def iso(seconds: float) -> str:
    """Seconds since 1970 as an ISO time, held within the years that can be written."""
    return (_EPOCH + timedelta(seconds=max(-6e10, min(seconds, 2e11)))).isoformat()


def duration(text: str) -> float:
    """`90s`, `1.5h` or `1d12h`, in seconds."""
    part = r"(\d{1,9}(?:\.\d+)?) ?(ms|[smhdw]) ?"
    if text != "0" and not re.fullmatch(f"(?:{part})+", text):
        raise ValueError(f"{text[:50]!r} is not a duration such as 30s, 10m, 1h or 7d")
    return sum(float(size) * _UNITS[unit] for size, unit in re.findall(part, text))


def duration_text(seconds: float) -> str:
    unit = next((unit for unit in "wdhm" if seconds and not seconds % _UNITS[unit]), "s")
    return f"{seconds / _UNITS[unit]:g}{unit}"


@cache
def reader(form: str, timezone: str | None = None) -> Callable[[str], float]:
    """Reads one format, dates as seconds since 1970. It raises ValueError for any other text."""
    return _number_reader(form) if form in NUMBER_FORMATS else _date_reader(form, timezone)


def _date_reader(form: str, timezone: str | None) -> Callable[[str], float]:
    local = ZoneInfo(timezone) if timezone else UTC

    def read(text: str) -> float:
        text = text.strip()
        text, zone = (text[:-4], UTC) if text.endswith(" UTC") else (text, local)
        # Python takes any character between a date and a time, so it would read epoch times too.
        if len(text) > _LONGEST or (form == ISO and text[:9].isdigit() and len(text) > 8):
            raise ValueError(text)
        when = datetime.fromisoformat(text) if form == ISO else datetime.strptime(text, form)
        return (when if when.tzinfo else when.replace(tzinfo=zone)).timestamp()

    return read


def _number_reader(form: str) -> Callable[[str], float]:
    decimal = form[-2]
    groups = " '\u2019" + (form[1] if len(form) == 7 else "")
    whole = rf"(?:[1-9]\d{{0,2}}(?:(?:[{groups}]\d\d)*[{groups}]\d{{3}})+|\d*)"
    pattern = re.compile(rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?(?:e[-+]?\d+)?|inf|infinity)", re.I)
    to_plain = str.maketrans({decimal: "."} | dict.fromkeys(groups))

    def read(text: str) -> float:
        text = unicodedata.normalize("NFKC", text[: 2 * _LONGEST]).translate(_DECORATION).strip()
        if accountants_minus := _ACCOUNTANTS_MINUS.fullmatch(text):
            text = "-" + (accountants_minus[1] or accountants_minus[2])
        scale = 100 if text.endswith("%") else 1
        text = text.removesuffix("%").strip()
        if len(text) > _LONGEST or not pattern.fullmatch(text):
            raise ValueError(text)
        return float(text.translate(to_plain)) / scale

    return read
