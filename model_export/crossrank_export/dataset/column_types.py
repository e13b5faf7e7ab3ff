"""What a column is, judged from its name and a sample of its values."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from statistics import mode

import numpy as np
import pyarrow as pa

from crossrank_service.features.feature import BOOLEANS, FeatureType
from crossrank_service.features.formats import (
    COMMA_FORMATS,
    ISO,
    MISSING_SPELLINGS,
    NUMBER_FORMATS,
    POINT_FORMATS,
    is_blank,
)
from crossrank_service.features.values import BETWEEN_NUMBERS, spell
from crossrank_service.native.kernel import Doubles, Floats, Ints, Mask
from crossrank_service.tables.arrays import JSON, values_of

from . import signal
from .format_guess import DATE_FORMATS, readings

_ID_WORDS = """id ids uid uuid guid key code sku hash zip zipcode postcode postal type category cat
class index idx no phone ip version"""
_THING_WORDS = """user item ad movie product campaign advertiser publisher site app device os region
country city channel segment occupation store shop brand customer session creative placement"""
_QUANTITY_WORDS = """price cost bid count cnt num n amount total sum avg mean score age year years
days seconds ms minutes duration runtime length len size width height budget views clicks
impressions quantity qty income time timestamp ts at date epoch sec secs millis min mins hours hrs
weeks months since until elapsed dwell wait waiting delay latency tenure recency fee fare salary
revenue spend spent balance value cents usd eur gbp paid payment distance dist km miles meters
volume bytes depth visits purchases orders likes followers points stock discount percent pct
percentage"""
_CODE_WORDS = "id code version"
_TEXT_WORDS = "query title text description headline keyword keywords search"
_OPAQUE_WORDS = "id ids uid uids uuid uuids guid guids key keys sku skus hash token url"
_ALMOST_ALL, _FEW_VALUES, _MANY_VALUES, _SURE = 0.95, 24, 200, 2.5
_SWITCH = re.compile(r"[a-z](?=[A-Z])|[a-zA-Z](?=[-_]?\d)|\d(?=[a-zA-Z])")
_SEEN_FRACTIONS, _SEEN_BYTES, _SEEN_VECTORS = 100, 8 << 20, 200


class Column:
    def __init__(
        self, name: str, values: pa.Array, labels: Floats, named_formats: Sequence[str] = ()
    ) -> None:
        self.name, self.values, self._named_formats = name, values, named_formats
        self.words = [each.lower() for each in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
        # Python takes microseconds over each distinct value, so it sees only some of many.
        self._fractions = None if self.has_word(_CODE_WORDS, last=True) else _many_fractions(values)
        self._seen = values
        if self._fractions is not None:
            self._seen = values.unique()[:_SEEN_FRACTIONS]
        elif values.nbytes > _SEEN_BYTES and not pa.types.is_primitive(values.type):
            self._seen = values[: len(values) * _SEEN_BYTES // values.nbytes + 1]
        self._labels = labels[: len(self._seen)]

    @property
    def is_readable(self) -> bool:
        try:
            return self._encoded is not None
        except pa.ArrowException, ValueError, OverflowError:
            return False

    @property
    def is_text(self) -> bool:
        """Whether its numbers may be spelled in a format."""
        return self.values.type in (pa.string(), JSON)

    @cached_property
    def _json_values(self) -> list[object] | None:
        """None for the types whose text Arrow gives far more quickly."""
        tests = pa.types.is_string, pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
        return None if any(test(self.values.type) for test in tests) else values_of(self._seen)

    @cached_property
    def _has_arrays(self) -> bool:
        return list in map(type, self._json_values or ())

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        texts = (
            self._seen if self._json_values is None else pa.array(map(_as_text, self._json_values))
        )
        return texts.cast(pa.string()).fill_null("").dictionary_encode()

    @cached_property
    def _spellings(self) -> list[str]:
        return [text.strip() for text in self._encoded.dictionary.to_pylist()]

    @cached_property
    def missing(self) -> tuple[str, ...]:
        """Among country codes, `NA` is Namibia."""
        others = set(self._spellings) - {"", *MISSING_SPELLINGS}
        codes = sum(bool(re.fullmatch("[A-Z]{2}", text)) for text in others)
        is_code = codes > len(others) / 2
        return tuple(each for each in MISSING_SPELLINGS if not (is_code and each == "NA"))

    def missing_in_any_case(self, separator: str | None) -> tuple[str, ...]:
        """Where `Na` or `Nan` is a value, `NA` and `NaN` are that value too."""
        values = {each.casefold() for each in self._items(separator) if each not in self.missing}
        return tuple(each for each in self.missing if each.casefold() not in values)

    def _items(self, separator: str | None) -> set[str]:
        if separator is None:
            return set(self.counts)
        between = re.compile(rf"""{re.escape(separator)}|['"],\s*['"]""")
        return {item.strip(" []'\"") for text in self.counts for item in between.split(text)}

    def holds_ids(self, separator: str | None) -> bool:
        """Whether its values, or its lists' items, are ids rather than words."""
        if self.has_word(_OPAQUE_WORDS, last=True):
            return True
        items = [each for each in self._items(separator) if each.lower() != each.upper()]
        # A few values such as `iPhone12` are words. Hundreds are not, and nor is `x7Kp2`.
        fewest = 1 if len(items) > _MANY_VALUES else 3
        like_ids = sum(" " not in each and len(_SWITCH.findall(each)) >= fewest for each in items)
        return like_ids > len(items) / 2

    @cached_property
    def counts(self) -> Counter[str]:
        """Each value that is not missing, and how often it occurs."""
        counts: Counter[str] = Counter()
        for text, count in zip(
            self._spellings, np.bincount(self._encoded.indices).tolist(), strict=True
        ):
            if text and text not in self.missing:
                counts[text] += count
        return counts

    @cached_property
    def is_boolean(self) -> bool:
        words = {text.removesuffix(".0") for text in self.counts}
        truths = {BOOLEANS.get(word) for word in words}
        # "F" alone may as well be a sex, and "N" a direction.
        spelled_out = any(len(word) > 1 or word.isdigit() for word in words)
        return None not in truths and (len(truths) == 2 or spelled_out)

    @cached_property
    def filled(self) -> list[str]:
        """The distinct values that would not be missing as numbers."""
        return [text for text in self.counts if not is_blank(text)]

    @cached_property
    def formats(self) -> dict[str, Doubles]:
        """Each number or date format that all values fit, or else almost all, with the numbers."""
        texts = self.filled
        first = texts[:9]

        def fitting_some(forms: Iterable[str]) -> list[str]:
            return [form for form in forms if any(readings([text], [form]) for text in first)]

        numbers = [*self._named_formats, *NUMBER_FORMATS]
        forms = fitting_some(numbers) or fitting_some(DATE_FORMATS)
        found = readings(texts, forms)
        if not found and 2 * sum(bool(readings([text], forms)) for text in first) > len(first):
            # A stray word among numbers is no reason to change the type.
            fitting = [text for text in texts if readings([text], forms)]
            if sum(map(self.counts.__getitem__, fitting)) >= _ALMOST_ALL * self.counts.total():
                texts, found = fitting, readings(fitting, forms)
        by_format = {}
        for form, values in found.items() if texts else ():
            known = dict(zip(texts, values, strict=True))
            spelled = np.array([known.get(text, np.nan) for text in self._spellings])
            by_format[form] = np.clip(spelled, -1e300, 1e300)[self._encoded.indices.to_numpy()]
        return by_format

    @cached_property
    def separator(self) -> str | None:
        """What separates the items, if the values are lists."""
        texts = list(self.counts)
        bracketed = all(text[0] + text[-1] == "[]" for text in texts)
        if self._has_arrays or bracketed:
            return "|"
        joined = "".join(texts)
        for separator in (each for each in "|;," if each in joined):
            split = [text.split(separator) for text in texts]
            items = {item.strip() for parts in split for item in parts}
            several = sum(len(parts) > 1 for parts in split)
            # A comma also stands in prose and in "Paris, France"; items recur in any place.
            recur = {parts[0].strip() for parts in split} & {p[-1].strip() for p in split if p[1:]}
            if several > len(texts) / 5 and (
                separator == "|" or (recur and len(items) < len(texts))
            ):
                return separator
        return None

    @cached_property
    def _numbers_in_lists(self) -> list[list[float]]:
        texts = [text.strip("[](){} ") for text in self.filled[:_SEEN_VECTORS]]
        with suppress(ValueError):
            return [
                [float(each or "nan") for each in BETWEEN_NUMBERS.split(text)]
                for text in texts
                if text
            ]
        return []

    @cached_property
    def _lengths(self) -> Counter[int]:
        """Where the values are lists of fractions, how many have each length."""
        has_fractions = any(each % 1 > 0 for numbers in self._numbers_in_lists for each in numbers)
        return Counter(map(len, self._numbers_in_lists) if has_fractions else ())

    @property
    def usual_length(self) -> int:
        return mode(map(len, self._numbers_in_lists)) if self._numbers_in_lists else 0

    @property
    def is_date(self) -> bool:
        return (
            bool(self.formats)
            and not self._has_arrays
            and self.formats.keys().isdisjoint(NUMBER_FORMATS)
        )

    @cached_property
    def type(self) -> FeatureType:
        if self.formats and not self._has_arrays:
            return "number" if self._is_quantity() else "category"
        if (
            self._lengths
            and self._lengths[self.usual_length] >= _ALMOST_ALL * self._lengths.total()
            and self.usual_length > 1
        ):
            return "vector"
        if self.separator and not (self.has_word("query title") and not self._has_arrays):
            return "list"
        return "text" if self._is_prose() else "category"

    def useless_as(self, is_report: bool) -> str | None:
        """Why the column can tell a model nothing, if so. A report's row is many impressions."""
        filled = self.counts.total()
        if not filled:
            return "is empty"
        if len(self.counts) == 1 and filled == len(self._labels):
            return "is constant"
        if len(self.counts) == filled and self.type == "category" and not is_report:
            return "is a row id"
        if self.type == "list" and len(self.counts) > _MANY_VALUES:
            items = list(self._items(self.separator) - {""})[:_SEEN_VECTORS]
            is_named_so = self.has_word(_QUANTITY_WORDS) and not self.has_word(_ID_WORDS)
            if (self._lengths or (self._numbers_in_lists and is_named_so)) and len(
                items
            ) > _FEW_VALUES:
                return "holds lists of numbers, of several lengths"
            if any(":" in each for each in items) and readings(items, [ISO]):
                return "holds lists of times"
        return None

    @property
    def cells(self) -> Ints:
        """Each row's value as a small number: a category's own, or a number's quantile."""
        return signal.binned(self.numbers) if self.type == "number" else self._codes

    def marked_rows(self) -> Iterator[Mask]:
        """Sets of rows that stand out from the column's default, as an outcome's would."""
        if self.formats and not self._has_arrays:
            yield (is_filled := ~np.isnan(self.numbers))
            yield ~is_filled
            yield is_filled & (self.numbers > 0)
        if self._fractions is None:
            is_filled = np.array([text in self.counts for text in self._spellings])[self._codes]
            yield is_filled
            yield is_filled & (self._codes != np.bincount(self._codes).argmax())
            if len(self._spellings) <= _FEW_VALUES:
                yield from (self._codes == code for code in range(len(self._spellings)))

    @cached_property
    def _codes(self) -> Ints:
        return self._encoded.indices.to_numpy().astype(np.int64)  # type: ignore[no-any-return]

    @property
    def numbers(self) -> Doubles:
        return next(iter(self.formats.values())) if self._fractions is None else self._fractions

    def has_word(self, words: str, last: bool = False) -> bool:
        return not set(self.words[-1:] if last else self.words).isdisjoint(words.split())

    def _is_quantity(self) -> bool:
        numbers = self.numbers[~np.isnan(self.numbers)]
        distinct = np.unique(numbers)
        if self.is_date:
            return True
        if (distinct % 1).any():
            return not self.has_word(_CODE_WORDS, last=True)
        padded = any(re.match(r"0\d", text) for text in self.counts)
        if self.has_word(_ID_WORDS, last=True) or padded or self.is_boolean:
            return False
        if self.has_word(_QUANTITY_WORDS):
            return True
        if self.has_word(_THING_WORDS, last=True) or len(distinct) <= _FEW_VALUES:
            return False
        if len(distinct) == len(numbers):  # a counter or a random id, unless it is a time
            is_time = bool(9e8 < distinct[0] < distinct[-1] < 1.3 * distinct[0] < 3e12)
            return is_time or _has_the_marks_of_an_amount(numbers, distinct) or self._trends()
        return (
            _has_the_marks_of_an_amount(numbers, distinct)
            or self._trends()
            or (
                signal.advantage(self._codes, signal.binned(self.numbers), self._labels) < _SURE
                and self._is_shaped_like_a_quantity(numbers)
            )
        )

    def _trends(self) -> bool:
        """Whether neighbouring values predict the label, and no worse than each value does."""
        bins = signal.binned(self.numbers)
        in_row_order = bool((np.diff(self.numbers) > 0).all())
        return (
            not in_row_order
            and signal.advantage(bins, np.zeros_like(bins), self._labels) > _SURE
            and signal.advantage(self._codes, bins, self._labels) < _SURE
        )

    @staticmethod
    def _is_shaped_like_a_quantity(numbers: Doubles) -> bool:
        """Ids are spread evenly over their range; quantities crowd somewhere."""
        low, middle, high = np.quantile(numbers, [0.25, 0.5, 0.75])
        return bool(high - low < 0.35 * np.ptp(numbers) and abs(middle) < 2**53)

    def _is_prose(self) -> bool:
        texts = list(self.counts)
        words = [word for text in texts for word in text.split()]
        unspaced = sum(len(text) > 3 and max(text) >= "\u2e80" for text in texts) > len(texts) / 2
        if self.has_word(_TEXT_WORDS, last=True):
            return len(words) > len(texts) or unspaced or all(map(str.isalpha, texts))
        # Names have about two words, which seldom recur.
        wordy = len(words) > 3 * len(texts) or len(set(words)) < len(texts) < len(words) / 1.3
        return len(texts) > 50 and (wordy or (unspaced and len(texts) > 500))


