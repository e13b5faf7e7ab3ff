"""Why a row got its probability: Shapley values of its logit, against a row with nothing known.

This is Baseline Shapley (Sundararajan and Najmi, 2020). A feature's contribution is how much the
logit gains when its value takes the place of a missing one, on average over the orders in which
the features might be added. With many features, a fixed sample of orders is taken, each with its
reverse (Mitchell et al., 2022), which is still exact for effects of one feature and of pairs.
"""

from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np

from ..errors import TooLargeError
from ..features.batch import NO_ROWS, FeatureBatch, count_tokens
from ..features.keys import MISSING
from ..features.vocabulary import MISSING_ROW, UNKNOWN_ROW
from ..native.kernel import Doubles, Ints, Mask
from .predictor import Predictor

MOST_FEATURES, MOST_TOKENS = 1024, 250_000
_ROWS_A_RESULT = 512
_COUNTS = "counts"
"""They count as one feature, since the model has only learned to do without them all."""


class Explanation(NamedTuple):
    baseline: float
    contributions: dict[str, float]
    unknown_features: list[str]


class _Design(NamedTuple):
    """Subsets of the features, the empty one first; and steps that each add a feature to one."""

    subsets: Mask
    """[subsets, features]"""
    before: Ints
    after: Ints
    added: Ints
    weights: Doubles
    """These four have an element for each step."""


@cache
def _design(count: int) -> _Design:
    if 2**count <= _ROWS_A_RESULT:
        subsets = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(np.bool_)
        before, added = np.nonzero(~subsets)
        of_size = np.array([1 / (count * comb(count - 1, size)) for size in range(count)])
        return _Design(subsets, before, before | 1 << added, added, of_size[subsets[before].sum(1)])
    random = np.random.RandomState(0)  # whose stream NumPy never changes
    drawn = [random.permutation(count) for _ in range(max(_ROWS_A_RESULT // (2 * count), 1))]
    orders = np.array([*drawn, *(each[::-1] for each in drawn)])
    sizes = np.arange(1, count + 1)[:, None]
    subsets = np.vstack([sizes[:1] < np.zeros(count), *(each.argsort() < sizes for each in orders)])
    after = np.arange(1, len(subsets))
    before = np.where(after % count == 1, 0, after - 1)
    return _Design(subsets, before, after, orders.ravel(), np.full(len(after), 1 / len(orders)))


class Explainer:
    """Of the main label. A `serve_as` is the same for all rows, so it is in the baseline."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._features = predictor, predictor.vocabulary.features
        self._is_fixed = np.array([each.serve_as is not None for each in self._features])
        owners = [_COUNTS if each.counted else each.name for each in self._features]
        places: dict[str, int] = {}
        self._owner_of = np.array(
            [
                0 if is_fixed else places.setdefault(name, len(places))
                for name, is_fixed in zip(owners, self._is_fixed, strict=True)
            ]
        )
        self._names = list(places)

    def rows_of(self, batch: FeatureBatch, rows: list[int]) -> list[FeatureBatch]:
        """Each of them as a batch, if explaining them is within the limits."""
        if len(self._features) > MOST_FEATURES:
            raise TooLargeError(f"explain: the model has over {MOST_FEATURES:,} features")
        keys = np.hstack([batch.contexts[batch.context_of[rows]], batch.keys[rows]])
        keys.setflags(write=False)  # as a batch's are, so that one compiled kernel serves both
        if (tokens := count_tokens(keys, batch.is_bag)) > MOST_TOKENS:
            raise TooLargeError(
                f"explain: these results' lists, texts and vectors, each with its context's, have "
                f"{tokens:,} items, over the limit of {MOST_TOKENS:,}; lower top_k"
            )
        return [batch.take(slice(row, row + 1)) for row in rows]

    def variants(self, row: FeatureBatch) -> FeatureBatch:
        """The row, with each subset of its values, and the others missing."""
        is_kept = _design(max(len(self._names), 1)).subsets[:, self._owner_of] | self._is_fixed
        count, split = len(is_kept), row.contexts.shape[1]
        keys = np.where(is_kept, row.by_row(), MISSING)
        return FeatureBatch(
            row.is_bag,
            keys[:, :split].copy(),
            np.arange(count, dtype=np.int32),
            keys[:, split:].copy(),
            row.tokens,
            row.items,
            row.item_of.repeat(count) if row.items else NO_ROWS,
        )

    def explain(self, row: FeatureBatch, of_variants: Doubles, probability: float) -> Explanation:
        """`probability` is what the row was given, and `of_variants` what its `variants` were."""
        design, logits = _design(max(len(self._names), 1)), _logit(of_variants)
        gains = design.weights * (logits[design.after] - logits[design.before])
        states = np.zeros((2, len(self._features)))
        self._predictor.predict_tile(row, states)
        has_value = np.bincount(self._owner_of, (states[MISSING_ROW] == 0) & ~self._is_fixed) > 0
        parts = np.r_[logits[0], np.bincount(design.added, gains) * has_value]
        # The row's own score differs from its last variant's only by rounding.
        largest = 1 + np.abs(parts[1:]).argmax() if has_value.any() else 0
        parts[largest] += _logit(np.array(probability)) - parts.sum()
        baseline, *values = (parts + 0.0).tolist()
        contributions = sorted(zip(self._names, values, strict=False), key=lambda c: -abs(c[1]))
        unknown = [self._features[at].name for at in np.flatnonzero(states[UNKNOWN_ROW]).tolist()]
        return Explanation(baseline, dict(contributions), unknown)


def _logit(probabilities: Doubles) -> Doubles:
    within = probabilities.clip(1e-300, 1 - 1e-16)
    return np.log(within) - np.log1p(-within)
