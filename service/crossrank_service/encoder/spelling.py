"""The spellings that the kernels leave to Python: numbers and dates as text, and rare forms."""

import ast
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

import msgspec

from .feature import MISSING_SPELLINGS, NUMBER_FORMATS, PLAIN, Feature
from .keys import MAX_BAG_BYTES

ISO = "iso"
_DAYS = (
    *("%Y/%m/%d", "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_HOURS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
DATE_FORMATS = (ISO, *(day + hour for day in _DAYS for hour in _HOURS))

_NOT_A_NUMBER = {each.casefold() for each in (*MISSING_SPELLINGS, "", "None", "NaT", "-")}
_DECORATION = str.maketrans({"\N{MINUS SIGN}": "-"} | dict.fromkeys("$€£¥"))
_ACCOUNTANTS_MINUS = re.compile(r"\((.+)\)|(.+)-")
_LARGEST = 1e300


class SpellingError(ValueError):
    """`value` cannot be read. The caller knows its place, and adds it."""

    def __init__(self, value: object, problem: str) -> None:
        shown = repr(value)
        super().__init__(f"{shown if len(shown) < 60 else shown[:57] + '...'} {problem}")
        self.value = value


def is_blank(text: str) -> bool:
    """Whether `text` says that a number is missing."""
    return text.strip().casefold() in _NOT_A_NUMBER


@cache
def _reader(form: str) -> Callable[[str], float]:
    """Reads one format, and raises ValueError for text in another."""
    if form not in NUMBER_FORMATS:

        def read_date(text: str) -> float:
            text = text.strip().removesuffix(" UTC")
            when = datetime.fromisoformat(text) if form == ISO else datetime.strptime(text, form)
            return when.replace(tzinfo=when.tzinfo or UTC).timestamp()

        return read_date

    decimal = form[-2]
    groups = " '\u2019" + (form[1] if len(form) == 7 else "")
    whole = rf"(?:[1-9]\d{{0,2}}(?:(?:[{groups}]\d\d)*[{groups}]\d{{3}})+|\d*)"
    pattern = re.compile(rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?(?:e[-+]?\d+)?|inf|infinity)", re.I)
    to_plain = str.maketrans({decimal: "."} | dict.fromkeys(groups))

    def read_number(text: str) -> float:
        text = unicodedata.normalize("NFKC", text[:500]).translate(_DECORATION).strip()
        if accountants_minus := _ACCOUNTANTS_MINUS.fullmatch(text):
            text = "-" + (accountants_minus[1] or accountants_minus[2])
        scale = 100 if text.endswith("%") else 1
        text = text.removesuffix("%").strip()
        if len(text) > 400 or not pattern.fullmatch(text):
            raise ValueError(text)
        return float(text.translate(to_plain)) / scale

    return read_number


def readings(texts: Sequence[str], forms: Sequence[str]) -> dict[str, list[float]]:
    """The values of `texts` under each of `forms` that fits them all."""
    found = {}
    for form in forms:
        try:
            found[form] = list(map(_reader(form), texts))
        except ValueError:
            continue
    return found


def read_numbers(texts: Sequence[str], prefer: Sequence[str]) -> list[float]:
    """The values of one column's `texts`, none of them blank.

    Their format is the first of `prefer` that fits, or else any other, if all that fit agree.
    """
    for form in (*prefer, PLAIN):
        if found := readings(texts, [form]):
            return found[form]
    # A number is not taken for a date, nor the reverse, once it is known which the column holds.
    dates = [form not in NUMBER_FORMATS for form in prefer]
    forms = (() if any(dates) else NUMBER_FORMATS) + (DATE_FORMATS if all(dates) else ())
    found = readings(texts, forms)
    if not found:
        fits = max((*prefer, *forms), key=lambda form: _fitting(texts, form))
        raise SpellingError(texts[_fitting(texts, fits)], f"is not a {_kind_of(fits)}")
    (form, values), *others = found.items()
    for other, differing in others:
        for text, one, another in zip(texts, values, differing, strict=True):
            if one != another:
                option = (
                    '`decimal = ","` or `"."` under [data]'
                    if _kind_of(form) == "number"
                    else "`date_format` under [data] to one of them"
                )
                raise SpellingError(text, f'can be read as "{form}" or "{other}"; set {option}')
    return values


def _kind_of(form: str) -> str:
    return "number" if form in NUMBER_FORMATS else "date"


def _fitting(texts: Sequence[str], form: str) -> int:
    """How many of `texts`, from the first on, are in `form`."""
    return next(at for at, text in enumerate(texts) if not readings([text], [form]))


def respell(feature: Feature, value: Any) -> str | float | None:
    """`value` in a form that the kernels take."""
    if value is None:
        return None
    if feature.type == "number":
        return _number(feature, value)
    if feature.type == "list":
        # The leading separator keeps an item that starts with a bracket from being sent back.
        text = "".join(feature.separator + _text(item) for item in _items(value))
    else:
        text = _text(value)
    if feature.is_bag and len(text.encode()) > MAX_BAG_BYTES:
        raise SpellingError(text, f"is longer than the limit of {MAX_BAG_BYTES:,} bytes")
    return text


def _number(feature: Feature, value: str | float) -> float | None:
    number = value
    if isinstance(number, str) and feature.format == PLAIN and "_" not in number:
        with suppress(ValueError):  # the usual case, without the search for a format
            number = float(number)
    if isinstance(number, str):
        if is_blank(number) and number.strip().casefold() != "nan":
            return None
        number = math.nan if is_blank(number) else read_numbers([number], [feature.format])[0]
    if isinstance(number, float) and not math.isfinite(number):
        raise SpellingError(value, "is not a finite number")
    return float(max(-_LARGEST, min(number, _LARGEST)))


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        if not abs(value) <= 2**53:
            raise SpellingError(value, "is a float too large to be an exact id; give it as text")
        return str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, str | int | None):
        return "" if value is None else str(value)
    raise SpellingError(value, "is not a single value")


def _items(value: object) -> list[object]:
    """A list's items, also where it was saved as JSON or as Python's `repr`."""
    if isinstance(value, str) and value.startswith("[") and len(value) <= 2 * MAX_BAG_BYTES:
        for parse in (msgspec.json.decode, ast.literal_eval):
            try:
                return list(parse(value))
            except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                continue
    return value if isinstance(value, list) else [value]
