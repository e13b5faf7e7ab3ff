"""What a column is, judged from its name and a sample of its values."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossrank_service.encoder.columns import as_text, is_list
from crossrank_service.encoder.feature import (
    BOOLEANS,
    COMMA_FORMATS,
    MISSING_SPELLINGS,
    NUMBER_FORMATS,
    PLAIN,
    POINT_FORMATS,
    FeatureType,
)
from crossrank_service.encoder.jit import Floats, Ints
from crossrank_service.encoder.spelling import (
    DATE_FORMATS,
    SpellingError,
    is_blank,
    readings,
)

from . import signal

_ID_WORDS = """id ids uid uuid guid key code sku hash zip zipcode postcode postal type category cat
class index idx no phone ip version"""
_THING_WORDS = """user item ad movie product campaign advertiser publisher site app device os region
country city channel segment occupation store shop brand customer session creative placement"""
_QUANTITY_WORDS = """price cost bid count cnt num n amount total sum avg mean score age year years
days seconds ms minutes duration runtime length len size width height budget views clicks
impressions quantity qty income time timestamp ts at date epoch"""
_TEXT_WORDS = "query title text description headline keyword keywords search"
_ALMOST_ALL, _FEW_VALUES, _SURE = 0.95, 24, 2.5


@dataclass
class Column:
    name: str
    values: pa.Array
    labels: Floats
    named_formats: list[str] = field(default_factory=list)

    @property
    def is_readable(self) -> bool:
        try:
            return self._encoded is not None
        except (pa.ArrowException, SpellingError):
            return False

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        values = self.values
        if pa.types.is_floating(values.type):
            values = values.cast(pa.string())
        return as_text(values, "|").dictionary_encode()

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
    def formats(self) -> dict[str, NDArray[np.float64]]:
        """Each number or date format that all values fit, or else almost all, with the numbers."""
        texts = [text for text in self.counts if not is_blank(text)]
        first = texts[:9]

        def fitting_some(forms: Iterable[str]) -> list[str]:
            return [form for form in forms if any(readings([text], [form]) for text in first)]

        numbers = [*self.named_formats, *NUMBER_FORMATS]
        forms = fitting_some(numbers) or fitting_some(DATE_FORMATS)
        found = readings(texts, forms)
        if not found and 2 * sum(bool(readings([text], forms)) for text in first) > len(first):
            # A stray word among numbers is a bad row to report, not a reason to change the type.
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
        if is_list(self.values) or bracketed:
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
    def type(self) -> FeatureType:
        if self.formats and not is_list(self.values):
            return "number" if self._is_quantity() else "category"
        if self.separator and not (self._has_word("query title") and not is_list(self.values)):
            return "list"
        return "text" if self._is_prose() else "category"

    def useless_as(self) -> str | None:
        """Why the column can tell a model nothing, if so."""
        filled = self.counts.total()
        if not filled:
            return "is empty"
        if len(self.counts) == 1 and filled == len(self.labels):
            return "is constant"
        if len(self.counts) == filled and self.type == "category":
            return "is a row id"
        return None

    def gives_label_away(self) -> bool:
        cells = signal.binned(self._numbers) if self.type == "number" else self._cells
        return signal.gives_label_away(cells, self.labels)

    @property
    def _cells(self) -> Ints:
        return self._encoded.indices.to_numpy().astype(np.int64)  # type: ignore[no-any-return]

    @property
    def _numbers(self) -> NDArray[np.float64]:
        return next(iter(self.formats.values()))

    def _has_word(self, words: str, last: bool = False) -> bool:
        parts = [each.lower() for each in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", self.name)]
        return not set(parts[-1:] if last else parts).isdisjoint(words.split())

    def _is_quantity(self) -> bool:
        numbers = self._numbers[~np.isnan(self._numbers)]
        distinct = np.unique(numbers)
        if not self.formats.keys() & {*NUMBER_FORMATS}:
            return True
        if (distinct % 1).any():
            return not self._has_word("id code version", last=True)
        padded = any(re.match(r"0\d", text) for text in self.counts)
        if self._has_word(_ID_WORDS, last=True) or padded or self.is_boolean:
            return False
        if self._has_word(_QUANTITY_WORDS):
            return True
        if self._has_word(_THING_WORDS, last=True) or len(distinct) <= _FEW_VALUES:
            return False
        if len(distinct) == len(numbers):  # a counter or a random id, unless it is a time
            return (
                bool(9e8 < distinct[0] < distinct[-1] < 1.3 * distinct[0] < 3e12) or self._trends()
            )
        return self._trends() or (
            signal.advantage(self._cells, signal.binned(self._numbers), self.labels) < _SURE
            and self._is_shaped_like_a_quantity(numbers)
        )

    def _trends(self) -> bool:
        """Whether neighbouring values predict the label, and no worse than each value does."""
        bins = signal.binned(self._numbers)
        in_row_order = bool((np.diff(self._numbers) > 0).all())
        return (
            not in_row_order
            and signal.advantage(bins, np.zeros_like(bins), self.labels) > _SURE
            and signal.advantage(self._cells, bins, self.labels) < _SURE
        )

    @staticmethod
    def _is_shaped_like_a_quantity(numbers: NDArray[np.float64]) -> bool:
        """Ids are spread evenly over their range; quantities crowd somewhere."""
        low, middle, high = np.quantile(numbers, [0.25, 0.5, 0.75])
        return bool(high - low < 0.35 * np.ptp(numbers) and abs(middle) < 2**53)

    def _is_prose(self) -> bool:
        texts = list(self.counts)
        words = [word for text in texts for word in text.split()]
        unspaced = sum(len(text) > 3 and max(text) >= "\u2e80" for text in texts) > len(texts) / 2
        if self._has_word(_TEXT_WORDS, last=True):
            return len(words) > len(texts) or unspaced or all(map(str.isalpha, texts))
        # Names have about two words, which seldom recur.
        wordy = len(words) > 3 * len(texts) or len(set(words)) < len(texts) < len(words) / 1.3
        return len(texts) > 50 and (wordy or (unspaced and len(texts) > 500))


def choose_format(column: Column, all_columns: list[Column]) -> str | None:
    """A number column's format, or None if its values alone leave that open.

    `1,234` may be either of two numbers, but one `3,5` elsewhere in the log settles it.
    """
    fits = column.formats
    settled = {
        frozenset(each.formats.keys() & {*NUMBER_FORMATS})
        for each in all_columns
        if pa.types.is_string(each.values.type) and each.formats and each.type == "number"
    }
    commas = any(forms and forms <= set(COMMA_FORMATS) for forms in settled)
    points = any(forms and forms <= set(POINT_FORMATS) for forms in settled)
    implied = (
        COMMA_FORMATS if commas and not points else POINT_FORMATS if points and not commas else ()
    )
    readings_agree = len({values.tobytes() for values in fits.values()}) == 1
    for form in (*column.named_formats, *implied, PLAIN, *(fits if readings_agree else ())):
        if form in fits:
            return form
    return None
