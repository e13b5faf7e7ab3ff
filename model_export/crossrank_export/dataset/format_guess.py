"""Guesses each number's or date's format, once. The bundle stores the result."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NoReturn

import pyarrow.compute as pc

from crossrank_service.errors import DataError
from crossrank_service.features.feature import Feature
from crossrank_service.features.formats import ISO, NUMBER_FORMATS, PLAIN, reader
from crossrank_service.features.values import UnreadableError
from crossrank_service.inputs.columns import column_keys, located
from crossrank_service.inputs.packed import KeyMaker
from crossrank_service.tables.arrays import as_text
from crossrank_service.tables.reader import RowBatch, Table

from ..progress import tracked

_DAYS = (
    *("%Y/%m/%d", "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_HOURS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
DATE_FORMATS = (ISO, *(day + hour for day in _DAYS for hour in _HOURS))
_WORD = re.compile(r"(?!(?i:[-+]?inf(inity)?)$)\D+|#\S+")
"""What stands in for a number, such as `unknown` or `#DIV/0!`. `12 kg` is a number misspelt."""
_MOST_STRAYS = 5


def readings(texts: Sequence[str], forms: Iterable[str]) -> dict[str, list[float]]:
    """The values of `texts` under each of `forms` that fits them all."""
    found = {}
    for form in forms:
        with suppress(ValueError):
            found[form] = list(map(reader(form), texts))
    return found


class FormatGuess:
    """One number's or time's format, and the few stray words among its values."""

    def __init__(
        self,
        table: Table,
        feature: Feature,
        texts: Sequence[str],
        prefer: Sequence[str],
        given: str | None,
    ) -> None:
        self.table, self.feature, self._prefer, self._given = table, feature, prefer, given
        self._texts: list[str] = []
        self.strays: list[str] = []
        self.is_sure = False
        """Whether it has seen every value that could change it."""
        self.add(texts)

    def add(self, texts: Sequence[str]) -> None:
        words = [text for text in texts if _WORD.fullmatch(text)]
        if len(self.strays) + len(words) <= _MOST_STRAYS and len(words) < len(self._texts) + len(
            texts
        ):
            self.strays += words
            texts = [text for text in texts if text not in words]
        self._texts += texts
        form = self._given or _choose_format(
            self.table, self.feature.name, self._texts, self._prefer
        )
        missing = tuple(dict.fromkeys((*self.feature.missing, *self.strays)))
        self.feature = self.feature.model_copy(update={"format": form, "missing": missing})

    def check(self, rows: RowBatch) -> None:
        """Guess again with any value that does not fit, until all do."""
        with located(rows, self.feature) as column:
            while True:
                try:
                    column_keys(KeyMaker([before := self.feature], finite=False), 0, column)
                    return
                except UnreadableError as error:
                    self.add([str(error.value).strip()])
                    if self.feature == before:
                        raise


def check_whole_tables(guesses: Sequence[FormatGuess]) -> None:
    """A guess from a sample may be ruled out by one row elsewhere."""
    unsure = [each for each in guesses if not each.is_sure]
    for table in dict.fromkeys(each.table for each in unsure):
        own = [each for each in unsure if each.table is table]
        for rows in tracked(table.batches([each.feature.name for each in own]), "Checking formats"):
            for guess in own:
                guess.check(rows)


def _choose_format(table: Table, name: str, texts: Sequence[str], prefer: Sequence[str]) -> str:
    """The first of `prefer` that fits all `texts`, or else any other, if all that fit agree."""
    for form in (*prefer, PLAIN):
        if readings(texts, [form]):
            return form
    found = readings(texts, NUMBER_FORMATS) or readings(texts, DATE_FORMATS)
    if not found:
        nearest = max(
            (*prefer, *NUMBER_FORMATS, *DATE_FORMATS), key=lambda form: _fitting(texts, form)
        )
        kind = "number" if nearest in NUMBER_FORMATS else "date"
        _refuse(
            table, name, texts[_fitting(texts, nearest)], f'is not a {kind} in the form "{nearest}"'
        )
    (form, values), *others = found.items()
    for other, differing in others:
        for text, one, another in zip(texts, values, differing, strict=True):
            if one != another:
                option = (
                    '`decimal = ","` or `"."` under [data]'
                    if form in NUMBER_FORMATS
                    else "`date_format` under [data] to one of them"
                )
                _refuse(table, name, text, f'can be read as "{form}" or "{other}"; set {option}')
    return form


def _fitting(texts: Sequence[str], form: str) -> int:
    """How many of `texts`, from the first on, are in `form`."""
    return next(at for at, text in enumerate(texts) if not readings([text], [form]))


def _refuse(table: Table, name: str, text: str, problem: str) -> NoReturn:
    place = "the log"
    for rows in table.batches([name]):
        if (
            row := pc.index(pc.utf8_trim_whitespace(as_text(rows.columns[name])), text).as_py()
        ) >= 0:
            place = rows.place(row)
            break
    raise DataError(f"{place}, column {name!r}: {UnreadableError(text, problem)}")
