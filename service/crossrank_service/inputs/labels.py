"""A log's labels and groups."""

import numpy as np
import pyarrow as pa

from ..errors import DataError
from ..features.feature import BOOLEANS, Feature
from ..features.formats import is_blank
from ..features.keys import MISSING
from ..features.unicode import normalise
from ..features.values import UnreadableError, spell
from ..native.kernel import Floats, Ints
from ..tables.arrays import JSON, as_text, values_of
from ..tables.reader import RowBatch
from .columns import keys_of, located


class LabelReader:
    """Reads a log's labels, batch after batch, and checks them as a whole."""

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
            raise UnreadableError(
                value,
                f"is not a label: the column holds {len(values)} values ({shown}), and a label "
                "has two classes, as 0/1, -1/1, true/false or yes/no",
            )
        return BOOLEANS.get(word) == "1"

    def check_both_classes(self) -> None:
        if len(self._classes) < 2:
            raise DataError(
                f"the label {self._feature.name!r} has one class only; "
                "clicks and non-clicks are needed"
            )


def group_keys(rows: RowBatch, name: str) -> Ints:
    """A key for each row's group."""
    keys = keys_of(rows, Feature(name=name, type="category", missing=()))
    if (keys == MISSING).any():
        raise DataError(f"{rows.place(int(keys.argmin()))}, column {name!r}: the group is missing")
    return keys
