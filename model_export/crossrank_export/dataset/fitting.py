"""Fits vocabularies and knots to the training rows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from crossrank_service.features.batch import FeatureBatch
from crossrank_service.features.feature import Feature
from crossrank_service.features.keys import MISSING, SPAN_SHIFT, key_numbers
from crossrank_service.native.kernel import Doubles, Ints

from .sample import Sampler


class KeyCounter:
    """Exact counts, until there are many more keys than `limit`; then the rarest are forgotten."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[tuple[Ints, Ints]] = [(np.zeros(0, np.int64), np.zeros(0, np.int64))]
        self._pending = 0

    def add(self, keys: Ints, counts: Ints | None = None) -> None:
        self._parts.append(
            np.unique(keys, return_counts=True) if counts is None else (keys, counts)
        )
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
        self._features, self.rows = features, 0
        self._counters = [KeyCounter(max_vocabulary) for _ in features]
        self._numeric = [at for at, each in enumerate(features) if each.is_numeric]
        self._numbers = Sampler(len(self._numeric))
        self._moments = [np.zeros((3, each.length)) for each in features]

    def add(self, batch: FeatureBatch, weights: Doubles) -> None:
        self.rows += len(batch)
        by_feature = np.ascontiguousarray(batch.by_row().T)
        # A value is known by how often it was seen, and a row that weighs little was still seen.
        counts = None if (weights == 1).all() else np.maximum(weights.round(), 1).astype(np.int64)
        for feature, keys, counter, moments in zip(
            self._features, by_feature, self._counters, self._moments, strict=True
        ):
            is_there = keys != MISSING
            if feature.type == "vector":
                vectors = batch.tokens_of(keys).view(np.float64).reshape(-1, feature.length)
                moments += [weights[is_there] @ vectors**power for power in range(3)]
            elif feature.is_bag:
                sizes = (keys - 2) % (1 << SPAN_SHIFT) * is_there
                counter.add(batch.tokens_of(keys), None if counts is None else counts.repeat(sizes))
            elif feature.type == "category":
                counter.add(keys[is_there], None if counts is None else counts[is_there])
        self._numbers.add(list(map(pa.array, (weights, *by_feature[self._numeric]))))

    def known(self, column: int, min_count: int, limit: int, besides: Ints | None = None) -> Ints:
        return self._counters[column].commonest(limit, min_count, besides)[0]

    @cached_property
    def _sample(self) -> tuple[Doubles, dict[int, Ints]]:
        weights, *keys = (each.to_numpy() for each in self._numbers.columns())
        return weights, dict(zip(self._numeric, keys, strict=True))

    def knots(self, column: int, count: int) -> tuple[float, ...]:
        """As `Feature.knots`. Ask only once every row has been added."""
        if self._features[column].type == "vector":
            total, sums, squares = self._moments[column]
            centres = sums / np.maximum(total, 1e-9)
            spreads = np.sqrt(np.maximum(squares / np.maximum(total, 1e-9) - centres**2, 0))
            return (
                *centres.tolist(),
                *np.divide(
                    1, spreads, np.zeros_like(spreads), where=spreads > 1e-6 * np.abs(centres)
                ).tolist(),
            )
        if not self._features[column].is_numeric:
            return ()
        weights, keys = self._sample[0], self._sample[1][column]
        numbers, weights = key_numbers(keys[keys != MISSING]), weights[keys != MISSING]
        if not len(numbers):
            return (0.0,)
        quantiles = np.quantile(
            numbers, np.linspace(0, 1, count), weights=weights, method="inverted_cdf"
        )
        return tuple(np.unique(np.arcsinh(quantiles)).tolist())
