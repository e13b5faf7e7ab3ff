"""`FeatureBatch`: what every input becomes, and what every model takes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..native.kernel import Floats, Indices, Ints, Mask, kernel
from .keys import MISSING, SPAN_SHIFT, key_span, span_key

NO_TOKENS = np.zeros(0, np.int64)
NO_ROWS = np.zeros(0, np.int32)
NO_TOKENS.flags.writeable = NO_ROWS.flags.writeable = False
# Every request pays for this, and NumPy takes three times as long over `write=False`.
_set_writable: Callable[[np.ndarray, bool], None] = np.ndarray.setflags  # type: ignore[assignment]


class ItemVectors(NamedTuple):
    """A side table's candidate features, embedded ahead. Row 0 stands for no item."""

    vectors: Floats
    """[1 + items, the candidate features' width]. Both leave out the counts, which come last."""
    states: NDArray[np.uint8]
    """[1 + items, candidate features]: whether each value is missing, unknown or known."""


class ItemProducts(NamedTuple):
    """In place of `ItemVectors`, where it takes no more memory: codes, and the first products."""

    index: Indices  # type: ignore[assignment]
    amount: Floats
    """Both [1 + items, candidate features], of which none is a list or a text."""
    products: Floats


Items = ItemVectors | ItemProducts


class FeatureBatch(msgspec.Struct, frozen=True, gc=False, eq=False):
    """Resolved keys for some rows. Its arrays are read-only, and refer to nothing outside it."""

    is_bag: Mask
    """[features]: which are lists or texts. Context features come first."""
    contexts: Ints
    """[contexts, context features]. Neighbouring rows with equal contexts share one."""
    context_of: Indices
    """[rows]: each row's context. It starts at 0, and goes up by steps of 0 or 1."""
    keys: Ints
    """[rows, candidate features]. `ABSENT` stands only where the row's item has the value."""
    tokens: Ints
    """What the keys of lists and texts are spans of."""
    items: Items | None = None
    item_of: Indices = NO_ROWS
    """[rows], with `items`: each row's row there."""

    def __post_init__(self) -> None:
        _set_writable(self.contexts, False)
        _set_writable(self.context_of, False)
        _set_writable(self.keys, False)
        if self.tokens is not NO_TOKENS:
            _set_writable(self.tokens, False)
        if self.items:
            _set_writable(self.item_of, False)

    def __len__(self) -> int:
        return len(self.keys)

    def by_row(self) -> Ints:
        """[rows, features]: every key, with each row's context spelled out."""
        return np.hstack([self.contexts[self.context_of], self.keys])

    def tokens_of(self, keys: Ints) -> Ints:
        """The tokens of these lists or texts, end to end."""
        return own_tokens(keys.reshape(-1, 1).copy(), np.ones(1, np.bool_), self.tokens)

    def rows_within(self, first: int, rows: int, most_tokens: int) -> tuple[int, int]:
        """How many of so many rows from `first` on have no more tokens, and their tokens.

        It is one row at least. Rows may share a span, so they may have more than `tokens` holds.
        """
        split, owner = self.contexts.shape[1], self.context_of
        while True:
            contexts = self.contexts[owner[first] : owner[first + rows - 1] + 1]
            tokens = count_tokens(self.keys[first : first + rows], self.is_bag[split:])
            tokens += count_tokens(contexts, self.is_bag[:split])
            if tokens <= most_tokens or rows == 1:
                return rows, tokens
            rows //= 2

    def take(self, rows: slice | Ints | Mask) -> FeatureBatch:
        """Some rows, in their order, with no more than the contexts and tokens that they use."""
        owners = self.context_of[rows]
        is_new = np.ones(len(owners), np.bool_)
        np.not_equal(owners[1:], owners[:-1], out=is_new[1:])
        contexts, keys, tokens = self.contexts[owners[is_new]], self.keys[rows], self.tokens
        if len(tokens):
            keys, split = keys.copy(), contexts.shape[1]
            of_contexts = own_tokens(contexts, self.is_bag[:split], tokens)
            of_rows = own_tokens(keys, self.is_bag[split:], tokens, len(of_contexts))
            tokens = np.concatenate([of_contexts, of_rows])
        context_of = is_new.cumsum(dtype=np.int32) - 1
        item_of = self.item_of[rows] if self.items else NO_ROWS
        return FeatureBatch(self.is_bag, contexts, context_of, keys, tokens, self.items, item_of)


def concatenate(batches: Sequence[FeatureBatch]) -> FeatureBatch:
    """The rows of several batches of the same features and side table, none of them empty."""
    first = batches[0]
    if len(batches) == 1:
        return first
    contexts = np.concatenate([each.contexts for each in batches])
    keys = np.concatenate([each.keys for each in batches])
    if len(contexts) == len(batches):  # as a rule, each request has one
        context_of = np.arange(len(batches), dtype=np.int32)
        if len(keys) > len(batches):
            context_of = context_of.repeat([len(each.keys) for each in batches])
    else:
        context_of = np.concatenate([each.context_of for each in batches])
        starts = _starts([len(each.contexts) for each in batches])
        context_of += starts.repeat([len(each.keys) for each in batches])
    tokens = NO_TOKENS
    if any(map(len, [each.tokens for each in batches])):
        tokens, split = np.concatenate([each.tokens for each in batches]), contexts.shape[1]
        starts = _starts([len(each.tokens) for each in batches])
        of_contexts = starts.repeat([len(each.contexts) for each in batches])
        _move_spans(contexts, first.is_bag[:split], of_contexts)
        _move_spans(keys, first.is_bag[split:], starts.repeat([len(each.keys) for each in batches]))
    item_of = np.concatenate([each.item_of for each in batches]) if first.items else NO_ROWS
    return FeatureBatch(first.is_bag, contexts, context_of, keys, tokens, first.items, item_of)


def _starts(sizes: list[int]) -> Ints:
    return np.array([0, *sizes[:-1]]).cumsum()


@kernel
def _move_spans(keys: Ints, is_bag: Mask, by: Ints) -> None:
    """`keys` is [rows, features], `is_bag` [features] and `by` [rows]."""
    for row in range(len(keys)):
        for feature in range(len(is_bag)):
            if is_bag[feature] and keys[row, feature] > MISSING:
                keys[row, feature] += by[row] << SPAN_SHIFT


@kernel
def count_tokens(keys: Ints, is_bag: Mask) -> int:
    """`keys` is [rows, features], and `is_bag` [features]."""
    total = 0
    for feature in range(len(is_bag)):
        for row in range(len(keys) if is_bag[feature] else 0):
            start, end = key_span(keys[row, feature])
            total += end - start
    return total


def own_tokens(keys: Ints, is_bag: Mask, tokens: Ints, first: int = 0) -> Ints:
    """A copy of the tokens that `keys` name. Their spans become its, as if it began at `first`."""
    out = np.empty(count_tokens(keys, is_bag), np.int64)
    _copy_tokens(keys, is_bag, tokens, first, out)
    return out


@kernel
def _copy_tokens(keys: Ints, is_bag: Mask, tokens: Ints, first: int, out: Ints) -> None:
    """`out` has room for `count_tokens(keys, is_bag)`."""
    used = 0
    for row in range(len(keys)):
        for feature in range(len(is_bag)):
            if is_bag[feature] and keys[row, feature] > MISSING:
                start, end = key_span(keys[row, feature])
                keys[row, feature] = span_key(first + used, first + used + end - start)
                for token in range(start, end):
                    out[used] = tokens[token]
                    used += 1
