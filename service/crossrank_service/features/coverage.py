"""Counts how many rows have each feature missing, and how many have it unknown."""

import numpy as np
from numpy.typing import NDArray

from ..native.kernel import Doubles, Floats, Indices, kernel
from .batch import FeatureBatch, ItemVectors
from .vocabulary import FIRST_ROW, MISSING_ROW, NO_ROW, UNKNOWN_ROW, Codes

_NO_STATES = np.zeros((0, 0), np.uint8)
_NO_STATES.setflags(write=False)  # as a side table's are, so that one compiled kernel serves both


def count_coverage(batch: FeatureBatch, context: Codes, candidate: Codes, counts: Doubles) -> None:
    """`counts` is [2, features]: its rows `MISSING_ROW` and `UNKNOWN_ROW` gain the batch's."""
    states = batch.items.states if isinstance(batch.items, ItemVectors) else _NO_STATES
    _count(*context[:2], batch.context_of, *candidate[:2], batch.item_of, states, counts)


@kernel
def _count(
    context: Indices,
    context_amount: Floats,
    context_of: Indices,
    index: Indices,
    amount: Floats,
    item_of: Indices,
    states: NDArray[np.uint8],
    counts: Doubles,
) -> None:
    """`item_of` and `states` are read only at `NO_ROW`, which takes a side table."""
    split, first = context.shape[1], 0
    for feature in range(index.shape[1]):
        missing = unknown = 0
        for row in range(len(index)):
            at, whole = index[row, feature], amount[row, feature] == 0
            if at == NO_ROW:
                at = states[item_of[row], feature]
            missing += (at == MISSING_ROW) & whole
            unknown += (at == UNKNOWN_ROW) & whole
        counts[MISSING_ROW, split + feature] += missing
        counts[UNKNOWN_ROW, split + feature] += unknown
    for row in range(len(index)):
        own = context_of[row]
        if row + 1 == len(index) or context_of[row + 1] != own:
            for feature in range(split):
                at = context[own, feature]
                if at < FIRST_ROW and context_amount[own, feature] == 0:
                    counts[at, feature] += row + 1 - first
            first = row + 1