def _has_the_marks_of_an_amount(numbers: Doubles, distinct: Doubles) -> bool:
    """These need no clicks: values on both sides of zero, round values, or a long, thin tail.

    Ids that are numbered by popularity have a long tail too, but fall from their first value on,
    and leave few gaps.
    """
    if 0.05 < (distinct < 0).mean() < 0.95 and np.ptp(distinct) < 2**31:
        return True
    if np.isin(distinct % 100, (*range(0, 100, 5), 49, 99)).mean() > 0.6:
        return True
    low, middle, high = np.quantile(numbers, [0.1, 0.5, 0.9]) - distinct[0]
    is_skewed = high - middle > 2 * (middle - low) and np.ptp(distinct) > 1.5 * high
    return bool(
        is_skewed and distinct[0] < middle and len(distinct) < np.ptp(distinct) / 2 and low > 2
    )


def _many_fractions(values: pa.Array) -> Doubles | None:
    if pa.types.is_floating(values.type) or pa.types.is_string(values.type):
        with suppress(pa.ArrowException):
            first = (
                values.unique()[: _SEEN_FRACTIONS + 1]
                .cast(pa.float64())
                .to_numpy(zero_copy_only=False)
            )
            if len(first) > _SEEN_FRACTIONS and (np.nan_to_num(first[:-1]) % 1).any():
                return values.cast(pa.float64()).to_numpy(zero_copy_only=False).clip(-1e300, 1e300)  # type: ignore[no-any-return]
    return None


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return "|".join(map(spell, value))
    return repr(value) if isinstance(value, float) and not abs(value) <= 2**53 else spell(value)


def implied_formats(columns: Iterable[Column]) -> tuple[str, ...]:
    """`1,234` may be either of two numbers, but one `3,5` elsewhere in the log settles it."""
    settled = {
        frozenset(each.formats.keys() & {*NUMBER_FORMATS})
        for each in columns
        if each.is_text and each.formats and each.type == "number"
    }
    commas = any(forms and forms <= set(COMMA_FORMATS) for forms in settled)
    points = any(forms and forms <= set(POINT_FORMATS) for forms in settled)
    return (
        COMMA_FORMATS if commas and not points else POINT_FORMATS if points and not commas else ()
    )
