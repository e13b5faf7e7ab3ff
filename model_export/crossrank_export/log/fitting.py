"""Fits vocabularies and knots to the training rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from crossrank_service.encoder.feature import Feature
from crossrank_service.encoder.jit import Ints, kernel, word_at
from crossrank_service.encoder.keys import MISSING, bag_span

from .sample import Thinner


@kernel
def _copy_tokens(bags: Ints, out: Ints) -> int:
    used = 0
    for row in range(len(bags)):
        start, end = bag_span(bags[row])
        for token in range(start, end, 8):
            out[used] = word_at(token)
            used += 1
    return used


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
        self._numbers = Thinner()

    def add(self, cells: Ints) -> None:
        numbers = {}
        for column, feature in enumerate(self._features):
            keys = np.ascontiguousarray(cells[:, column])
            if feature.type == "number":
                numbers[feature.name] = pa.array(keys)
            elif feature.is_bag:
                tokens = np.empty((keys & 0xFFFF).sum(), np.int64)
                self._counters[column].add(tokens[: _copy_tokens(keys, tokens)])
            else:
                self._counters[column].add(keys[keys != MISSING])
        self._numbers.add(numbers, len(cells))

    def known(self, column: int, min_count: int, limit: int, besides: Ints | None = None) -> Ints:
        return self._counters[column].commonest(limit, min_count, besides)[0]

    def knots(self, feature: Feature, count: int) -> tuple[float, ...]:
        keys = np.concatenate([part[feature.name].to_numpy() for part in self._numbers.parts()])
        numbers = (keys[keys != MISSING] - 2).view(np.float64)
        if not len(numbers):
            return (0.0,)
        quantiles = np.quantile(numbers, np.linspace(0, 1, count), method="nearest")
        return tuple(np.unique(np.arcsinh(quantiles)).tolist())
