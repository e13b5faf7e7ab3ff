"""A table's Arrow columns to keys, numbers and labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import DataError
from ..tables.reader import Batch
from .feature import BOOLEANS, PLAIN, Feature
from .jit import Indices, Ints, address, kernel
from .keys import MISSING, RESPELL, Keys, make_rules, number_key, string_key
from .spelling import SpellingError, is_blank, read_numbers, respell
from .text import make_letters

_ANY_CATEGORY = Feature(name="", type="category")


@kernel
def _string_keys(
    offsets: Indices,
    data: int,
    rules: Ints,
    feature: int,
    letters: Indices,
    tokens: Ints,
    keys: Ints,
) -> bool:
    out = address(tokens)
    for row in range(len(keys)):
        start, end = data + offsets[row], data + offsets[row + 1]
        keys[row], out = string_key(start, end, rules, feature, letters, out)
        if keys[row] == RESPELL:
            return False
    return True


@kernel
def _number_keys(numbers: NDArray[np.float64], keys: Ints) -> None:
    for row in range(len(keys)):
        keys[row] = MISSING if np.isnan(numbers[row]) else number_key(numbers[row])


@contextmanager
def located(batch: Batch, name: str) -> Iterator[pa.Array]:
    """The column, with any failure to read it reported by file, row and column."""
    column = batch.columns[name]
    try:
        yield column
    except SpellingError as error:
        values = column.to_pylist()
        row = values.index(error.value) if error.value in values else 0
        raise DataError(f"{batch.place(row)}, column {name!r}: {error}") from None
    except pa.ArrowException:
        raise DataError(
            f"{batch.place(0)}, column {name!r}: values of type {column.type} do not fit here"
        ) from None


def is_list(column: pa.Array) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _respelled(column: pa.Array, feature: Feature) -> pa.Array:
    distinct = column.dictionary_encode()
    spelled = [respell(feature, value) for value in distinct.dictionary.to_pylist()]
    return pa.array(spelled, pa.string()).take(distinct.indices)


def as_text(column: pa.Array, separator: str | None = None) -> pa.Array:
    """Any column as the strings that a request would bring; a missing value is empty."""
    if is_list(column) and separator is not None:
        lists = column.cast(pa.list_(column.type.value_type))
        items = pa.ListArray.from_arrays(lists.offsets, as_text(lists.values))
        column = pc.if_else(lists.is_valid(), pc.binary_join(items, separator), None)
    elif pa.types.is_floating(column.type):
        column = _respelled(pc.if_else(pc.is_nan(column), None, column), _ANY_CATEGORY)
    return column.cast(pa.string()).fill_null("")


def as_numbers(column: pa.Array, prefer: Sequence[str]) -> NDArray[np.float64]:
    """A column's numbers (NaN where missing; dates as seconds)."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        micros = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return as_numbers(micros, prefer) / 1e6
    if not pa.types.is_string(column.type) and not pa.types.is_boolean(column.type):
        return np.asarray(column.cast(pa.float64(), safe=False).fill_null(np.nan))
    column = column.cast(pa.string())
    if not prefer or prefer[0] == PLAIN:
        try:
            return as_numbers(pc.if_else(pc.equal(column, ""), None, column).cast(pa.float64()), ())
        except pa.ArrowInvalid:
            pass
    distinct = column.fill_null("").dictionary_encode()
    texts = distinct.dictionary.to_pylist()
    filled = [at for at, text in enumerate(texts) if not is_blank(text)]
    values = np.full(len(texts), np.nan)
    values[filled] = read_numbers([texts[at] for at in filled], prefer)
    return values.take(np.asarray(distinct.indices, np.intp))


class LabelReader:
    """Reads a log's labels, batch after batch, and checks them as a whole."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._classes: set[str] = set()

    def read(self, batch: Batch) -> NDArray[np.float32]:
        with located(batch, self._name) as column:
            distinct = column.dictionary_encode(null_encoding="encode")
            raw = distinct.dictionary.to_pylist()
            texts = as_text(distinct.dictionary).to_pylist()
            clicks = [self._click(*pair, texts) for pair in zip(raw, texts, strict=True)]
        return np.array(clicks, np.float32).take(np.asarray(distinct.indices, np.intp))

    def _click(self, value: object, text: str, texts: list[str]) -> bool:
        word = text.strip().lower().replace(",", ".")
        word = word.rstrip("0").removesuffix(".") if "." in word else word
        if is_blank(word):
            raise SpellingError(value, "is a missing label; every row needs one")
        self._classes.add(BOOLEANS.get(word, word))
        if not (self._classes <= {"0", "1"} or self._classes <= {"-1", "1"}):
            shown = ", ".join(sorted(texts)[:6]) + ", ..." * (len(texts) > 6)
            raise SpellingError(
                value,
                f"is not a label: the column holds {len(texts)} values ({shown}), and a label "
                "has two classes, as 0/1, -1/1, true/false or yes/no",
            )
        return BOOLEANS.get(word) == "1"

    def check_both_classes(self) -> None:
        if len(self._classes) < 2:
            raise DataError(
                f"the label {self._name!r} has one class only; clicks and non-clicks are needed"
            )


class ColumnEncoder:
    """Makes keys of batches. A feature whose column a batch lacks is missing."""

    def __init__(self, features: Sequence[Feature], formats: Sequence[str] = ()) -> None:
        """`formats` are number formats that the user named for this table; they come first."""
        self._features = features
        self._formats = formats
        self._rules = make_rules(features)
        self._letters = make_letters(features)

    def encode(self, batch: Batch) -> Keys:
        by_feature = np.zeros((len(self._features) + 1, len(batch)), np.int64)
        tokens = []
        for at, feature in enumerate(self._features):
            if feature.name not in batch.columns:
                by_feature[at] = MISSING
                continue
            with located(batch, feature.name) as column:
                if feature.type == "number":
                    numbers = as_numbers(column, [*self._formats, feature.format])
                    _number_keys(np.clip(numbers, -1e300, 1e300), by_feature[at])
                    continue
                text = as_text(column, feature.separator if feature.type == "list" else None)
                held = self._strings(text, at, by_feature[at])
                if held is None:
                    held = self._strings(as_text(_respelled(text, feature)), at, by_feature[at])
                tokens.append(held)
        return Keys(np.ascontiguousarray(by_feature.T), tokens)

    def _strings(self, text: pa.Array, at: int, keys: Ints) -> Ints | None:
        _, offset_buffer, data = text.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(text) + 1, 4 * text.offset)
        room = int(offsets[-1] - offsets[0]) + len(text) if self._features[at].is_bag else 0
        tokens = np.empty(room, np.int64)
        start = data.address if data is not None else 0
        done = _string_keys(offsets.copy(), start, self._rules, at, self._letters, tokens, keys)
        return tokens if done else None


def group_keys(batch: Batch, name: str) -> Ints:
    """A key for each row's group."""
    keys = (
        ColumnEncoder([Feature(name=name, type="category", missing=())]).encode(batch).cells[:, 0]
    )
    if (keys == MISSING).any():
        raise DataError(f"{batch.place(int(keys.argmin()))}, column {name!r}: the group is missing")
    return keys.copy()
