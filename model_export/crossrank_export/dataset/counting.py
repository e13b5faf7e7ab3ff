"""Fits vocabularies and knots to the training rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from crossrank_service.features.batch import FeatureBatch
from crossrank_service.features.feature import Feature
from crossrank_service.features.keys import MISSING, key_numbers
from crossrank_service.native.kernel import Ints

from .sample import Sampler


class KeyCounter:
    """Exact counts, until there are many more keys than `limit`; then the rarest are forgotten."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[tuple[Ints, Ints]] = [(np.zeros(0, np.int64), np.zeros(0, np.int64))]
        self._pending = 0

    def add(self, keys: Ints) -> None:
        self._parts.append(np.unique(keys, return_counts=True))
        self._pending += len(self._parts[-1][0])
        # Merging only when the counts might double keeps the whole cost near one sort.
        if self._pending > max(len(self._parts[0][0]), 1 << 18):
            self._parts, self._pending = [self.commonest(max(2 * self._limit, 1 << 22))], 0

    def commonest(
        self, limit: int, min_count: int = 1, besides: Ints | None = None
    ) -> tuple[Ints, Ints]:
        """Keys, sorted, and their counts."""
        keys, counts = map(np.concatenate, zip(*self._parts, strict=True))
        if len(keys):
            order = np.argsort(keys, kind="stable")
            keys = keys[order]
            starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
            keys, counts = keys[starts], np.add.reduceat(counts[order], starts)
        keep = np.flatnonzero(counts >= min_count)
        if besides is not None:
            keep = keep[~np.isin(keys[keep], besides, assume_unique=True)]
        if len(keep) > limit:
            keep = np.sort(keep[np.argsort(-counts[keep], kind="stable")[:limit]])
        return keys[keep], counts[keep]


class FeatureFitter:
    def __init__(self, features: Sequence[Feature], max_vocabulary: int) -> None:
        self._features = features
        self._counters = [KeyCounter(max_vocabulary) for _ in features]
        self._numbers = Sampler()

    def add(self, batch: FeatureBatch) -> None:
        cells, numbers = batch.by_row(), {}
        for column, feature in enumerate(self._features):
            keys = np.ascontiguousarray(cells[:, column])
            if feature.type == "number":
                numbers[feature.name] = pa.array(keys)
            elif feature.is_bag:
                self._counters[column].add(batch.tokens_of(keys))
            else:
                self._counters[column].add(keys[keys != MISSING])
        self._numbers.add(numbers, len(cells))

    def known(self, column: int, min_count: int, limit: int, besides: Ints | None = None) -> Ints:
        return self._counters[column].commonest(limit, min_count, besides)[0]

    def knots(self, feature: Feature, count: int) -> tuple[float, ...]:
        keys = np.concatenate([part[feature.name].to_numpy() for part in self._numbers.parts()])
        numbers = key_numbers(keys[keys != MISSING])
        if not len(numbers):
            return (0.0,)
        quantiles = np.quantile(numbers, np.linspace(0, 1, count), method="nearest")
        return tuple(np.unique(np.arcsinh(quantiles)).tolist())
