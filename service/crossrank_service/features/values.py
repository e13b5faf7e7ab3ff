"""The one value rule: what a value means to a feature.

It depends on the value and on the feature's stored rules, and on nothing else. The kernels in
`keys.py` take the common spellings themselves, and leave the rest to `canonical`.
"""

import math
import re
from contextlib import suppress
from typing import Any

import msgspec

from .feature import Feature
from .formats import ISO, PLAIN, POINT_FORMATS, is_blank, reader
from .times import DAY, LAST_SECONDS, from_epoch
from .unicode import normalise

MAX_BAG_BYTES = 16_384
LARGEST = 1e300
"""Numbers beyond this count as this, which keeps their arithmetic finite."""
MAX_VECTOR_LENGTH = 4096
LARGEST_ELEMENT = 1e30

_ESCAPE = r"""\\[\\'"nrtxuU]"""
_ITEM = re.compile(
    rf"""\s*(?:('(?:[^'\\]|{_ESCAPE})*+'|"(?:[^"\\]|{_ESCAPE})*+")"""
    r"|(None|nan|True|False)|([-+]?(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?))(\s*,|\s+|$)"
)
_WORDS = {"None": None, "nan": None, "True": True, "False": False}
_BROKEN_ARRAY = re.compile(r"""\[(?:\s*['"]|[^]]*$)""")
BETWEEN_NUMBERS = re.compile(r"\s*[,;|]\s*|\s+")

Canonical = bytes | float | list[float] | None


class UnreadableError(ValueError):
    """`value` means nothing to its feature. The caller knows its place, and adds it."""

    def __init__(self, value: object, problem: str) -> None:
        self.value = value
        self.row = 0
        """Which of several values it was."""
        too_long_to_print = isinstance(value, int) and value.bit_length() > 4096
        shown = "the integer" if too_long_to_print else repr(value)
        super().__init__(f"{shown if len(shown) < 60 else shown[:57] + '...'} {problem}")


def canonical(feature: Feature, value: Any, finite: bool = False) -> Canonical:
    """`value` as its key is made from it: normalised UTF-8, numbers, or None if it is missing.

    NaN is missing and infinity is the largest number, as files use them, unless `finite`.
    """
    if value is None:
        return None
    if feature.is_numeric:
        return number(feature, value, finite)
    if feature.type == "vector":
        return vector(feature, value, finite)
    if feature.type == "list":
        text = feature.separator.join(map(spell, items(feature, value)))
        if feature.last and len(text) > MAX_BAG_BYTES // 4:  # a history is cut, and never refused
            text = feature.separator.join(text.split(feature.separator)[-2 * feature.last :])
    else:
        text = spell(value)
    try:
        # No form of a text is more than four times as long as its normal form.
        if not feature.is_bag or len(text) <= 4 * MAX_BAG_BYTES:
            spelled = normalise(text, feature.matching).encode()
            if not feature.is_bag or len(spelled) <= MAX_BAG_BYTES:
                return spelled
    except UnicodeEncodeError:
        raise UnreadableError(
            value, "is not valid Unicode: it has half of a surrogate pair"
        ) from None
    raise UnreadableError(text[:99], f"is longer than the limit of {MAX_BAG_BYTES:,} bytes")


def plain_value(feature: Feature, value: Any) -> Any:
    """`value` as a number, a text or a list, with the same key."""
    if value is None or feature.is_date:
        return value
    if feature.type in ("number", "vector"):
        return canonical(feature, value)
    if feature.type == "list":
        return list(map(spell, items(feature, value)))[-2 * (feature.last or 0) :]
    return spell(value)


def spell(value: object) -> str:
    """A single value as text."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        if not math.isfinite(value):
            raise UnreadableError(value, "is not a finite number")
        if abs(value) > 2**53:
            raise UnreadableError(value, "is a float too large to be an exact id; give it as text")
        return str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, int):
        try:
            return str(value)
        except ValueError:
            raise UnreadableError(value, "has too many digits; give it as text") from None
    if value is None:
        return ""
    raise UnreadableError(value, "is not a single value")


def number(feature: Feature, value: Any, finite: bool = False) -> float | None:
    """By the feature's format, or else as plain JSON or, for a date, as ISO."""
    if isinstance(value, str) and (is_blank(value) or value.strip() in feature.missing):
        if value.strip().casefold() != "nan":
            return None
        found = math.nan
    elif isinstance(value, bool) or not isinstance(value, str | int | float):
        raise UnreadableError(value, f"is not a {'date' if feature.is_date else 'number'}")
    elif feature.is_date:
        found = _date(feature, value)
    elif isinstance(value, str):
        found = _number(feature.format, value)
    else:
        found = value if isinstance(value, float) else max(-LARGEST, min(value, LARGEST))
    if finite and not math.isfinite(found):
        raise UnreadableError(value, "is not a finite number")
    return None if math.isnan(found) else float(max(-LARGEST, min(found, LARGEST)))


