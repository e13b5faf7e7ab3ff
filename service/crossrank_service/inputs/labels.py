"""What came of each row of a log: its labels, and how much it counts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..errors import DataError
from ..features.feature import BOOLEANS, Feature
from ..features.formats import BY_DECIMAL_MARK, is_blank
from ..features.unicode import normalise
from ..features.values import UnreadableError, spell
from ..native.kernel import Doubles, Floats
from ..quality import Outcomes
from ..tables.arrays import JSON, as_text, values_of
from ..tables.reader import RowBatch
from .columns import located, numbers_of

_MOST_EXCESS_SHARE, _MOST_EXCESS_ROWS = 0.1, 10


class OutcomeReader:
    """Reads a log batch after batch, and checks it as a whole."""

    def __init__(
        self,
        labels: Sequence[str],
        impressions: str | None,
        weight: str | None,
        decimal: str | None = None,
    ) -> None:
        self.labels, self._impressions, self._weight = labels, impressions, weight
        self._decimal = decimal
        self._flags = [LabelReader(name) for name in labels]
        self.columns = [*labels, *filter(None, (impressions, weight))]
        self._rows, self._totals = 0, np.zeros(2)
        self.capped_rows = 0
        """How many had more clicks than impressions, and were taken to be all clicks."""

    def read(self, rows: RowBatch) -> Outcomes:
        if self._impressions:
            weights = self._amounts(rows, self._impressions, whole=True)
            counts = np.stack(
                [self._amounts(rows, name, whole=False) for name in self.labels], axis=1
            )
            self.capped_rows += int((counts > weights[:, None]).any(axis=1).sum())
            labels = np.minimum(counts / np.maximum(weights, 1)[:, None], 1).astype(np.float32)
        else:
            weights = (
                self._amounts(rows, self._weight, whole=False)
                if self._weight
                else np.ones(len(rows))
            )
            labels = np.stack([each.read(rows) for each in self._flags], axis=1)
        outcomes = Outcomes(labels, weights)
        self._rows += len(rows)
        self._totals += [each.sum() for each in outcomes.counts(0)]
        return outcomes

    def _amounts(self, rows: RowBatch, name: str, whole: bool) -> Doubles:
        feature = Feature(name=name, type="number", format=BY_DECIMAL_MARK[self._decimal or "."])
        amounts = numbers_of(rows, feature)
        is_wrong = ~((amounts >= 0) & (amounts < 2**53)) | (whole & (amounts % 1 > 0))
        if is_wrong.any():
            row = int(is_wrong.argmax())
            value, kind = (
                values_of(rows.columns[name][row : row + 1])[0],
                "a whole number" if whole else "a number",
            )
            hint = '; if a point separates thousands, set `decimal = ","` under [data]' * bool(
                amounts[row] % 1 > 0
            )
            raise DataError(
                f"{rows.place(row)}, column {name!r}: {value!r} is not {kind}, 0 or more{hint}"
            )
        return amounts

    def check(self) -> None:
        if self.capped_rows > max(_MOST_EXCESS_SHARE * self._rows, _MOST_EXCESS_ROWS):
            raise DataError(
                f"{self.capped_rows:,} of {self._rows:,} rows have more clicks than "
                f"{self._impressions!r}; "
                "check that the label and the impressions name the right columns"
            )
        if not self._totals.all():
            raise DataError(
                f"the label {self.labels[0]!r} has one class only; clicks and non-clicks are needed"
            )


class LabelReader:
    """One label of two classes."""

    def __init__(self, name: str) -> None:
        self._feature = Feature(name=name, type="category")
        self._classes: set[str] = set()

    def read(self, rows: RowBatch) -> Floats:
        with located(rows, self._feature) as column:
            is_flat = column.type != JSON and not pa.types.is_nested(column.type)
            distinct = (column if is_flat else as_text(column)).dictionary_encode(
                null_encoding="encode"
            )
            values, places = values_of(distinct.dictionary), np.asarray(distinct.indices, np.intp)
            clicks = []
            for at, value in enumerate(values):
                try:
                    clicks.append(self._click(value, values))
                except UnreadableError as error:
                    error.row = int(np.argmax(places == at))
                    raise
        return np.array(clicks, np.float32).take(places)

    def _click(self, value: object, values: list[object]) -> bool:
        word = normalise(spell(value), "caseless").strip().replace(",", ".")
        word = word.rstrip("0").removesuffix(".") if "." in word else word
        if is_blank(word):
            raise UnreadableError(value, "is a missing label; every row needs one")
        self._classes.add(BOOLEANS.get(word, word))
        if not (self._classes <= {"0", "1"} or self._classes <= {"-1", "1"}):
            shown = ", ".join(sorted(map(str, values))[:6]) + ", ..." * (len(values) > 6)
            hint = (
                ". If it counts clicks, name the column of impressions with --impressions"
                * word.isdigit()
            )
            if word.startswith("["):
                hint = ". If it lists the clicked ids, name the list of shown ids with --item"
            raise UnreadableError(
                value,
                f"is not a label: the column holds {len(values)} values ({shown}), and a label "
                f"has two classes, as 0/1, -1/1, true/false or yes/no{hint}",
            )
        return BOOLEANS.get(word) == "1"