def _number(form: str, text: str) -> float:
    if form in POINT_FORMATS and "_" not in text:
        with suppress(ValueError):  # the usual case, and much the quickest
            return float(text)
    for each in (form, PLAIN):
        with suppress(ValueError):
            return reader(each)(text)
    raise UnreadableError(text, f'is not a number in the form "{form}"')


def _date(feature: Feature, value: str | float) -> float:
    if isinstance(value, float) and math.isnan(value):
        return value
    text = value if isinstance(value, str) else spell(value) if abs(value) < 2**53 else ""
    for each in (form := feature.format, ISO):
        try:
            return reader(each, feature.timezone)(text)
        except ValueError:
            continue
    # Less than a day's seconds are more likely a spreadsheet's count of days.
    with suppress(ValueError, OverflowError):
        seconds = _number(PLAIN, value) if isinstance(value, str) else float(value)
        seconds = from_epoch(seconds) if feature.type == "time" else seconds
        if not 0 < abs(seconds) < DAY and abs(seconds) < LAST_SECONDS:
            return seconds
    stored = "" if form == ISO else f'in the form "{form}", '
    raise UnreadableError(
        value, f'is not a date {stored}as ISO ("2026-05-20 14:30") or as seconds since 1970'
    )


def vector(feature: Feature, value: Any, finite: bool = False) -> list[float] | None:
    """An array of numbers, or such an array as text, with or without its brackets and commas."""
    if isinstance(value, str):
        inner = value.strip().strip("[](){}").strip()
        if usual := _usual_vector(inner, feature.length):
            return usual
        parts = BETWEEN_NUMBERS.split(inner, feature.length) if not is_blank(inner) else []
    elif isinstance(value, list):
        parts = value
    else:
        parts = [value]
    if not parts:
        return None
    if len(parts) != feature.length:
        raise UnreadableError(value, f"is not a vector of {feature.length} numbers")
    try:
        numbers = [math.nan if each is None else float(each) for each in parts]
    except ValueError, TypeError, OverflowError:
        raise UnreadableError(value, f"is not a vector of {feature.length} numbers") from None
    if not finite and all(map(math.isnan, numbers)):
        return None
    if not all(abs(each) <= LARGEST_ELEMENT for each in numbers):
        raise UnreadableError(value, "has an element that is not a finite number")
    return numbers


def _usual_vector(text: str, length: int) -> list[float] | None:
    """Finite numbers with one kind of separator are read in a tenth of the general way's time."""
    separator = next((each for each in ",;|" if each in text), None)
    with suppress(ValueError):
        numbers = list(map(float, text.split(separator, length)))
        if len(numbers) == length and sum(map(abs, numbers)) <= LARGEST_ELEMENT:
            return numbers
    return None


def items(feature: Feature, value: Any) -> list[Any]:
    """A list's items, also where it was saved as JSON, or as Python or NumPy print it.

    An item may still be several, joined by the feature's separator.
    """
    if isinstance(value, list):
        return value
    if not (isinstance(value, str) and value.startswith("[")):
        return [value]
    if len(value) > 4 * MAX_BAG_BYTES and not feature.last:
        return [value]
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(value)  # type: ignore[no-any-return]
    with suppress(ValueError):
        return _printed_items(value, feature.is_verbatim)
    if _BROKEN_ARRAY.match(value) and not feature.is_verbatim:
        raise UnreadableError(
            value, 'is not a list such as ["a", "b"]: its quotes or brackets are broken'
        )
    return [value]


def _printed_items(text: str, verbatim: bool) -> list[Any]:
    """Python's own parser would take any expression, and prints warnings about some."""
    text = text.rstrip()
    if not text.endswith("]"):
        raise ValueError(text)
    body, at, found, after_comma = text[1:-1].rstrip(), 0, [], True
    while at < len(body):
        if not (item := _ITEM.match(body, at)):
            raise ValueError(text)
        quoted, word, digits, end = item.groups()
        if quoted:
            value = quoted[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
        elif word:
            value = _WORDS[word]
        else:
            value = int(digits) if digits.lstrip("+-").isdigit() else float(digits)
        if after_comma or not verbatim:
            found.append(value)
        elif quoted and isinstance(found[-1], str):
            found[-1] += value  # as the vocabularies of format 1 hold NumPy's `['a' 'b']`
        else:
            raise ValueError(text)
        at, after_comma = item.end(), "," in end
    return found
